"""A local copy of every object of one kind, kept current by list and watch."""

import asyncio
import logging
import random
from collections.abc import Callable, Iterator

from gpudrill.kube.client import TRANSIENT, Kube, path_of
from gpudrill.schema import objects
from gpudrill.schema.objects import Object

log = logging.getLogger(__name__)

Listener = Callable[[Object, bool], None]  # the object, and whether it is gone


class Mirror:
    def __init__(self, kube: Kube, kind: str) -> None:
        self._kube = kube
        self.kind = kind
        self._items: dict[str, Object] = {}
        self._listeners: list[Listener] = []
        self.version = 0
        self.synced = asyncio.Event()

    def __iter__(self) -> Iterator[Object]:
        return iter(list(self._items.values()))

    def get(self, key: str) -> Object | None:
        return self._items.get(key)

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)
        for item in self:
            listener(item, False)

    def has_seen(self, item: Object) -> bool:
        """Whether the watch has reached the write that returned `item`."""
        return self.version >= int(item["metadata"]["resourceVersion"])

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                await self._list()
                while True:
                    async for event in self._kube.watch(path_of(self.kind), str(self.version)):
                        failures = 0
                        self.version = int(event["object"]["metadata"]["resourceVersion"])
                        if event["type"] != "BOOKMARK":
                            self.apply(event["object"], event["type"] == "DELETED")
            except TRANSIENT as error:
                log.info("watching %s: %r; listing again", self.kind, error)
                await asyncio.sleep(min(0.05 * 2**failures, 5) * random.uniform(0.5, 1))
                failures = min(failures + 1, 10)

    async def _list(self) -> None:
        reply = await self._kube.request("GET", path_of(self.kind))
        present = {objects.key(item): item for item in reply["items"]}
        for key, item in list(self._items.items()):
            if key not in present or present[key]["metadata"]["uid"] != item["metadata"]["uid"]:
                self.apply(item, True)
        for item in present.values():
            self.apply(item, False)
        self.version = int(reply["metadata"]["resourceVersion"])
        self.synced.set()

    def apply(self, item: Object, gone: bool) -> None:
        item["kind"] = self.kind
        item["metadata"].pop("managedFields", None)
        if gone:
            self._items.pop(objects.key(item), None)
        else:
            self._items[objects.key(item)] = item
        for listener in self._listeners:
            listener(item, gone)
