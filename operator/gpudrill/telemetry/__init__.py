"""Turns snapshots and API objects into the series that real exporters serve."""
