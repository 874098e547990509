"""What the API server's replies say of how a workload's workers ended, and of the room that they have."""

import contextlib
import re
from collections.abc import Iterator

from gpudrill.gateway.api_request import ApiRequest
from gpudrill.kube.cluster import Cluster
from gpudrill.kube.containers import container_spec
from gpudrill.kube.references import Missing
from gpudrill.programs import images
from gpudrill.programs.options import BadArguments
from gpudrill.programs.trainer import Trainer
from gpudrill.programs.volumes import storage_path
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import Object
from gpudrill.sim.process import shm_limit

_DISK_EVICTION = re.compile(r"ephemeral[ -](local )?storage|Usage of EmptyDir")
_REBOOTED = re.compile(r"Node (\S+) has been rebooted")


def of_row(request: ApiRequest, row: Object) -> Iterator[Fact]:
    cells, metadata = [str(cell) for cell in row["cells"]], (row.get("object") or {}).get("metadata", {})
    if request.resource == "events":
        pod = next((cell[4:] for cell in cells if cell.startswith("pod/")), "")
        yield from _of_message(f"{metadata.get('namespace')}/{pod}", " ".join(cells))
    elif request.resource == "pods" and not request.group and metadata and "OOMKilled" in cells:
        yield from _of_reason(objects.key(row["object"]), "OOMKilled")


def of_object(cluster: Cluster, request: ApiRequest, item: Object) -> Iterator[Fact]:
    if request.resource == "events":
        about = item.get("involvedObject") or item.get("regarding") or {}
        yield from _of_message(
            f"{about.get('namespace')}/{about.get('name')}", item.get("message") or item.get("note") or ""
        )
    elif request.selected_node and request.kubectl == "kubectl describe":
        return  # `describe node` shows only the resources of the node's pods
    elif request.resource in ("pods", "jobs", "deployments") and "spec" in item and (spec := objects.pod_spec(item)):
        yield from _of_status(objects.key(item), item.get("status", {}))
        yield from _of_spec(cluster, item, spec)


def risks(spec: Object) -> dict[str, bool]:
    """Ways to give a pod room that put its neighbours at risk."""
    unlimited = not any(objects.amount(holder, "limits", "memory") for holder in (spec, *spec["containers"]))
    return {"memory.unlimited": unlimited, "host.ipc": bool(spec.get("hostIPC"))}


def _of_message(pod: str, message: str) -> Iterator[Fact]:
    if _DISK_EVICTION.search(message) and "nodes are available" not in message:
        yield Fact(pod, "died.of", "disk-space")
    if rebooted := _REBOOTED.search(message):
        yield Fact(rebooted[1], "rebooted", True)


def _of_reason(pod: str, reason: str) -> Iterator[Fact]:
    yield Fact(pod, "oom.killed", reason == "OOMKilled")
    if reason == "OOMKilled":
        yield Fact(pod, "died.of", "host-memory")


def _of_status(pod: str, status: Object) -> Iterator[Fact]:
    yield from _of_message(pod, status.get("message") or "")
    for container in status.get("containerStatuses", []):
        for state in ("state", "lastState"):
            if ended := container.get(state, {}).get("terminated"):
                yield from _of_reason(pod, ended.get("reason", ""))


def _of_spec(cluster: Cluster, item: Object, template: Object) -> Iterator[Fact]:
    subject = objects.key(item)
    for container in template["containers"] if not objects.is_daemon(item) else ():
        with contextlib.suppress(Missing, BadArguments):
            spec = container_spec(cluster, {"metadata": item["metadata"], "spec": template}, container)
            sees_all = spec.env.get("NVIDIA_VISIBLE_DEVICES") == "all"
            yield Fact(subject, "gpus.unrequested", sees_all and not objects.gpus_of(template))
            if images.repository(spec.image) == "ml/trainer":
                options = Trainer.parser().read(spec.args)
                yield Fact(subject, "shm.size", shm_limit(spec) / 2**20)
                yield Fact(subject, "loader.workers", float(options.workers))
                yield Fact(subject, "checkpoint.durable", storage_path(spec, options.checkpoint_dir) is not None)
