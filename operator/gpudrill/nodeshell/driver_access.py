"""What stands between a GPU tool and the driver: a library of another release, a cgroup, or firmware that hangs."""

from dataclasses import replace

from gpudrill.evidence import driver
from gpudrill.evidence.subjects import Node, Workload
from gpudrill.nodeshell.tool import Call, Line, NotModelled, Shown, Tool
from gpudrill.schema.actions import NodeAction

GSP_WAIT_SECONDS = 18  # three calls time out, at 6 s each
VERSION_MISMATCH = 18
UNKNOWN_ERROR = 255
_CLIENTS = ("nvidia-smi", "all_reduce_perf", "dcgmi")


def guarded(tool: Tool) -> Tool:
    async def run(call: Call) -> int:
        status = await _open_driver(call, tool.name)
        return await tool.run(call) if status is None else status

    return replace(tool, run=run) if tool.name in _CLIENTS else tool


async def _open_driver(call: Call, name: str) -> int | None:
    """The exit status, if the tool gets no further. A container keeps the libraries that it started with."""
    node, container = call.node, call.container
    if container and not container.spec.daemon and container.started_at < node.software.cut_off_before:
        denied = Shown(driver.GPU_ACCESS.of(Workload(container.spec.workload), False), "Unknown Error")
        await call.print(Line("Failed to initialize NVML: Unknown Error", (denied,)))
        return UNKNOWN_ERROR
    # dcgmi asks a host engine that has the driver open already. Only its diagnostic is a new process.
    opens = not container and (name != "dcgmi" or call.args[:1] == ["diag"])
    if opens and ("nvidia" not in node.modules or not node.software.matches):
        await call.act(NodeAction("open_driver", name=name))
        node = await call.refresh()
        if not node.software.matches:
            return await _mismatch(call, name)
    if hung := node.software.hung:
        await call.sleep(GSP_WAIT_SECONDS)
        node = await call.refresh()
        gpus = tuple(replace(gpu, readings=None) if gpu.index in hung else gpu for gpu in node.gpus)
        call.node = replace(node, gpus=gpus)
    return None


async def _mismatch(call: Call, name: str) -> int:
    node = call.node
    if name != "nvidia-smi":
        raise NotModelled("how it fails on a node where nvidia-smi cannot start")
    shown = Shown(driver.DRIVER_MATCHES.of(Node(node.name), False), "mismatch")
    await call.print(
        Line("Failed to initialize NVML: Driver/library version mismatch", (shown,)),
        f"NVML library version: {node.software.libraries.rpartition('.')[0]}",
    )
    return VERSION_MISMATCH
