"""Evicts pods that use more local disk than they, or the node, may."""

from collections.abc import Iterable

from gpudrill.kubelet.pod import Pod
from gpudrill.schema import objects
from gpudrill.sim.host import DISK_BYTES

STORAGE = "ephemeral-storage"
NODE_THRESHOLD = DISK_BYTES // 10  # nodefs.available<10%


def disk_use(pod: Pod) -> float:
    return sum(container.process.disk_bytes for container in pod.containers if container.process and container.running)


def evict_for_disk(pods: Iterable[Pod], used_by_node: float) -> bool:
    """Evict what must go, and say whether the node is under disk pressure."""
    live = [pod for pod in pods if not pod.ended]
    for pod in live:
        if message := _over_limit(pod):
            pod.fail("Evicted", message)
    available = DISK_BYTES - used_by_node - sum(map(disk_use, live))
    if available >= NODE_THRESHOLD:
        return False
    if live:
        max(live, key=disk_use).fail(
            "Evicted",
            f"The node was low on resource: {STORAGE}. Threshold quantity: {NODE_THRESHOLD}, "
            f"available: {max(int(available), 0) // 1024}Ki. ",
        )
    return True


def _over_limit(pod: Pod) -> str | None:
    used = disk_use(pod)
    if used < 1e5 * len(pod.containers):
        return None
    spec = pod.object["spec"]
    for volume in spec.get("volumes", []):
        empty = volume.get("emptyDir") or {}
        if "sizeLimit" in empty and empty.get("medium") != "Memory" and used > objects.quantity(empty["sizeLimit"]):
            return f'Usage of EmptyDir volume "{volume["name"]}" exceeds the limit "{empty["sizeLimit"]}". '
    limits = [
        text for entry in spec["containers"] if (text := entry.get("resources", {}).get("limits", {}).get(STORAGE))
    ]
    total = sum(map(objects.quantity, limits))
    if limits and used > total:
        return (
            "Pod ephemeral local storage usage exceeds the total limit of containers "
            f"{limits[0] if len(limits) == 1 else int(total)}. "
        )
    return None
