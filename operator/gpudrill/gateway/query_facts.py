"""The facts of a PromQL query: the stored series that its expression selects.

A series that can be picked out in the result was shown. One that the query filtered or summed away is only
implied, which is how a look that finds nothing can still exclude a cause.
"""

import datetime
import json
import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import promql_parser

from gpudrill.schema.facts import Fact, Value, gpu_subject, is_measurement
from gpudrill.schema.objects import Object
from gpudrill.telemetry.readings import READINGS, About, Reading

MOST_POINTS = 90
MOST_SELECTORS = 12
MOST_METRICS = 6  # a query that returns more different metrics than this is a dump
_STRING = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`([^`]*)`""")
_HIDING_VALUES = ("count", "group", "absent", "absent_over_time", "timestamp", "count_over_time", "present_over_time")
_GPU_LABELS = (
    "Hostname",
    "node",
    "instance",
    "gpu",
    "UUID",
    "pci_bus_id",
    "device",
    "exported_namespace",
    "exported_pod",
)
_OTHER_LABELS = (
    "node",
    "instance",
    "namespace",
    "pod",
    "workload",
    "container",
    "export",
    "device",
    "resource",
    "phase",
    "rack",
    "persistentvolumeclaim",
    "poddisruptionbudget",
    "resourcequota",
)

Labels = Mapping[str, str]
Evaluate = Callable[[str, float, float, float], Awaitable[list[Object]]]  # an expression, a start, an end and a step


@dataclass(frozen=True, slots=True)
class Selector:
    metric: str | None
    matchers: str
    offset: float
    window: float


def selectors(expression: str) -> list[Selector]:
    # The parser wrongly reads escapes inside `raw strings`, so those are rewritten as ordinary ones.
    expression = _STRING.sub(
        lambda found: found[0] if found[1] is None else json.dumps(found[1], ensure_ascii=False), expression
    )
    try:
        return list(dict.fromkeys(_selectors(promql_parser.parse(expression), 0, 0)))[:MOST_SELECTORS]
    except (ValueError, RecursionError):
        return []


def _selectors(node: Any, offset: float, window: float) -> Iterator[Selector]:
    def seconds(span: datetime.timedelta | None) -> float:
        return span.total_seconds() if span else 0

    if isinstance(node, promql_parser.VectorSelector):
        names = [matcher for matcher in node.matchers.matchers if matcher.name == "__name__"]
        exact = next((matcher.value for matcher in names if matcher.op == promql_parser.MatchOp.Equal), None)
        matchers = ",".join(_written(matcher) for matcher in node.matchers.matchers if matcher.name != "__name__")
        yield Selector(node.name or exact, matchers, offset + seconds(node.offset), window)
    elif isinstance(node, promql_parser.MatrixSelector):
        yield from _selectors(node.vector_selector, offset, window + seconds(node.range))
    elif isinstance(node, promql_parser.SubqueryExpr):
        yield from _selectors(node.expr, offset + seconds(node.offset), window + seconds(node.range))
    elif isinstance(node, promql_parser.BinaryExpr):
        yield from _selectors(node.lhs, offset, window)
        yield from _selectors(node.rhs, offset, window)
    elif isinstance(node, promql_parser.Call):
        for argument in node.args if node.func.name not in _HIDING_VALUES else ():
            yield from _selectors(argument, offset, window)
    elif not (isinstance(node, promql_parser.AggregateExpr) and str(node.op) in _HIDING_VALUES) and hasattr(
        node, "expr"
    ):
        yield from _selectors(node.expr, offset, window)


def _written(matcher: Any) -> str:
    """The parser's own rendering leaves the value unescaped."""
    return str(matcher).partition('"')[0] + json.dumps(matcher.value, ensure_ascii=False)


async def query_facts(
    expression: str, start: float, end: float, result: Object, evaluate: Evaluate, finest: float
) -> tuple[list[Fact], bool]:
    """The facts, and whether the query was a dump. Each series is read at most once in `finest` seconds."""
    rows = result["result"] if result["resultType"] in ("vector", "matrix") else []
    returned: dict[str, list[Object]] = {}
    for row in rows:
        returned.setdefault(row["metric"].get("__name__", ""), []).append(row)
    unnamed = returned.pop("", [])
    facts: list[Fact] = []
    for selector in selectors(expression):
        last = end - selector.offset
        first = start - selector.offset - selector.window
        step = max((last - first) / MOST_POINTS, finest)
        first = last - math.floor((last - first) / step) * step
        for metric in [selector.metric] if selector.metric else sorted(returned):
            own = rows if selector.metric else returned[metric] + unnamed
            for reading in READINGS.get(metric, ()):
                text = reading.expression.replace("METRIC", metric).replace("{}", f"{{{selector.matchers}}}")
                facts += _facts(reading, await evaluate(text, first, last, step), own)
    return facts, len(returned) > MOST_METRICS


def _facts(reading: Reading, series: list[Object], rows: list[Object]) -> Iterator[Fact]:
    known = _GPU_LABELS if reading.about.startswith("gpu") else _OTHER_LABELS
    named = [(subject, found) for found in series if (subject := _subject(reading.about, found["metric"]))]
    present = {label for _, found in named for label in found["metric"]}
    shown: set[int] = set()
    of_nodes: dict[int, str] = {}  # series that stand for all the GPUs of their node
    for keys in {tuple(label for label in known if label in row["metric"] and label in present) for row in rows}:
        rows_with = _grouped(rows, keys)
        for values, members in _grouped([found for _, found in named], keys).items():
            if values not in rows_with:
                continue
            subjects = {named[index][0] for index in members}
            if len(subjects) == 1 or (
                reading.about in ("pod", "gpu's pod") and len({_stem(name) for name in subjects}) == 1
            ):
                shown.update(members)
            elif reading.about == "gpu" and len(nodes := {subject.partition("/")[0] for subject in subjects}) == 1:
                folded, node = {index: named[index][1] for index in members}, nodes.pop()
                of_nodes |= {_typical(folded, rows[place]): node for place in rows_with[values]}
    for index, node in of_nodes.items():
        yield from _points(reading, node, named[index][1], implied=False)
    for index, (subject, found) in enumerate(named):
        yield from _points(reading, subject, found, implied=index not in shown)


def _grouped(series: list[Object], keys: tuple[str, ...]) -> dict[tuple[str | None, ...], list[int]]:
    """The positions of the series, by their values for these labels."""
    groups: dict[tuple[str | None, ...], list[int]] = {}
    for index, found in enumerate(series):
        groups.setdefault(tuple(map(found["metric"].get, keys)), []).append(index)
    return groups


def _stem(pod: str) -> str:
    """The pods of one Job differ only in their index and their random ending."""
    return pod.rpartition("-")[0].rstrip("0123456789")


def _typical(members: Mapping[int, Object], row: Object) -> int:
    """Of the series that were folded into one row, the one nearest to the row's value."""
    value = float((row.get("value") or row["values"][-1])[1])
    return min(members, key=lambda index: abs(float(members[index]["values"][-1][1]) - value))


def _points(reading: Reading, subject: str, series: Object, *, implied: bool) -> Iterator[Fact]:
    """Only the points that the journal would keep, since a query can select millions."""
    latest: dict[Value, float] = {}  # when each value was last seen
    value: Value
    for at, text in series["values"]:
        if math.isfinite(number := float(text)):
            if reading.about == "pod's node":
                value = series["metric"]["node"]
            else:
                value = number > 0 if reading.yes_or_no else round(number, 3)
            latest[value] = float(at)
    kept = list(latest)
    if kept and is_measurement(reading.field, value):
        kept = list(dict.fromkeys([min(kept), max(kept), value]))
    for value in kept:
        yield Fact(subject, reading.field, value, latest[value], implied)


def _subject(about: About, labels: Labels) -> str | None:
    try:
        match about:
            case "gpu":
                return gpu_subject(labels.get("Hostname") or labels["node"], labels["gpu"])
            case "gpu's pod":
                return f"{labels['exported_namespace']}/{labels['exported_pod']}"
            case "pod" | "pod's node":
                return f"{labels['namespace']}/{labels['pod']}" if about == "pod" or "node" in labels else None
            case "port":
                return f"{labels['node']}/{labels['device']}"
            case "volume":
                return labels["export"].rpartition("/")[2]
            case _:
                return labels[about]
    except KeyError:
        return None
