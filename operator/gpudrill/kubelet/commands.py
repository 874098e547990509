"""Runs containers' own commands, and their exec probes, in the node shell."""

import asyncio
import shlex
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace

from gpudrill.kubelet.probes import Verdict
from gpudrill.nodeshell.access import CommandRecord, Place, Recorder
from gpudrill.nodeshell.shells import Shells
from gpudrill.programs.commands import Script
from gpudrill.sim.process import Process

LONGEST_LINE = 16384  # a container runtime splits lines here too
SHELL_START_ALLOWANCE = 2.0


def place_of(process: Process) -> Place:
    """A pod that shares the host's pids and mounts its root, as `kubectl debug node/` makes, is the node itself."""
    spec = process.spec
    on_node = spec.host_pid and any(mount.kind == "host" and mount.source == "/" for mount in spec.mounts)
    return Place(process.host.name, None if on_node else spec.id)


def recorder_for(process: Process, record: Recorder) -> Recorder:
    """Journal entries name the way in, as the learner would have typed it."""
    spec = process.spec
    way = (
        f"kubectl exec -n {spec.namespace} {spec.pod}"
        if place_of(process).container
        else f"kubectl debug node/{process.host.name}"
    )
    return lambda entry: record(replace(entry, command=f"{way} -- {entry.command}"))


class _LineSink:
    """A terminal with no input, which hands on each line of output."""

    tty = False
    size = (80, 24)

    def __init__(self, take: Callable[[str], None]) -> None:
        self._take = take
        self._rest = b""

    async def read(self) -> bytes:
        return b""

    async def write(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")
        for line in lines:
            self._take(line[:LONGEST_LINE].decode(errors="replace"))
        if len(self._rest) > LONGEST_LINE:
            self.flush()

    async def write_error(self, data: bytes) -> None:
        await self.write(data)

    def flush(self) -> None:
        if self._rest:
            self._take(self._rest[:LONGEST_LINE].decode(errors="replace"))
        self._rest = b""


class Commands:
    def __init__(self, shells: Shells, record: Recorder) -> None:
        self._shells = shells
        self._record = record
        self._scripts: dict[Process, asyncio.Task[None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(self, running: Sequence[Process]) -> None:
        """Start the scripts of containers that are new, and stop those of containers that have ended."""
        for process in [process for process in self._scripts if process.exit]:
            self._scripts.pop(process).cancel()
        for process in running:
            if isinstance(process.program, Script) and process not in self._scripts:
                self._scripts[process] = self._spawn(self._run_script(process, process.program.argv))

    def probe(self, process: Process, argv: Sequence[str], timeout: float, verdict: Verdict) -> None:
        self._spawn(self._run_probe(process, argv, timeout, verdict))

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _run_script(self, process: Process, argv: Sequence[str]) -> None:
        place, sink, record = place_of(process), _LineSink(process.log), recorder_for(process, self._record)

        def record_if_the_learner_acted(entry: CommandRecord) -> None:
            if place.container is None:
                record(entry)

        status = await self._shells.run(place, argv, sink, record_if_the_learner_acted)
        sink.flush()
        process.end(status)

    async def _run_probe(self, process: Process, argv: Sequence[str], timeout: float, verdict: Verdict) -> None:
        output: list[str] = []
        try:
            async with asyncio.timeout(timeout + SHELL_START_ALLOWANCE):
                status = await self._shells.run(place_of(process), argv, _LineSink(output.append))
        except TimeoutError:
            verdict(f'command timed out: "{shlex.join(argv)}" timed out after {timeout:g}s')
        else:
            verdict("\n".join(output[:10]) if status else None)
