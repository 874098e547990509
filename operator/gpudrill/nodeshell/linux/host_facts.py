"""The facts in what a node says of its reboots, its drive, its memory and its processes."""

import re
from collections.abc import Iterator

from gpudrill.evidence import hosts, training
from gpudrill.evidence.subjects import Gpu, Node, Workload
from gpudrill.nodeshell.tool import Shown
from gpudrill.schema.snapshot import HostProcess, LogLine, NodeSnapshot

RECENT_SECONDS = 3600


def of_log_line(node: NodeSnapshot, entry: LogLine) -> tuple[Shown, ...]:
    name, at = Node(node.name), entry.at
    bad_disk = [hosts.DISK_ERRORS.of(name, 1, at)]
    ordered = [hosts.REBOOTED.of(name, True, at), hosts.REBOOT_ORDERED.of(name, True, at)]
    phrases = {
        "critical medium error": bad_disk,
        "I/O Error": bad_disk,
        "Memory cgroup out of memory": [hosts.OOM_KILLED.of(name, True, at)],
        "System is rebooting": ordered,
        "COMMAND=/usr/sbin/reboot": ordered,
    }
    present = [phrase for phrase in phrases if phrase in entry.text and node.at - at < RECENT_SECONDS]
    return tuple(Shown(fact, phrase) for phrase in present for fact in phrases[phrase])


def of_load(node: NodeSnapshot, text: str) -> tuple[Shown, ...]:
    """For a line that may hold the load averages, of which the first is over a minute."""
    loads = re.findall(r"\d+\.\d\d", text)[:1]
    return tuple(Shown(hosts.LOAD.of(Node(node.name), float(load)), load) for load in loads)


def of_available_memory(node: NodeSnapshot, text: str) -> tuple[Shown, ...]:
    available = (node.memory_bytes - node.memory_used_bytes) / 2**30
    return (Shown(hosts.MEMORY_AVAILABLE.of(Node(node.name), available), text),)


def of_boot(node: NodeSnapshot, text: str) -> tuple[Shown, ...]:
    """`text` gives the time of the present boot, or the time since."""
    return (Shown(hosts.REBOOTED.of(Node(node.name), node.at - node.booted_at < RECENT_SECONDS), text),)


def of_process(node: NodeSnapshot, process: HostProcess, row: str, percent: str) -> Iterator[Shown]:
    """For a row of `ps` or `top`, which may or may not have the command line and `percent` of a CPU in it."""
    if (container := node.container(process.container)) is None:
        return
    job = Workload(container.spec.workload)
    if process.name == "pt_data_worker" and percent in row.split():
        yield Shown(training.LOADER_BUSY.of(job, float(percent) / 100), percent)
    if "train.py" in process.command and (flag := re.search(r"--workers[= ](\d{1,6})\b", row)):
        yield Shown(training.LOADER_WORKERS.of(job, float(flag[1])), flag[0])


def of_gpu_process(node: NodeSnapshot, process: HostProcess) -> tuple[Shown, ...]:
    """Nothing can be said of a real process that was not identified, or whose container the snapshot lacks."""
    container = node.container(process.container)
    if process.gpu is None or not process.name or (process.container and container is None):
        return ()
    intrudes = container is None or process.gpu not in container.spec.gpus
    return (Shown(training.INTRUDER.of(Gpu.on(node.name, process.gpu), intrudes), str(process.pid)),)
