"""The facts in the logs of the real workloads, and in their specs."""

import re
from collections.abc import Iterator

from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.gateway.api_request import ApiRequest
from gpudrill.lab.cluster.hardware import VOLUME
from gpudrill.lab.cluster.held import HeldCluster, RealDirectory, command_of
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import Object
from gpudrill.trainer import facts

_CUDA_ERROR = re.compile(r"Error: CUDA error: (.+)")


class RealFacts(ApiFacts):
    def __init__(self, cluster: HeldCluster, directory: RealDirectory, image: str) -> None:
        super().__init__(cluster, directory)
        self._image = image

    def of_log(self, request: ApiRequest, text: str) -> Iterator[Fact]:
        """Only a container that runs one of our programs can speak for it."""
        if not (pod := self._cluster.pods.get(request.key)):
            return
        containers = pod["spec"]["containers"]
        container = next(found for found in containers if request.query.get("container") in (None, found["name"]))
        workload = objects.workload_of(pod)
        match command_of(container, self._image):
            case "train":
                yield from _of_trainer(workload, text)
            case "load":
                yield from _of_loader(workload, text)
            case "export":
                yield from (Fact(workload, "read.rate", line.rate, line.at) for line in facts.exported(text))
            case "serve":
                yield from self._of_server(text)

    def _of_server(self, text: str) -> Iterator[Fact]:
        named = {name.partition("/")[2]: name for name in self._directory.workloads()}
        for line in facts.served(text):
            if line.client in named:
                yield Fact(named[line.client], "read.rate", line.rate, line.at)
                yield Fact(named[line.client], "read.latency", line.latency, line.at)

    def _of_object(self, request: ApiRequest, item: Object) -> Iterator[Fact]:
        yield from super()._of_object(request, item)
        if request.resource in ("pods", "jobs") and not request.selected_node and (spec := objects.pod_spec(item)):
            words = " ".join(word for container in spec["containers"] for word in container.get("args", ()))
            for count in re.findall(r"--workers[= ](\d{1,4})", words):
                yield Fact(objects.key(item), "loader.workers", float(count))


def _of_trainer(workload: str, text: str) -> Iterator[Fact]:
    for step in (step for step in facts.steps(text) if step.baseline and step.step_time):
        yield Fact(workload, "step.slowdown", round(step.step_time / step.baseline, 3), step.at)
        yield Fact(workload, "data.wait", round(step.data_wait / step.step_time, 3), step.at)
    yield from (Fact(workload, "cuda.fault", error.strip()) for error in set(_CUDA_ERROR.findall(text)))
    for failure in (failure for failure in facts.out_of_memory(text) if failure.total):
        yield Fact(workload, "died.of", "gpu-memory")
        yield Fact(workload, "memory.asked", round(failure.wanted / failure.total, 3))


def _of_loader(workload: str, text: str) -> Iterator[Fact]:
    if workers := facts.workers(text):
        yield Fact(workload, "loader.workers", float(workers))
    for line in facts.loading(text):
        if line.latency is not None:
            yield from (Fact(subject, "read.latency", line.latency, line.at) for subject in (VOLUME, workload))
