"""Facts: what a result showed the learner, in one vocabulary whatever tool showed it.

A subject is a node (`gpu-03`), a part of one (`gpu-03/gpu5`, `gpu-03/mlx5_2`), a workload
(`research/llm-pretrain`) or a volume (`datasets`).
"""

from collections.abc import Iterable
from dataclasses import dataclass

Value = bool | float | str

# The closed list of fields that a runbook may use as evidence.
FIELDS = {
    "clock.sm": "a GPU's SM clock, MHz",
    "temperature": "a GPU's core temperature, C",
    "power.draw": "a GPU's power draw, W",
    "power.limit": "a GPU's power limit, W",
    "throttle.thermal": "whether a GPU is slowed for heat",
    "throttle.power": "whether a GPU is slowed by its power limit",
    "throttle.brake": "whether the chassis is braking a GPU",
    "utilization": "a GPU's or a workload's GPU utilisation, percent",
    "reachable": "whether a GPU answers on the PCIe bus",
    "xid": "the number of an Xid on a GPU",
    "remap.pending": "whether a GPU has a memory row waiting to be remapped",
    "ecc.uncorrectable": "a GPU's volatile count of uncorrectable errors",
    "pcie.width": "a GPU's PCIe link width, lanes",
    "diagnostic": "a GPU's result in an active diagnostic: pass or fail",
    "plugin.healthy": "whether the device plugin offers a GPU",
    "inlet.temperature": "a node's inlet temperature, C",
    "port.rate": "an InfiniBand port's rate, Gb/s",
    "gpus.capacity": "the GPUs that Kubernetes knows on a node",
    "gpus.allocatable": "the GPUs that Kubernetes offers on a node",
    "gpus.requested": "the GPUs that pods hold on a node",
    "cordoned": "whether a node is closed to new pods",
    "taint": "the key of a taint on a node",
    "node": "a node that a workload has a pod on",
    "running": "whether a workload's pod is running",
    "blocked.by": "why the scheduler passed over nodes for a workload: gpus, taint, selector or cordon",
    "tolerates.pool": "whether a workload tolerates the taints of the nodes that it selects",
    "cpu.limit": "a workload's CPU limit per container, cores",
    "cpu.usage": "a workload's CPU use per container, cores",
    "cpu.throttled": "the share of CFS periods in which a workload was throttled, 0 to 1",
    "read.latency": "a volume's time per read, ms",
    "read.rate": "what a workload reads from shared storage per pod, MB/s",
    "step.slowdown": "a trainer's step time over its baseline; 1 is normal",
    "data.wait": "the share of a trainer's step spent waiting for input, 0 to 1",
    "consent": "what a team allows for a workload or a node, as its answer words it",
    "change": "the tag of an entry in the change log",
}

# The fields that describe the lab after submit, which a runbook's outcomes are written in.
STATE_FIELDS = {
    "speed": "a workload's rate of work over its healthy rate; 1 is normal",
    "cordoned": "whether a node is closed to new pods",
    "workloads": "how many workloads have pods on a node, DaemonSets aside",
    "gpus.allocatable": "the GPUs that Kubernetes offers on a node",
    "healthy": "whether a node or a GPU is free of hardware faults and changed settings",
    "read.latency": "a volume's time per read, ms",
}


@dataclass(frozen=True, slots=True)
class Fact:
    """One thing that a result showed.

    `at` is when it was true, if that was not the moment of the look (a log line, a point on a graph). An `implied`
    fact was not on screen: a query looked at it and filtered it out. It can exclude a cause but not show one.
    """

    subject: str
    field: str
    value: Value
    at: float | None = None
    implied: bool = False


def gpu_subject(node: str, index: int | str) -> str:
    return f"{node}/gpu{index}"


def within(subject: str, place: str) -> bool:
    """Whether `subject` is `place` or a part of it, as a GPU is of its node."""
    return subject == place or subject.startswith(place + "/")


def condense(facts: Iterable[Fact]) -> list[Fact]:
    """Drop repeats. Of a measurement seen many times keep the lowest, the highest and the latest."""
    groups: dict[tuple[str, str, bool, Value | None], list[Fact]] = {}
    for fact in facts:
        measured = not isinstance(fact.value, bool | str) and fact.field != "xid"
        groups.setdefault((fact.subject, fact.field, fact.implied, None if measured else fact.value), []).append(fact)
    kept: dict[Fact, None] = {}
    for (*_, exact), group in groups.items():
        newest_first = sorted(group, key=lambda fact: fact.at or float("inf"))[::-1]
        if exact is None:
            kept[min(newest_first, key=lambda fact: float(fact.value))] = None
            kept[max(newest_first, key=lambda fact: float(fact.value))] = None
        kept[newest_first[0]] = None
    return list(kept)
