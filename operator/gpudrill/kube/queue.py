"""A work queue of keys: repeats merge, a key is worked on by one task at a time, and failures retry with back-off."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from gpudrill.kube.client import TRANSIENT

log = logging.getLogger(__name__)


class WorkQueue:
    def __init__(self, reconcile: Callable[[str], Awaitable[None]], workers: int = 1) -> None:
        self._reconcile = reconcile
        self._workers = workers
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._waiting: set[str] = set()
        self._active: set[str] = set()
        self._failures: dict[str, int] = {}

    @property
    def idle(self) -> bool:
        return not (self._waiting or self._active or self._failures)

    def add(self, key: str) -> None:
        if key not in self._waiting:
            self._waiting.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(self._workers)))

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            self._waiting.discard(key)
            self._active.add(key)
            try:
                await self._reconcile(key)
                self._failures.pop(key, None)
            except TRANSIENT as error:
                failures = self._failures[key] = self._failures.get(key, 0) + 1
                log.warning("%s: %r; trying again", key, error)
                asyncio.get_running_loop().call_later(min(0.05 * 2 ** min(failures, 10), 30), self.add, key)
            self._active.discard(key)
            if key in self._waiting:
                self._ready.put_nowait(key)
