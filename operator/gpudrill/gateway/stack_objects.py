"""What Kubernetes objects say about starting containers, about the GPU Operator, and about reaching its exporter."""

import re
from collections.abc import Iterator

from gpudrill.gateway.api_request import ApiRequest
from gpudrill.kube.cluster import Cluster
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import Object
from gpudrill.telemetry import dcgm, policies

PLUGIN_LABEL = "nvidia.com/gpu.deploy.device-plugin"
_PROBE = re.compile(r"failed (liveness|startup) probe|(Liveness) probe failed")
_MISMATCH = "driver/library version mismatch"


def facts(cluster: Cluster, request: ApiRequest, reply: Object) -> Iterator[Fact]:
    for row in reply.get("rows") or []:
        item = row.get("object") or {}
        pod = next((cell for cell in row["cells"] if str(cell).startswith("pod/")), None)
        if request.resource == "events" and pod and "metadata" in item:
            yield from _of_message(f"{item['metadata']['namespace']}/{pod[4:]}", " ".join(map(str, row["cells"])))
        elif request.resource == "nodes" and (request.name or request.view) and not request.group:
            yield from _of_node(item)
    for item in reply.get("items") or [reply]:
        if request.resource == "events" and (about := item.get("involvedObject") or item.get("regarding")):
            message = item.get("message") or item.get("note") or ""
            yield from _of_message(f"{about.get('namespace')}/{about.get('name')}", message)
        elif "spec" not in item:
            continue
        elif request.resource == "nodes":
            yield from _of_node(item)
        elif request.resource == "networkpolicies":
            yield from _of_policy(cluster, item)
        elif request.resource == "pods" and not (request.selected_node and request.kubectl == "kubectl describe"):
            yield from _of_message(objects.key(item), str(item.get("status")))


def _of_message(pod: str, message: str) -> Iterator[Fact]:
    if found := _PROBE.search(message):
        yield Fact(pod, "killed.by", (found[1] or found[2]).lower())
    if _MISMATCH in message:
        yield Fact(pod, "driver.matches", False)


def _of_node(node: Object) -> Iterator[Fact]:
    if labels := node.get("metadata", {}).get("labels"):
        yield Fact(objects.name(node), "plugin.paused", labels.get(PLUGIN_LABEL) != "true")


def _of_policy(cluster: Cluster, policy: Object) -> Iterator[Fact]:
    for pod in cluster.pods:
        if objects.name(pod).startswith("nvidia-dcgm-exporter-") and policies.guarding([policy], pod):
            allowed = policies.admits_prometheus(cluster.network_policies, pod, dcgm.PORT)
            yield Fact(objects.key(pod), "scrape.allowed", allowed)


def has_liveness_probe(spec: Object | None) -> bool:
    return any("livenessProbe" in container for container in (spec or {}).get("containers", []))


def is_privileged(spec: Object) -> bool:
    return any((container.get("securityContext") or {}).get("privileged") for container in spec["containers"])
