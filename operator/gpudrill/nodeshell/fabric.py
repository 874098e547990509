"""What the general Linux tools show of the fabric and of shared storage, and how they hang on a dead mount."""

from collections.abc import Iterable

from gpudrill.evidence import fabric
from gpudrill.evidence.subjects import Node, Port, Workload
from gpudrill.nodeshell.tool import Call, Line, Shown
from gpudrill.schema.bandwidth import has_verbs
from gpudrill.schema.snapshot import ContainerSnapshot, HostProcess, LogLine, NodeSnapshot

_NOT_RESPONDING = "not responding"
_ADAPTER_FAILURES = ("health compromised", "unrecoverable hardware error")
_LIBRARY_FOLDER = "/usr/lib/x86_64-linux-gnu"
_RDMA_LIBRARIES = ("librdmacm.so.1", "libmlx5.so.1", "libibverbs.so.1")
_PEER_MEMORY = "nvidia_peermem"


def devices(node: NodeSnapshot, container: ContainerSnapshot | None) -> dict[str, str]:
    """Names under /dev, with their numbers. The container toolkit adds them wherever it adds GPUs."""
    if container and not container.visible_gpus:
        return {}
    verbs = {f"infiniband/uverbs{order}": f"231, {192 + order}" for order in range(len(node.ports))}
    return verbs | {"infiniband/rdma_cm": "10, 121"}


def library_cache(container: ContainerSnapshot | None, others: list[str]) -> list[Line]:
    """What `ldconfig -p` prints: these lines, and those of the RDMA libraries, which a node and most trainers have."""
    trains = container is not None and "ml/trainer:" in container.spec.image
    present = container is None or (trains and has_verbs(container.spec.image))
    lines = others + [f"\t{name} (libc6,x86-64) => {_LIBRARY_FOLDER}/{name}" for name in _RDMA_LIBRARIES if present]
    shown = (
        (Shown(fabric.RDMA_LIBRARY.of(Workload(container.spec.workload), present), "libs"),)
        if container and trains
        else ()
    )
    return [Line(f"{len(lines)} libs found in cache `/etc/ld.so.cache'", shown), *map(Line, lines)]


def in_kernel_line(node: NodeSnapshot, entry: LogLine) -> tuple[Shown, ...]:
    if entry.text.startswith("nfs: server") and _NOT_RESPONDING in entry.text:
        return (Shown(fabric.MOUNT_RESPONDING.of(Node(node.name), False, entry.at), _NOT_RESPONDING),)
    return tuple(
        Shown(fabric.ADAPTER_FAILED.of(Port.on(node.name, port.name), True, entry.at), words)
        for words in _ADAPTER_FAILURES
        if words in entry.text
        for port in node.ports
        if port.pci_address in entry.text
    )


def in_module_line(node: NodeSnapshot, name: str, users: list[str]) -> tuple[Shown, ...]:
    """The module's absence shows in the users of the two that it joins."""
    if name not in (_PEER_MEMORY, "nvidia", "ib_core"):
        return ()
    loaded = _PEER_MEMORY in node.modules
    return (Shown(fabric.PEER_MEMORY.of(Node(node.name), loaded), _PEER_MEMORY if loaded else ",".join(users)),)


def in_process_row(node: NodeSnapshot, process: HostProcess, cells: Iterable[str]) -> tuple[Shown, ...]:
    if process.name == "pt_data_worker" and process.state in cells:
        return (Shown(fabric.LOADER_BLOCKED.of(Node(node.name), process.state == "D"), process.state),)
    return ()


def in_frame(node: NodeSnapshot, process: HostProcess, frame: str) -> tuple[Shown, ...]:
    function, container = frame.partition(" ")[0], node.container(process.container)
    if container and function in ("barrier", "end_epoch"):
        return (Shown(fabric.RANK_FINISHED.of(Workload(container.spec.workload), True), function),)
    return (Shown(fabric.LOADER_BLOCKED.of(Node(node.name), True), function),) if function == "read_sample" else ()


async def wait_for_file_server(call: Call, kinds: Iterable[str]) -> None:
    """Block, as any use of a hard mount does, if one of these types of file system is NFS and it does not answer."""
    if "nfs4" in kinds:
        while call.node.links.nfs_lost_at is not None:
            await call.sleep(1)
            await call.refresh()
