"""The shape of the fleet: its nodes, racks and pools."""

import math
from dataclasses import dataclass

from gpudrill.schema.errors import UsageError
from gpudrill.schema.objects import Object

GPUS_PER_NODE = 8
DEFAULT_NODES = 6
MAX_NODES = 32
GENERAL_NODES = 2
SPARE_TRAINING_NODES = 2
VOLUMES = ("datasets", "checkpoints")
POOL_LABEL = "pool"
POOL_TAINT = {"key": "dedicated", "value": "training", "effect": "NoSchedule"}


@dataclass(frozen=True, slots=True)
class NodePlan:
    name: str
    number: int
    rack: str
    pool: str  # training nodes are tainted and kept for large jobs; general nodes take anything

    @property
    def address(self) -> str:
        return f"10.20.{self.number // 200}.{self.number % 200 + 11}"


def plan_fleet(size: int = DEFAULT_NODES) -> tuple[NodePlan, ...]:
    if not DEFAULT_NODES <= size <= MAX_NODES:
        raise UsageError(f"A fleet has {DEFAULT_NODES} to {MAX_NODES} nodes, not {size}. Choose another --nodes.")
    per_rack = min(math.ceil(size / 2), 8)
    return tuple(
        NodePlan(
            name=f"gpu-{number + 1:02}",
            number=number,
            rack=f"rack-{chr(ord('a') + number // per_rack)}",
            pool="training" if number < size - GENERAL_NODES else "general",
        )
        for number in range(size)
    )


def is_closed(node: Object) -> bool:
    """Whether someone has closed the node to new pods, by a cordon or by a taint of their own."""
    return bool(node["spec"].get("unschedulable")) or any(
        taint["effect"] != "PreferNoSchedule"
        and taint["key"] != POOL_TAINT["key"]
        and not taint["key"].startswith("node.kubernetes.io/")
        for taint in node["spec"].get("taints", [])
    )
