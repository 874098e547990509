"""What a look can show. Each area declares its fields, and the metrics, log lines and API objects that show them.

`catalogue` gathers the areas, and imports nothing but `schema` and the standard library. `queries` and `pages` read
PromQL results and exporters' pages by the same declarations. The node tools attach the fields to their own lines.
"""
