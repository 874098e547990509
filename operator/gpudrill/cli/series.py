"""Shows a query's result: a table for one moment, and a graph for a range."""

import math
import time
from collections.abc import Sequence
from typing import Any

import click

from gpudrill.cli import output

MOST_ROWS = 200
GRAPH_HEIGHT = 16
MARKERS = "abcdefghijklmnop"
COLOURS = ("red", "cyan", "green", "magenta", "blue", "orange", "gray")
# Left out of tables when the other labels tell the rows apart. --json has them all.
_CLUTTER = (
    "UUID",
    "pci_bus_id",
    "modelName",
    "DCGM_FI_DRIVER_VERSION",
    "instance",
    "job",
    "uid",
    "image",
    "name",
    "mountaddr",
    "protocol",
)
_DCGM_CLUTTER = ("device", "node", "namespace", "pod", "container", "exported_container")

Row = dict[str, Any]


def show(data: dict[str, Any]) -> None:
    result = data["result"]
    if data["resultType"] in ("scalar", "string"):
        click.echo(result[1])
        return
    if not result:
        click.echo("No series match.")
        return
    labels, rows = _labels(result), result[:MOST_ROWS]
    if data["resultType"] == "vector":
        output.table((*labels, "value"), ((*_cells(row, labels), _number(float(row["value"][1]))) for row in rows))
    else:
        _graph(result)
        marks = [*MARKERS, *" " * len(rows)] if len(result) <= len(MARKERS) else None
        lines = [
            (*([marks[index]] if marks else []), *_cells(row, labels), *_summary(row)) for index, row in enumerate(rows)
        ]
        output.table((*([""] if marks else []), *labels, "first", "min", "max", "last"), lines)
    if len(result) > len(rows):
        click.echo(f"... and {len(result) - len(rows)} more. Narrow the query, or use --json.")


def _labels(rows: Sequence[Row]) -> list[str]:
    every = list(dict.fromkeys(label for row in rows for label in row["metric"]))
    hidden = {*_CLUTTER, *(_DCGM_CLUTTER if all("UUID" in row["metric"] for row in rows) else ())}
    if len({row["metric"].get("__name__") for row in rows}) == 1:
        hidden.add("__name__")
    kept = [label for label in every if label not in hidden]
    distinct = len({tuple(_cells(row, kept)) for row in rows}) == len(rows)
    first = ("__name__", "Hostname", "node", "gpu")
    return sorted(
        kept if distinct and kept else every, key=lambda label: first.index(label) if label in first else len(first)
    )


def _cells(row: Row, labels: Sequence[str]) -> list[str]:
    return ["".join(filter(str.isprintable, row["metric"].get(label, "-"))) for label in labels]


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e21 else f"{value:.4g}"


def _summary(row: Row) -> list[str]:
    values = [float(value) for _, value in row["values"]]
    return [_number(value) for value in (values[0], min(values), max(values), values[-1])]


def _finite(row: Row) -> list[tuple[float, float]]:
    return [(at, float(value)) for at, value in row["values"] if math.isfinite(float(value))]


def _graph(rows: Sequence[Row]) -> None:
    """Each series has a letter as well as a colour, unless there are too many to tell apart."""
    import plotext

    figure, now, drawn = plotext.figure, time.time(), list[float]()
    # Drawn at their own size, the span of two large values overflows, and that of two small ones vanishes.
    scale = max((abs(value) for row in rows[:MOST_ROWS] for _, value in _finite(row)), default=0) or 1
    plotext.terminal.limit(False, False)
    figure.plot_size(output.width(), GRAPH_HEIGHT)
    figure.theme("colorless")
    for index, row in reversed(list(enumerate(rows[:MOST_ROWS]))):
        points = [((at - now) / 60, value / scale) for at, value in _finite(row)]
        if points:
            symbol = MARKERS[index] if len(rows) <= len(MARKERS) else "."
            marker = plotext.marker(symbol, plotext.pixel(COLOURS[index % len(COLOURS)]))
            figure.draw(figure.signal(*map(list, zip(*points, strict=True)), marker=marker))
            drawn += [value for _, value in points]
    if drawn:
        ticks = sorted({min(drawn) + (max(drawn) - min(drawn)) * step / 4 for step in range(5)})
        figure.ruler("y").ticks(ticks, [_number(tick * scale) for tick in ticks])
        figure.label("minutes", axis="x")
        click.echo(figure.build().string().rstrip())
