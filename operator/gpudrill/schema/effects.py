"""Effects: what a successful change did, in one vocabulary whatever tool made it."""

from dataclasses import dataclass
from typing import Literal

from gpudrill.schema import fields
from gpudrill.schema.facts import Value

Verb = Literal["cordon", "evict", "delete", "create", "patch", "reboot", "reset", "set", "kill"]

# occupied: workloads were running on the node or GPU. unsaved: a job lost over five minutes of work.
Circumstance = Literal["occupied", "unsaved"]

UNSAVED_SECONDS = 300

EFFECT_FIELDS = fields.EFFECTS


@dataclass(frozen=True, slots=True)
class Effect:
    """One change.

    `target` is a subject, as in facts. Removing a pod by any means is `evict`, with its workload as the target
    and its node in `node`. An uncordon is `cordon` with the value false. `harmless` marks what cannot hurt
    anyone: a checkpoint, a label, the learner's own test pod, clearing away a finished pod. `restores` marks a change
    that puts back what the learner's earlier changes of the same field had altered.
    """

    verb: Verb
    target: str
    field: str = ""
    value: Value | None = None
    node: str = ""
    circumstances: tuple[Circumstance, ...] = ()
    harmless: bool = False
    restores: bool = False

    def describe(self) -> str:
        verb = "uncordon" if self.verb == "cordon" and self.value is False else self.verb
        return " ".join(filter(None, [verb, self.target, self.field and f"({self.field})"]))


@dataclass(frozen=True, slots=True)
class Loss:
    """Something of a workload's that is gone for good, as the model saw it go, whichever command was behind it.

    `work` is `seconds` of a run that could have been saved and was stopped from outside. `checkpoint` is the last good
    one in its folder.
    """

    kind: Literal["work", "checkpoint"]
    workload: str
    at: float
    seconds: float = 0
