"""Whether a node takes a pod, and which GPUs it gets. A pod with `nodeName` set has not been past the scheduler."""

from collections.abc import Iterable, Sequence

from gpudrill.kube.containers import amount
from gpudrill.kubelet.pod import Pod
from gpudrill.schema import objects
from gpudrill.schema.objects import GPU, Object
from gpudrill.sim import host as hardware

MAX_PODS = 110
ALLOCATABLE = {"pods": MAX_PODS, "cpu": (hardware.CPUS - 2) * 1000, "memory": hardware.MEMORY_BYTES - 16 * 2**30}
NO_DEVICES = f"no healthy devices present; cannot allocate unhealthy devices {GPU}"


def requested(sections: Iterable[Object], resource: str) -> int:
    """The sum over containers' `resources`, with CPU in thousandths."""
    total = sum(amount(section, "requests", resource) for section in sections)
    return round(total * 1000 if resource == "cpu" else total)


def used(pods: Sequence[Pod], resource: str) -> int:
    if resource == "pods":
        return len(pods)
    return requested((found.resources for pod in pods for found in pod.containers if found.role != "init"), resource)


def admit(pod: Pod, others: Sequence[Pod], healthy_gpus: Sequence[int], labels: Object | None) -> None:
    """Give the pod its GPUs, or fail it. `others` are the pods that hold resources on the node."""
    taken = {gpu for other in others for found in other.containers for gpu in found.gpus}
    free = [gpu for gpu in healthy_gpus if gpu not in taken]
    for container in pod.containers:
        count = int(amount(container.resources, "limits", GPU))
        if count > len(free):
            short = f"requested number of devices unavailable for {GPU}. Requested: {count}, Available: {len(free)}"
            refuse_devices(pod, short if healthy_gpus else NO_DEVICES)
            return
        container.gpus = tuple(free[:count])
        if container.role != "init":  # an init container's GPUs are used again
            free = free[count:]
    for resource, capacity in ALLOCATABLE.items():
        wanted, in_use = used([pod], resource), used(others, resource)
        if wanted and wanted + in_use > capacity:
            amounts = f"requested: {wanted}, used: {in_use}, capacity: {capacity}"
            pod.reject(f"OutOf{resource}", f"Node didn't have enough resource: {resource}, {amounts}")
    if labels is not None and not objects.selects(pod.object["spec"], labels):
        pod.reject("NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector")


def refuse_devices(pod: Pod, why: str) -> None:
    pod.reject("UnexpectedAdmissionError", f"Allocate failed due to {why}, which is unexpected")
