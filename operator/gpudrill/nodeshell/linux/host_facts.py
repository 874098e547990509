"""The facts in what a node says of its reboots, its drive, its memory and its processes."""

from gpudrill.nodeshell.tool import Shown
from gpudrill.schema.facts import Fact, Value, gpu_subject
from gpudrill.schema.snapshot import HostProcess, LogLine, NodeSnapshot

RECENT_SECONDS = 3600
_PHRASES: dict[str, dict[str, Value]] = {
    "critical medium error": {"disk.errors": 1.0},
    "I/O Error": {"disk.errors": 1.0},
    "Memory cgroup out of memory": {"oom.killed": True},
    "System is rebooting": {"rebooted": True, "reboot.ordered": True},
    "COMMAND=/usr/sbin/reboot": {"rebooted": True, "reboot.ordered": True},
}


def of_log_line(node: NodeSnapshot, entry: LogLine) -> tuple[Shown, ...]:
    return tuple(
        Shown(Fact(node.name, field, value, entry.at), phrase)
        for phrase, facts in _PHRASES.items()
        if phrase in entry.text and node.at - entry.at < RECENT_SECONDS
        for field, value in facts.items()
    )


def of_boot(node: NodeSnapshot, text: str) -> tuple[Shown, ...]:
    """`text` gives the time of the present boot, or the time since."""
    return (Shown(Fact(node.name, "rebooted", node.at - node.booted_at < RECENT_SECONDS), text),)


def of_process(node: NodeSnapshot, process: HostProcess, row: str) -> tuple[Shown, ...]:
    """For a row of `ps` or `top`, which may or may not have a column for CPU."""
    container, percent = node.container(process.container), f"{100 * process.cpu_cores:.1f}"
    if container is None or process.name != "pt_data_worker" or percent not in row.split():
        return ()
    return (Shown(Fact(container.spec.workload, "loader.busy", round(process.cpu_cores, 2)), percent),)


def of_gpu_process(node: NodeSnapshot, process: HostProcess) -> tuple[Shown, ...]:
    """Nothing can be said of a real process that was not identified, or whose container the snapshot lacks."""
    container = node.container(process.container)
    if process.gpu is None or not process.name or (process.container and container is None):
        return ()
    intrudes = container is None or process.gpu not in container.spec.gpus
    return (Shown(Fact(gpu_subject(node.name, process.gpu), "intruder", intrudes), str(process.pid)),)
