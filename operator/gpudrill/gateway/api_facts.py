"""The facts in the API server's replies. What the learner filters on the workstation cannot be seen from here."""

from collections import Counter
from collections.abc import Iterator

from gpudrill.gateway import (
    learning_facts,
    rack_facts,
    scheduling_facts,
    sharing_facts,
    stack_objects,
    tables,
    worker_facts,
)
from gpudrill.gateway.api_request import ApiRequest
from gpudrill.kube.cluster import Cluster
from gpudrill.kube.directory import Directory
from gpudrill.programs.log_facts import log_facts
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import GPU, Object

_POD_STATUS, _POD_NODE, _NODE_STATUS = 2, 6, 1  # columns of the server's tables


class ApiFacts:
    def __init__(self, cluster: Cluster, directory: Directory) -> None:
        self._cluster = cluster
        self._directory = directory

    def of_log(self, request: ApiRequest, text: str) -> Iterator[Fact]:
        if pod := self._directory.pods.get(request.key):
            image = pod.images.get(request.query.get("container", ""), next(iter(pod.images.values())))
            yield from log_facts(image, request.key, text, self._directory.gpus_by_uuid)

    def of_reply(self, request: ApiRequest, reply: Object) -> Iterator[Fact]:
        facts = self._of_whole_reply(request, reply)
        return tables.printed(facts, request.view) if reply.get("kind") == "Table" else facts

    def _of_whole_reply(self, request: ApiRequest, reply: Object) -> Iterator[Fact]:
        yield from scheduling_facts.of_reply(request, reply)
        yield from rack_facts.of_reply(self._cluster, request, reply)
        yield from stack_objects.facts(self._cluster, request, reply)
        yield from learning_facts.of_reply(self._cluster, self._directory, request, reply)
        if reply.get("kind") == "Table":
            for row in reply.get("rows") or []:
                yield from _of_row(request, row)
                yield from worker_facts.of_row(request, row)
                yield from sharing_facts.of_object(request, row.get("object") or {})
        elif reply.get("kind") != "Status":
            for item in reply["items"] or [] if "items" in reply else [reply]:
                yield from self._of_object(request, item)
                yield from worker_facts.of_object(self._cluster, request, item)
                yield from sharing_facts.of_object(request, item)
        if request.resource == "pods" and not request.group and not request.namespace and not request.streams:
            yield from self._occupancy(request)

    def _occupancy(self, request: ApiRequest) -> Iterator[Fact]:
        """A list of one node's pods shows how full it is. A list of all pods lets an empty node be inferred."""
        if request.query.get("labelSelector"):
            return
        held = Counter[str]()
        for pod in self._cluster.pods:
            held[pod["spec"].get("nodeName", "")] += 0 if objects.is_finished(pod) else objects.gpus_of(pod["spec"])
        for node in map(objects.name, self._cluster.nodes):
            if request.selected_node in (None, node):
                yield Fact(node, "gpus.requested", float(held[node]), implied=request.selected_node is None)

    def _of_object(self, request: ApiRequest, item: Object) -> Iterator[Fact]:
        if request.group == "metrics.k8s.io":
            for container in item.get("containers", []):
                yield Fact(objects.key(item), "cpu.usage", round(objects.quantity(container["usage"]["cpu"]), 2))
        elif request.resource == "nodes" and "spec" in item:
            yield from _of_node(self._cluster, item)
        elif request.resource in ("pods", "jobs", "deployments") and (spec := objects.pod_spec(item)):
            subject = objects.key(item)
            for container in spec["containers"]:
                if limit := objects.amount(container, "limits", "cpu"):
                    yield Fact(subject, "cpu.limit", limit)
            if spec.get("nodeName") and not objects.is_finished(item):
                yield Fact(subject, "node", spec["nodeName"])
            if request.selected_node and request.kubectl == "kubectl describe":
                return  # `describe node` shows only the resources of the node's pods
            yield from self._tolerance(subject, spec)
            if request.resource == "pods":
                yield Fact(subject, "running", objects.condition(item, "Ready").get("status") == "True")

    def _tolerance(self, subject: str, spec: Object) -> Iterator[Fact]:
        selected = [
            node
            for node in self._cluster.nodes
            if spec.get("nodeSelector") and objects.selects(spec, node["metadata"].get("labels", {}))
        ]
        if any(node["spec"].get("taints") for node in selected):
            yield Fact(subject, "tolerates.pool", objects.tolerates(spec, self._cluster.pool_taint))


def _of_row(request: ApiRequest, row: Object) -> Iterator[Fact]:
    cells, item = row["cells"], row.get("object") or {}
    if request.group == "metrics.k8s.io" or "metadata" not in item:
        return
    if request.resource == "pods" and len(cells) > _POD_NODE:
        yield Fact(objects.key(item), "running", cells[_POD_STATUS] == "Running")
        if cells[_POD_STATUS] == "Running":
            yield Fact(objects.key(item), "node", cells[_POD_NODE])
    elif request.resource == "nodes":
        yield Fact(objects.name(item), "cordoned", "SchedulingDisabled" in cells[_NODE_STATUS])


def _of_node(cluster: Cluster, node: Object) -> Iterator[Fact]:
    name = objects.name(node)
    yield Fact(name, "cordoned", cluster.is_closed(node))
    for section in ("capacity", "allocatable"):
        if (count := node.get("status", {}).get(section, {}).get(GPU)) is not None:
            yield Fact(name, f"gpus.{section}", objects.quantity(count))
    for taint in node["spec"].get("taints", []):
        yield Fact(name, "taint", taint["key"])
