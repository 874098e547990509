"""Writes how far a drill has come into its `Drill`."""

import time

from gpudrill.kube.client import Kube, path_of
from gpudrill.schema import objects
from gpudrill.schema.objects import Object

CONDITIONS = ("WorkloadsReady", "FaultInjected", "Paged")


async def report(kube: Kube, drill: Object, reached: str | None = None, **fields: object) -> None:
    status = drill.setdefault("status", {})
    status.update(fields)
    status["conditions"] = [_condition(drill, kind, kind == reached) for kind in CONDITIONS]
    await kube.patch(path_of("Drill", objects.name(drill)) + "/status", {"status": status})


def _condition(drill: Object, kind: str, reached: bool) -> Object:
    before, phase = objects.condition(drill, kind), drill["status"]["phase"]
    if before.get("status") == "True":
        return before
    reason = "Done" if reached else {"Preparing": "Waiting", "Running": "NoScenario", "Failed": "Failed"}[phase]
    since = before["lastTransitionTime"] if before and not reached else objects.timestamp(time.time())
    return {"type": kind, "status": str(reached), "reason": reason, "lastTransitionTime": since}
