"""Reconciles `Drill` objects.

A drill is set up once and then only held: the operator never repairs what a learner changes. The fleet holds one
drill at a time. Deleting the object takes the drill back before the finalizer lets it go.
"""

import asyncio
import logging
from typing import Protocol

from gpudrill.content.library import Library
from gpudrill.controller import staging
from gpudrill.controller.incident import Incident
from gpudrill.controller.simulated import SimulatedStage
from gpudrill.controller.status import report
from gpudrill.kube.client import TRANSIENT, ApiError, Kube, path_of
from gpudrill.kube.mirror import Mirror
from gpudrill.kube.queue import WorkQueue
from gpudrill.schema import objects
from gpudrill.schema.errors import GpudrillError, UsageError
from gpudrill.schema.objects import Object

log = logging.getLogger(__name__)

FINALIZER = "gpudrill.io/take-back"


class Venue(Protocol):
    """Where drills are played."""

    async def library(self) -> Library: ...

    async def open(self, drill: Object, library: Library) -> SimulatedStage:
        """Get the fleet ready for this drill."""

    async def admit(self, incident: Incident) -> None:
        """The drill is set up: let the learner in."""

    async def take_back(self, incident: Incident | None) -> None:
        """Undo a drill, or whatever is left of one that an earlier operator held."""


class Operator:
    def __init__(self, kube: Kube, venue: Venue) -> None:
        self._venue = venue
        self._kube = kube
        self._beginning: asyncio.Task[None] | None = None
        self.released = asyncio.Event()  # a drill has been taken back, and its object let go
        self._queue = WorkQueue(self._reconcile)
        self._holder: str | None = None  # the uid of the Drill that has the fleet
        self.incident: Incident | None = None
        self.drills = Mirror(self._kube, "Drill")
        self.drills.listen(self._notice)

    def _notice(self, drill: Object, _gone: bool) -> None:
        if self._beginning and "deletionTimestamp" in drill["metadata"] and drill["metadata"]["uid"] == self._holder:
            self._beginning.cancel()
        self._queue.add(objects.name(drill))

    async def run(self) -> None:
        await asyncio.gather(self.drills.run(), self._queue.run())

    async def _reconcile(self, name: str) -> None:
        try:
            drill = await self._kube.request("GET", path_of("Drill", name))
        except ApiError as error:
            if error.status == 404:
                return
            raise
        if "nodes" in drill["spec"]:  # a drill on real nodes, which the workstation that made it holds
            return
        metadata, phase = drill["metadata"], drill.get("status", {}).get("phase")
        finalizers = metadata.get("finalizers", [])
        if "deletionTimestamp" in metadata:
            ours = self._holder in (None, metadata["uid"])
            if ours:
                await self._venue.take_back(self.incident)
                self.incident = self._holder = None
            await self._set_finalizers(drill, [other for other in finalizers if other != FINALIZER])
            if ours:
                self.released.set()
        elif FINALIZER not in finalizers:
            await self._set_finalizers(drill, [*finalizers, FINALIZER])
        elif phase is None:
            self._beginning = asyncio.create_task(self._begin(drill))
            await asyncio.wait([self._beginning])
            if not self._beginning.cancelled():
                self._beginning.result()
        elif phase != "Failed" and self._holder != metadata["uid"]:
            await report(
                self._kube, drill, phase="Failed", message="The operator restarted, and the simulation was lost."
            )

    async def _set_finalizers(self, drill: Object, finalizers: list[str]) -> None:
        change = {"metadata": {"finalizers": finalizers, "resourceVersion": drill["metadata"]["resourceVersion"]}}
        await self._kube.patch(path_of("Drill", objects.name(drill)), change)

    async def _begin(self, drill: Object) -> None:
        await report(self._kube, drill, phase="Preparing", observedGeneration=drill["metadata"]["generation"])
        try:
            if self._holder is not None:
                raise UsageError("Another Drill has the fleet. Delete it first.")
            library = await self._venue.library()
            name, scenario = (
                library.scenario(drill["spec"]["scenario"]) if "scenario" in drill["spec"] else (None, library.site)
            )
            self._holder = drill["metadata"]["uid"]
            stage, seed = await self._venue.open(drill, library), drill["spec"]["seed"]
            incident = self.incident = Incident.begin(stage, name, scenario, seed, drill["spec"]["difficulty"])
            await staging.deploy_workloads(stage, incident, library.workloads)
            await report(self._kube, drill, "WorkloadsReady")
            await staging.play_steps(incident, library.workloads)
            if name is None:
                await self._venue.admit(incident)
                await report(self._kube, drill, phase="Running", roles=incident.roles)
                return
            await report(self._kube, drill, "FaultInjected", roles=incident.roles)
            incident.page = await staging.wait_for_page(incident)
            await self._venue.admit(incident)
            await report(self._kube, drill, "Paged", phase="Running", page=incident.page.model_dump())
        except Exception as error:  # whatever it was, the Drill must say that it failed
            log.exception("the drill failed")
            expected = isinstance(error, (GpudrillError, *TRANSIENT)) and str(error)
            await report(self._kube, drill, phase="Failed", message=expected or f"The lab failed: {error!r}.")
