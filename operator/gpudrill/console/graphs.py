"""A panel's lines. On a large fleet those are the nodes that stand out, over a band that holds all the rest."""

import asyncio
from collections.abc import Sequence

from gpudrill.console.dashboards import Panel, Query, line_name, narrow
from gpudrill.console.inventory import in_order
from gpudrill.console.metrics import Metrics, Window
from gpudrill.schema.looks import Look
from gpudrill.schema.objects import Object

MOST_NODES = 8
MOST_LINES = 100
RANKING_POINTS = 12
BAND_POINTS = 40


def oddness(expression: str, label: str) -> str:
    """For each node, how far its oddest series is from the median of all."""
    return f"max by ({label}) (abs(({expression}) - scalar(quantile(0.5, {expression}))))"


async def draw(
    metrics: Metrics, panel: Panel, window: Window, look: Look, workload: str, nodes: Sequence[str], fleet: int
) -> Object:
    """`nodes` narrows it, unless it is empty. `fleet` is the number of nodes that there are."""
    times, band, first = window.times(), None, panel.queries[0]
    if first.node_label and (len(nodes) or fleet) > MOST_NODES:
        everything = narrow(first.expr, workload, nodes)
        odd = await _standing_out(metrics, everything, first.node_label, window)
        if len(odd) > MOST_NODES:
            nodes, band = sorted(odd[:MOST_NODES]), await _band(metrics, everything, window)
    expressions = [narrow(query.expr, workload, nodes) for query in panel.queries]
    answers = await asyncio.gather(*(metrics.ask(text, times, look, MOST_LINES) for text in expressions))
    return {
        "times": times,
        "lines": [
            line for query, found in zip(panel.queries, answers, strict=True) for line in _lines(query, found.rows)
        ],
        "band": band,
        "cut": any(answer.cut for answer in answers),
        "expressions": expressions,
        "entry": answers[0].entry,
    }


def _lines(query: Query, rows: list[Object]) -> list[Object]:
    lines = [
        {
            "name": line_name(query.legend, row["labels"]),
            "node": row["labels"].get(query.node_label),
            "values": row["values"],
            "reference": query.reference,
        }
        for row in rows
    ]
    return sorted(lines, key=lambda line: in_order(line["name"]))


async def _standing_out(metrics: Metrics, expression: str, label: str, window: Window) -> list[str]:
    """Nodes, the oddest first. There are more than MOST_NODES only if more than that have series."""
    found = await metrics.ask(f"topk({MOST_NODES + 1}, {oddness(expression, label)})", window.times(RANKING_POINTS))
    furthest = {
        row["labels"][label]: max((value for value in row["values"] if isinstance(value, float)), default=0)
        for row in found.rows
        if label in row["labels"]
    }
    return sorted(furthest, key=lambda node: (-furthest[node], in_order(node)))


async def _band(metrics: Metrics, expression: str, window: Window) -> Object:
    """These single out nothing, so they stay out of the journal."""
    times, edges = window.times(BAND_POINTS), {"low": "min(", "middle": "quantile(0.5, ", "high": "max("}
    answers = await asyncio.gather(*(metrics.ask(f"{start}{expression})", times) for start in edges.values()))
    values = [answer.rows[0]["values"] if answer.rows else [] for answer in answers]
    return {"times": times, **dict(zip(edges, values, strict=True))}
