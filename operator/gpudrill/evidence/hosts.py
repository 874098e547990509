"""A node's own CPUs, memory and drive, and a container's share of them."""

import re
from collections.abc import Iterator

from gpudrill.evidence.field import RATE, Amount, Flag, Series, Word
from gpudrill.evidence.sources import ON_A_NODE, Message, Readers, Row, Surroundings
from gpudrill.evidence.subjects import Node, Workload
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import Object

reads = Readers()

_LAST_END = "kube_pod_container_status_last_terminated_reason"
_OUT_OF_MEMORY = "METRIC{} and METRIC{reason='OOMKilled'} or 0 * METRIC{}"
_DISK_EVICTION = re.compile(
    r"Usage of EmptyDir volume|ephemeral local storage usage exceeds|exceeded its local ephemeral storage limit"
    r"|low on resource: ephemeral-storage"
)

CPU_LIMIT = Amount[Workload](
    "cpu.limit",
    "a workload's CPU limit per container",
    "cores",
    series=[
        Series("container_spec_cpu_quota", "pod", "METRIC{} / container_spec_cpu_period"),
        Series("kube_pod_container_resource_limits", "pod", "METRIC{} and METRIC{resource='cpu'}"),
    ],
)
CPU_USAGE = Amount[Workload](
    "cpu.usage",
    "a workload's CPU use per container",
    "cores",
    series=[Series("container_cpu_usage_seconds_total", "pod", RATE)],
)
CPU_THROTTLED = Amount[Workload](
    "cpu.throttled",
    "the share of CFS periods in which a workload was throttled",
    "0 to 1",
    computed=True,
    series=[
        Series(
            "container_cpu_cfs_throttled_periods_total container_cpu_cfs_throttled_seconds_total",
            "pod",
            "rate(container_cpu_cfs_throttled_periods_total{}[1m]) / rate(container_cpu_cfs_periods_total[1m])",
        )
    ],
)
MEMORY_USE = Amount[Workload](
    "memory.use",
    "a workload's working set over its memory limit",
    "0 to 1",
    computed=True,
    series=[Series("container_memory_working_set_bytes", "pod", "METRIC{} / (container_spec_memory_limit_bytes > 0)")],
)
WORKING_SET = Amount[Workload](
    "memory.working_set",
    "the working set of a workload's container",
    "MiB",
    series=[Series("container_memory_working_set_bytes", "pod", "METRIC{} / 2^20")],
)
OOM_KILLED = Flag[Workload | Node](
    "oom.killed",
    "whether a workload's container, or any on a node, was killed for its memory",
    series=[Series(_LAST_END, "pod", _OUT_OF_MEMORY)],
)
DIED_OF = Word[Workload](
    "died.of", "what ended a workload's worker: gpu-memory, host-memory, shared-memory, disk-space or disk-error"
)
LOAD = Amount[Node]("node.load", "a node's load average over a minute", series=[Series("node_load1", "node")])
CPU_BUSY = Amount[Node](
    "node.cpu",
    "the share of a node's CPU time that is not idle",
    "0 to 1",
    computed=True,
    series=[
        Series(
            "node_cpu_seconds_total",
            "node",
            "1 - avg by (node) (rate(METRIC{mode='idle'}[1m])) and on (node) METRIC{}",
        )
    ],
)
MEMORY_AVAILABLE = Amount[Node](
    "node.memory",
    "the memory that is available on a node",
    "GiB",
    series=[Series("node_memory_MemAvailable_bytes", "node", "METRIC{} / 2^30")],
)
DISK_FREE = Amount[Node](
    "disk.free",
    "the free space on a node's own drive",
    "GiB",
    series=[Series("node_filesystem_avail_bytes", "node", "(METRIC{} and METRIC{fstype='ext4'}) / 2^30")],
)
DISK_ERRORS = Amount[Node](
    "disk.errors", "the lower bound on the media errors of a node's own drive; 1 for a kernel log"
)
REBOOTED = Flag[Node](
    "rebooted",
    "whether a node has booted in the last hour",
    series=[Series("node_boot_time_seconds", "node", "time() - METRIC{} < bool 3600")],
)
REBOOT_ORDERED = Flag[Node]("reboot.ordered", "whether a node was told to reboot, and did not crash")


@reads.objects("pods", "jobs", "deployments", ON_A_NODE)
def _limits(item: Object, _around: Surroundings) -> Iterator[Fact]:
    for container in (objects.pod_spec(item) or {}).get("containers", []):
        if limit := objects.amount(container, "limits", "cpu"):
            yield CPU_LIMIT.of(Workload.of(item), limit)


@reads.objects("pods.metrics.k8s.io")
def _top_pod(item: Object, around: Surroundings) -> Iterator[Fact]:
    pod = Workload.of(item)
    spec = (around.pod(pod) or {}).get("spec", {})
    limits = {found["name"]: objects.amount(found, "limits", "memory") for found in spec.get("containers", [])}
    for container in item.get("containers", []):
        used = objects.quantity(container["usage"]["memory"])
        yield CPU_USAGE.of(pod, round(objects.quantity(container["usage"]["cpu"]), 3))
        yield WORKING_SET.of(pod, used // 2**20)
        if limit := limits.get(container["name"]):
            yield MEMORY_USE.of(pod, used / limit)


@reads.objects("nodes.metrics.k8s.io")
def _top_node(item: Object, around: Surroundings) -> Iterator[Fact]:
    node = around.node(objects.name(item)) or {}
    if cpus := objects.quantity(node.get("status", {}).get("capacity", {}).get("cpu", 0)):
        yield CPU_BUSY.of(Node(objects.name(item)), objects.quantity(item["usage"]["cpu"]) / cpus)


def _of_end(pod: Workload, reason: str) -> Iterator[Fact]:
    yield OOM_KILLED.of(pod, reason == "OOMKilled")
    if reason == "OOMKilled":
        yield DIED_OF.of(pod, "host-memory")


@reads.objects("pods")
def _ends(pod: Object, _around: Surroundings) -> Iterator[Fact]:
    for container in pod.get("status", {}).get("containerStatuses", []):
        for state in ("state", "lastState"):
            if ended := container.get(state, {}).get("terminated"):
                yield from _of_end(Workload.of(pod), ended.get("reason", ""))


@reads.rows("pods")
def _end_in_row(row: Row, _around: Surroundings) -> Iterator[Fact]:
    if row.cells["status"] == "OOMKilled":
        yield from _of_end(Workload.of(row.item), "OOMKilled")


@reads.messages
def _message(message: Message) -> Iterator[Fact]:
    if _DISK_EVICTION.search(message.text):
        yield DIED_OF.of(message.about, "disk-space")
    if rebooted := re.search(r"Node (\S+) has been rebooted", message.text):
        yield REBOOTED.of(Node(rebooted[1]), True)
