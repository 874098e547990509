"""The lab's clock.

The past is played on the real cluster with the model's clock set back: time runs as fast as it can, and stops
whenever the controllers or the scheduler have something to do. So the past comes from the same mechanism as the
present. Afterwards the model follows the wall clock. Time for which the machine slept is played as a further past.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Protocol

from gpudrill.controller.simulated import ModelHardware
from gpudrill.kube.cluster import Cluster, wait_for
from gpudrill.kube.directory import Directory
from gpudrill.lab.ages import Ages
from gpudrill.lab.exporters import Exporters
from gpudrill.lab.naps import Naps
from gpudrill.lab.prometheus import Prometheus
from gpudrill.lab.request import LONGEST_PAST_SECONDS
from gpudrill.schema import objects
from gpudrill.schema.errors import LabError
from gpudrill.schema.objects import Object
from gpudrill.sim.world import World
from gpudrill.telemetry.history import History

log = logging.getLogger(__name__)

LIVE_TICK = 0.25
BUSY_TICK = 1.0  # in the past, while pods are starting or stopping
CALM_SECONDS = 6.0
FINEST_SAMPLE_SECONDS = 30
RECENT_SECONDS = 100  # the end of the past has the finest samples in any fleet, for rates over a minute or two
IDLE_RATIO = 4  # between live ticks, the time left for the learner against the time that a tick takes
SETTLE_SECONDS = 25
REAL_SETTLE_SECONDS = 90
CONTROLLER_SECONDS = 10  # for one of them to answer a change
SUBMIT_SETTLE_SECONDS = 60
SUBMIT_CALM_SECONDS = 1.5
DISCOVERY_SECONDS = 6
WRITES_AT_ONCE = 4


class Kubelets(Protocol):
    """What runs the containers, simulated or real, and keeps the model told of them."""

    changed_at: float  # the model's time when a pod or a node last changed
    real: bool  # real containers take real time, which the model follows while it waits for them

    @property
    def published(self) -> bool:
        """Whether the API server, and our mirrors of it, know everything that has happened."""

    def step(self) -> None: ...

    def go_live(self) -> None: ...

    def cut_back_offs_short(self) -> None:
        """Restart the containers that are waiting to be, where that can be done."""

    def in_transition(self, matters: Callable[[Object], bool]) -> bool:
        """Whether any pod that matters is starting or stopping."""


class LabStage:
    def __init__(
        self,
        world: World,
        cluster: Cluster,
        directory: Directory,
        kubelet: Kubelets,
        exporters: Exporters,
        prometheus: Prometheus,
        past_begins: float,
        present: float,
        naps: Naps,
        ages: Ages | None,
    ) -> None:
        self.world = world
        self.hardware = ModelHardware(world, cluster)
        self.cluster = cluster
        self.directory = directory
        self.past_begins = past_begins
        self.present = present
        self.targets_url = ""
        self._kubelet = kubelet
        self._exporters = exporters
        self._prometheus = prometheus
        self._history = History()
        self._naps = naps
        self._ages = ages  # until the past ends
        self._slept = 0.0  # the sleep that has been made up for
        self._catching_up = asyncio.Lock()
        self._next_sample = past_begins + 2 * FINEST_SAMPLE_SECONDS
        self._settled_at = world.now
        self._live = asyncio.Event()

    def tick(self, until: float) -> None:
        self.world.advance(until)
        self._kubelet.step()

    async def run(self) -> None:
        await self._live.wait()
        await asyncio.gather(self._follow_the_clock(), self._end_lost_series())

    async def _follow_the_clock(self) -> None:
        self._exporters.before_scrape = self._wake
        while True:
            await self._wake()
            began = time.thread_time()
            self.tick(time.time())
            await asyncio.sleep(max(LIVE_TICK, IDLE_RATIO * (time.thread_time() - began)))

    async def _wake(self) -> None:
        """Play the time that was slept. Scrapes wait for this, since Prometheus takes no samples out of order."""
        if self._naps.total() > self._slept or self._catching_up.locked():
            await asyncio.shield(self._catch_up())

    async def _catch_up(self) -> None:
        async with self._catching_up:
            gap = self._naps.total() - self._slept
            if gap > LONGEST_PAST_SECONDS:
                raise LabError(f"The machine slept for {gap / 3600:.1f} hours, more than the lab can catch up with.")
            self._slept += gap
            if gap and not self._kubelet.real:
                self._history, self._next_sample = History(), self.world.now + FINEST_SAMPLE_SECONDS
                self._live.clear()
                await self.run_until(time.time() - CALM_SECONDS)
                self._live.set()
                with contextlib.suppress(ExceptionGroup):  # a scrape gave up waiting, so the graphs have a gap
                    await self._write_history()

    async def _end_lost_series(self) -> None:
        """Prometheus marks the end of a series only if it scraped it. One that ends before then would linger."""
        await asyncio.sleep(DISCOVERY_SECONDS + self.world.pace.scrape)
        self._history.scrape(self.world.now, self._exporters.targets())
        for request in self._history.requests(only_endings=True, series_per_request=1):
            # It refuses a mark for a series whose end it has just seen for itself.
            with contextlib.suppress(LabError):
                await self._prometheus.write(request)
        self._history = History()

    async def run_until(self, at: float) -> None:
        world, kubelet = self.world, self._kubelet
        if self._live.is_set():  # a later Drill has no past, but its steps still need the pods to have started
            await wait_for(self._is_at_rest, at - world.now)
        while not self._live.is_set() and min(at, time.time()) - world.now > 0.01:
            busy = world.now - kubelet.changed_at < CALM_SECONDS
            deadline = max(self._ages.next_deadline, world.now) if self._ages else math.inf
            longest = world.now + (BUSY_TICK if busy else world.pace.tick)
            self.tick(min(at, time.time(), self._next_sample, deadline, longest))
            if self._ages and world.now >= deadline - 0.01:
                await self._end_deadlines(self._ages)
            sampling = world.now >= self._next_sample - 0.01
            if kubelet.changed_at > self._settled_at and (sampling or world.now - kubelet.changed_at >= CALM_SECONDS):
                await self.settle()
            if sampling:
                self._history.scrape(world.now, self._exporters.targets())
                pause = min(world.pace.past_sample, time.time() - RECENT_SECONDS - world.now)
                self._next_sample = max(self._next_sample, world.now) + max(pause, FINEST_SAMPLE_SECONDS)
        self._note_the_time()

    def date(self, item: Object, at: float) -> None:
        if self._ages:
            self._ages.date(item, at)

    async def skip_to(self, at: float) -> None:
        if at > self.world.now:
            await self.settle()
            await wait_for(self.cluster.replicas_are_counted, CONTROLLER_SECONDS + self.cluster.patience)
            self.world.skip(at)
            self._note_the_time()

    def _note_the_time(self) -> None:
        if self._ages:
            self._ages.reach(self.world.now)

    async def _end_deadlines(self, ages: Ages) -> None:
        self._note_the_time()
        if written := ages.end_deadlines():
            await wait_for(lambda: ages.are_answered(written), CONTROLLER_SECONDS + self.cluster.patience)
            await self.settle()

    async def _put_ages_right(self) -> None:
        """The mirrors must have the new stamps before the kubelet copies any into a status."""
        ages, self._ages, mirrors = self._ages, None, self.cluster.mirrors
        written = await asyncio.to_thread(ages.put_right) if ages else []

        def is_seen(item: Object, revision: int) -> bool:
            found = mirrors[item["kind"]].get(objects.key(item)) if item["kind"] in mirrors else None
            return found is None or int(found["metadata"]["resourceVersion"]) >= revision

        await wait_for(lambda: all(is_seen(*pair) for pair in written), SETTLE_SECONDS + self.cluster.patience)

    async def settle(self, seconds: float | None = None) -> None:
        kubelet, behind = self._kubelet, time.time() - self.world.now
        self._note_the_time()

        def is_settled() -> bool:
            if kubelet.real and not self._live.is_set() and time.time() - behind - self.world.now >= LIVE_TICK:
                self.tick(time.time() - behind)
            return kubelet.published and self.cluster.controllers_are_done()

        usual = REAL_SETTLE_SECONDS if kubelet.real else SETTLE_SECONDS + self.cluster.patience
        if not await wait_for(is_settled, seconds or usual):
            log.warning("the cluster did not settle; going on")
        self._settled_at = self.world.now
        self._note_the_time()  # the controllers may have set a deadline

    async def go_live(self) -> None:
        if self._live.is_set():
            return
        await self.run_until(time.time() - 0.05)
        self._history.scrape(self.world.now + 0.002, self._exporters.targets())
        await self._prometheus.wait_until_ready()
        await asyncio.gather(self._write_history(), self._put_ages_right())
        pace = self.world.pace
        await self._prometheus.begin_scraping(self.targets_url, pace.scrape, 3 if pace.large else 1)
        self._kubelet.go_live()
        self._slept = self._naps.total()
        self._live.set()

    async def _write_history(self) -> None:
        turns = asyncio.Semaphore(WRITES_AT_ONCE)
        async with asyncio.TaskGroup() as writes:  # Prometheus stores one batch while the next is encoded
            requests = self._history.requests()
            while request := await asyncio.to_thread(next, requests, b""):
                await turns.acquire()
                writes.create_task(self._prometheus.write(request)).add_done_callback(lambda _: turns.release())
        self._history.forget_all_but_last()

    async def firing_alerts(self) -> list[Object]:
        return await self._prometheus.firing_alerts()

    async def let_pods_settle(self) -> bool:
        self._kubelet.cut_back_offs_short()  # they would restart within the half hour that is judged
        return await wait_for(self._is_at_rest, SUBMIT_SETTLE_SECONDS + self.cluster.patience)

    async def close(self) -> None:
        """The lab stays as it is, for the learner to look at."""

    def _is_at_rest(self) -> bool:
        kubelet = self._kubelet
        if self.world.now - kubelet.changed_at < SUBMIT_CALM_SECONDS or not all(
            host.up for host in self.world.hosts.values()
        ):
            return False
        done = kubelet.published and self.cluster.controllers_are_done(self._matters)
        return done and not kubelet.in_transition(self._matters)

    def _matters(self, item: Object) -> bool:
        """The learner's own workloads are not waited for, since some can never have the pods that they ask for."""
        return objects.is_daemon(item) or self.directory.is_work(self.directory.subject(objects.key(item)))
