"""Loading GPUs for a test, and watching them meanwhile."""

import asyncio
from collections.abc import Sequence

from gpudrill.nodeshell.gpu import board
from gpudrill.nodeshell.gpu.options import Failure
from gpudrill.nodeshell.tool import Call
from gpudrill.schema.actions import NodeAction
from gpudrill.schema.snapshot import GpuSnapshot, NodeSnapshot

EXIT_SECONDS = 3  # how long a finished load may take to let go of its GPUs


class Load:
    """One `stress` action. Leaving the block waits for its end, or ends it if the tool was interrupted."""

    def __init__(self, call: Call, command: str, gpus: Sequence[int], seconds: int) -> None:
        self._call = call
        self._action = NodeAction("stress", tuple(gpus), command, seconds)
        self.pids: set[int] = set()

    async def __aenter__(self) -> "Load":
        before = self._running(await self._call.refresh())
        if refusal := (await self._call.act(self._action)).refusal:
            raise Failure(1, f"{self._action.name}: the load did not start ({refusal})", stderr=True)
        self.pids = self._running(await self._call.refresh()) - before
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            for _second in range(EXIT_SECONDS):
                if not self.running:
                    return
                await self.sample()
        elif self.running:
            await asyncio.shield(self._call.act(NodeAction("signal", name="INT", value=min(self.pids))))

    @property
    def running(self) -> bool:
        return bool(self.pids & self._running(self._call.node))

    async def sample(self, seconds: float = 1) -> NodeSnapshot:
        await self._call.sleep(seconds)
        return await self._call.refresh()

    def _running(self, node: NodeSnapshot) -> set[int]:
        return {process.pid for process in node.processes if process.command == self._action.name}


def is_closed(node: NodeSnapshot, gpu: GpuSnapshot) -> bool:
    """Whether the GPU's compute mode refuses one more CUDA context."""
    mode = gpu.readings.compute_mode if gpu.readings else "Default"
    return mode == "Prohibited" or (mode == "Exclusive_Process" and bool(board.users(node, gpu.index)))
