"""Stands in for NVIDIA's device plugin and container toolkit: it offers the GPUs, and mounts their files."""

import asyncio

from stand_in import Host

from gpudrill.agent.device_plugin import DevicePlugin
from gpudrill.schema.protobuf import field, payloads


class Plugin(DevicePlugin):
    async def _allocate(self, request, context):
        folder = bytes(Host().folder)
        mount = field(2, field(1, folder) + field(2, folder))
        return b"".join(field(1, found + mount) for found in payloads(await super()._allocate(request, context), 1))


async def main():
    plugin, devices = Plugin("nvidia.com/gpu"), {gpu.uuid: True for gpu in Host().gpus}
    while True:
        await plugin.offer(devices)
        await asyncio.sleep(2)


asyncio.run(main())
