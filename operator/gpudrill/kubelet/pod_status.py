"""A pod's status, in the shape that a real kubelet writes it."""

import hashlib

from gpudrill.kubelet.container import Container
from gpudrill.kubelet.pod import Pod
from gpudrill.schema import objects
from gpudrill.schema.objects import Object, timestamp
from gpudrill.sim.process import Process

_NEVER_RAN = {
    "exitCode": 137,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}


def fingerprint(pod: Pod) -> object:
    """Changes whenever the status would. It is cheap enough to take on every tick."""
    containers = [
        (found.process and found.process.spec.id, found.running, found.ready, found.started, found.waiting)
        for found in pod.containers
    ]
    return pod.ended, pod.sandbox, pod.object["metadata"].get("generation"), containers


def is_ready(pod: Pod) -> bool:
    return not pod.ended and all(container.ready for container in pod.containers if container.role != "init")


def status(pod: Pod, host_ip: str, now: float) -> Object:
    found: Object = {"phase": pod.phase, "startTime": timestamp(pod.admitted_at)}
    if pod.failure and pod.ended:
        reason, message = pod.failure
        rejected = reason == "UnexpectedAdmissionError"
        found |= {"reason": reason, "message": f"Pod was rejected: {message}" if rejected else message}
        if rejected and not any(container.process for container in pod.containers):
            return found
    found |= {"hostIP": host_ip, "hostIPs": [{"ip": host_ip}], "conditions": _conditions(pod, now)}
    if generation := pod.object["metadata"].get("generation"):
        found["observedGeneration"] = generation
    if pod.sandbox or any(container.process for container in pod.containers):
        found |= {"podIP": pod.ip, "podIPs": [{"ip": pod.ip}]}
    found["containerStatuses"] = [
        _container(pod, container) for container in pod.containers if container.role == "main"
    ]
    if inits := [_container(pod, container) for container in pod.containers if container.role != "main"]:
        found["initContainerStatuses"] = inits
    return found


def _conditions(pod: Pod, now: float) -> list[Object]:
    unready = " ".join(found.name for found in pod.containers if found.role != "init" and not found.ready)
    incomplete = " ".join(found.name for found in pod.containers if found.role != "main" and not found.ready)
    why_not_ready = ("ContainersNotReady", f"containers with unready status: [{unready}]")
    if pod.ended:
        why_not_ready = ("PodCompleted" if pod.phase == "Succeeded" else "PodFailed", "")
    initialized = pod.initialized or any(found.process for found in pod.containers if found.role == "main")
    conditions = []
    for kind, holds, (reason, message) in (
        ("PodReadyToStartContainers", pod.sandbox, ("", "")),
        (
            "Initialized",
            initialized,
            ("ContainersNotInitialized", f"containers with incomplete status: [{incomplete}]"),
        ),
        ("Ready", is_ready(pod), why_not_ready),
        ("ContainersReady", is_ready(pod), why_not_ready),
        ("PodScheduled", True, ("", "")),
    ):
        before = objects.condition(pod.object, kind)
        conditions.append(
            {
                "type": kind,
                "status": str(holds),
                "lastTransitionTime": before["lastTransitionTime"]
                if before.get("status") == str(holds)
                else timestamp(now),
                "reason": None if holds else reason or None,
                "message": None if holds else message or None,
            }
        )
    return conditions


def _container(pod: Pod, container: Container) -> Object:
    definition, process, last = pod.definition(container), container.process, container.previous
    if process and container.running:
        state: Object = {"running": {"startedAt": timestamp(process.started_at)}}
    elif container.waiting and not pod.ended:
        state, last = {"waiting": dict(zip(("reason", "message"), container.waiting, strict=True))}, process
    elif process:
        state = _terminated(process)
    elif pod.ended and pod.initialized:
        state = {"terminated": _NEVER_RAN}
    else:
        has_inits = any(other.role != "main" for other in pod.containers)
        state = {"waiting": {"reason": "PodInitializing" if has_inits else "ContainerCreating"}}
    image = process.spec.image if process else definition["image"]
    found = {
        "name": container.name,
        "image": image,
        "imageID": f"{image.rsplit(':', 1)[0]}@sha256:{hashlib.sha256(image.encode()).hexdigest()}" if process else "",
        "ready": container.ready,
        "started": container.started,
        "restartCount": container.restarts,
        "state": state,
        "lastState": _terminated(last) if last else {},
    }
    if process:
        resources = definition.get("resources", {})
        found |= {"containerID": f"containerd://{process.spec.id}", "resources": resources}
        found["allocatedResources"] = resources.get("requests", {})
    return found


def _terminated(process: Process) -> Object:
    assert process.exit is not None
    found = {
        "exitCode": process.exit.code,
        "reason": process.exit.reason,
        "startedAt": timestamp(process.started_at),
        "finishedAt": timestamp(process.exit.at),
        "containerID": f"containerd://{process.spec.id}",
    }
    return {"terminated": found | ({"message": process.exit.message} if process.exit.message else {})}
