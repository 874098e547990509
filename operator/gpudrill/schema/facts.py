"""Facts: what a result showed the learner, in one vocabulary whatever tool showed it.

A subject is a node (`gpu-03`), a part of one (`gpu-03/gpu5`, `gpu-03/mlx5_2`), a workload
(`research/llm-pretrain`) or a volume (`datasets`).
"""

from collections.abc import Iterable
from dataclasses import dataclass

from gpudrill.schema import fields

Value = bool | float | str

FIELDS = fields.FACTS
STATE_FIELDS = fields.STATES


@dataclass(frozen=True, slots=True)
class Fact:
    """One thing that a result showed.

    `at` is when it was true, if that was not the moment of the look (a log line, a point on a graph). An `implied`
    fact was not on screen: a query looked at it and filtered it out. It can exclude a cause but not show one.
    `pod` says which of a workload's pods it was read from.
    """

    subject: str
    field: str
    value: Value
    at: float | None = None
    implied: bool = False
    pod: str | None = None


def gpu_subject(node: str, index: int | str) -> str:
    return f"{node}/gpu{index}"


def within(subject: str, place: str) -> bool:
    """Whether `subject` is `place` or a part of it, as a GPU is of its node."""
    return subject == place or subject.startswith(place + "/")


def is_measurement(field: str, value: Value) -> bool:
    """Whether the value is an amount. An Xid is a number too, but each one is a different event."""
    return not isinstance(value, bool | str) and field != "xid"


def condense(facts: Iterable[Fact]) -> list[Fact]:
    """Drop repeats. Of a measurement seen many times keep the lowest, the highest and the latest."""
    groups: dict[tuple[str, str | None, str, bool, Value | None], list[Fact]] = {}
    for fact in facts:
        measured = is_measurement(fact.field, fact.value)
        key = (fact.subject, fact.pod, fact.field, fact.implied, None if measured else fact.value)
        groups.setdefault(key, []).append(fact)
    kept: dict[Fact, None] = {}
    for (*_, exact), group in groups.items():
        newest_first = sorted(group, key=lambda fact: fact.at or float("inf"))[::-1]
        if exact is None:
            kept[min(newest_first, key=lambda fact: float(fact.value))] = None
            kept[max(newest_first, key=lambda fact: float(fact.value))] = None
        kept[newest_first[0]] = None
    return list(kept)
