"""Loading GPUs for a test, and watching them meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from gpudrill.nodeshell.gpu import board
from gpudrill.nodeshell.tool import Call
from gpudrill.schema.actions import NodeAction
from gpudrill.schema.snapshot import GpuSnapshot, NodeSnapshot

EXIT_SECONDS = 3  # how long a finished load may take to let go of its GPUs


class Load:
    """One `stress` action. If the tool fails or is interrupted inside the block, the load ends with it."""

    def __init__(self, call: Call, command: str, gpus: Sequence[int], seconds: int) -> None:
        self._call = call
        self._action = NodeAction("stress", tuple(gpus), command, seconds)
        self._began = call.node.at
        self.pids: set[int] = set()

    async def __aenter__(self) -> "Load":
        before = self._running(await self._call.refresh())
        self._began = self._call.node.at
        if not (await self._call.act(self._action)).refusal:
            self.pids = self._running(await self._call.refresh()) - before
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self.pids & self._running(self._call.node):
            await asyncio.shield(self._call.act(NodeAction("signal", name="INT", value=min(self.pids))))

    @property
    def progress(self) -> float:
        """The share of its time that has passed. Below 1 after the last sample, something ended the load early."""
        return round((self._call.node.at - self._began) / self._action.value, 3)

    async def samples(self) -> AsyncIterator[NodeSnapshot]:
        """A snapshot every second while the GPUs are under this load."""
        while self.pids and self._call.node.at < self._began + self._action.value + EXIT_SECONDS:
            await self._call.sleep(1)
            node = await self._call.refresh()
            if not self.pids & self._running(node):
                return
            if all((now := node.gpus[gpu].readings) and now.utilization for gpu in self._action.gpus):
                yield node

    def _running(self, node: NodeSnapshot) -> set[int]:
        return {process.pid for process in node.processes if process.command == self._action.name}


def is_closed(node: NodeSnapshot, gpu: GpuSnapshot) -> bool:
    """Whether the GPU's compute mode refuses one more CUDA context."""
    mode = gpu.readings.compute_mode if gpu.readings else "Default"
    return mode == "Prohibited" or (mode == "Exclusive_Process" and bool(board.users(node, gpu.index)))
