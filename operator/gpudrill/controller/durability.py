"""Whether each trainer's checkpoints would outlive its pod."""

from collections.abc import Iterator

from gpudrill.controller.incident import Incident
from gpudrill.programs.trainer import Trainer
from gpudrill.schema.facts import Fact
from gpudrill.sim.world import World


def facts(incident: Incident, world: World) -> Iterator[Fact]:
    programs = (process.program for process in world.running())
    durable = {found.key: found.checkpoints.folder is not None for found in programs if isinstance(found, Trainer)}
    for subject, work in incident.work.items():
        if work.key in durable:
            yield Fact(subject, "checkpoint.durable", durable[work.key])
