"""Facts: what a result showed the learner, in one vocabulary whatever tool showed it.

A subject is a node (`gpu-03`), a part of one (`gpu-03/gpu5`, `gpu-03/mlx5_2`), a workload
(`research/llm-pretrain`) or a volume (`datasets`). `evidence` declares the fields.
"""

import dataclasses

from gpudrill.schema import fields

Value = bool | float | str

STATE_FIELDS = fields.STATES


@dataclasses.dataclass(frozen=True, slots=True)
class Fact:
    """One thing that a result showed.

    `at` is when it was true, if that was not the moment of the look (a log line, a point on a graph). An `implied`
    fact was not on screen: a query looked at it and filtered it out. It can exclude a cause but not show one.
    `pod` says which of a workload's pods it was read from. A `computed` amount follows from other numbers that were
    printed, and was not printed itself.
    """

    subject: str
    field: str
    value: Value
    at: float | None = None
    implied: bool = False
    pod: str | None = None
    computed: bool = dataclasses.field(default=False, compare=False)


def gpu_subject(node: str, index: int | str) -> str:
    return f"{node}/gpu{index}"


def within(subject: str, place: str) -> bool:
    """Whether `subject` is `place` or a part of it, as a GPU is of its node."""
    return subject == place or subject.startswith(place + "/")
