"""The kinds of thing that a fact can be about. A stored fact keeps only the name."""

from gpudrill.schema import objects
from gpudrill.schema.facts import gpu_subject
from gpudrill.schema.objects import Object


class Subject(str):
    __slots__ = ()


class Node(Subject):
    """`gpu-03`"""


class Gpu(Subject):
    """`gpu-03/gpu5`"""

    @classmethod
    def on(cls, node: str, index: int | str) -> "Gpu":
        return cls(gpu_subject(node, index))


class Port(Subject):
    """`gpu-03/mlx5_2`"""

    @classmethod
    def on(cls, node: str, device: str) -> "Port":
        return cls(f"{node}/{device}")


class Rack(Subject):
    """`rack-a`"""


class Volume(Subject):
    """`datasets`"""


class Alert(Subject):
    """An alert's name in lower case: `trainingslow`."""


class Resource(Subject):
    """A quota, a volume claim or a disruption budget: `research/gpus`."""


class Workload(Subject):
    """`research/llm-pretrain`, or one of its pods, which the journal files under the workload."""

    @classmethod
    def of(cls, item: Object) -> "Workload":
        return cls(objects.key(item))
