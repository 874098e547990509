"""Where the long-running workloads happen to be when a drill begins.

The scheduler breaks ties at random, so the same seed would not give the same incident if it placed them. The
operator binds these first pods itself. Every pod after them is the real scheduler's to place.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpudrill.content.variables import chance
from gpudrill.kube.cluster import CORDON_TAINT
from gpudrill.schema import objects
from gpudrill.schema.objects import Object
from gpudrill.sim.fleet import GPUS_PER_NODE


def plan(pods: Iterable[tuple[Object, str]], nodes: Iterable[Object], seed: int) -> Iterator[tuple[Object, str]]:
    """A node for each pod that fits one. Pods come with how to place them: `spread` or `pack`."""
    order = sorted(nodes, key=objects.name)
    chance(seed, "placement").shuffle(order)
    used = Counter[str]()
    for pod, how in pods:
        spec, gpus = pod["spec"], objects.gpus_of(pod["spec"])
        fitting = [
            objects.name(node)
            for node in order
            if used[objects.name(node)] + gpus <= GPUS_PER_NODE
            and objects.selects(spec, node["metadata"]["labels"])
            and all(
                taint["key"] == CORDON_TAINT or objects.tolerates(spec, taint)
                for taint in node["spec"].get("taints", [])
            )
        ]
        if fitting:
            node = (min if how == "spread" else max)(fitting, key=used.__getitem__)
            used[node] += gpus
            yield pod, node
