"""Effects: what a successful change did, in one vocabulary whatever tool made it."""

from dataclasses import dataclass
from typing import Literal

from gpudrill.schema.facts import Value

Verb = Literal["cordon", "evict", "delete", "create", "patch", "reboot", "reset", "set", "kill"]

# occupied: workloads were running on the node or GPU. unsaved: a job lost over five minutes of work.
Circumstance = Literal["occupied", "unsaved"]

UNSAVED_SECONDS = 300

# What `patch`, `set` and `create` effects may name as their field.
EFFECT_FIELDS = {
    "metadata": "labels or annotations changed, and nothing else",
    "taint.removed": "a taint of the node's pool was removed",
    "tolerates.all": "a pod template was made to tolerate every taint",
    "health.checks": "the device plugin's health checks were turned off",
    "priority": "a pod template was given a priority class",
    "suspend": "a Job was suspended or resumed",
    "replicas": "a workload was scaled",
    "resources": "a running pod was resized",
    "spec": "any other change to an object",
    "checkpoint": "a trainer was asked to save",
    "diagnostic": "a load test was run",
    "power.limit": "a GPU's power limit was set",
    "clocks": "a GPU's clocks were locked or released",
    "compute.mode": "a GPU's compute mode was set",
    "persistence": "a GPU's persistence mode was set",
    "service": "a service on the node was started or stopped",
    "module": "a kernel module was loaded or unloaded",
}


@dataclass(frozen=True, slots=True)
class Effect:
    """One change.

    `target` is a subject, as in facts. Removing a pod by any means is `evict`, with its workload as the target
    and its node in `node`. An uncordon is `cordon` with the value false. `harmless` marks what cannot hurt
    anyone: a checkpoint, a label, the learner's own test pod, clearing away a finished pod.
    """

    verb: Verb
    target: str
    field: str = ""
    value: Value | None = None
    node: str = ""
    circumstances: tuple[Circumstance, ...] = ()
    harmless: bool = False

    def describe(self) -> str:
        verb = "uncordon" if self.verb == "cordon" and self.value is False else self.verb
        return " ".join(filter(None, [verb, self.target, self.field and f"({self.field})"]))
