"""Probes in a world that is run ahead, where there is no kubelet to find a pod ready, or too slow to start."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpudrill.kube.cluster import Cluster
from gpudrill.schema import objects
from gpudrill.schema.objects import Object
from gpudrill.sim.process import Process
from gpudrill.sim.world import World


def run_until(cluster: Cluster, future: World, until: float) -> None:
    """Advance, and end each container that is not listening by the time that its probe gives up."""
    future.routines["readiness"] = _Readiness(list(_unready(cluster, future)))
    for deadline, process, port in sorted(_starting(cluster, future), key=lambda found: found[0]):
        if deadline < until:
            future.advance(deadline)
            if process.program.answers(port, None) is None:
                process.end(137)
    future.advance(until)


@dataclass
class _Readiness:
    """Follows the pods that are not Ready yet."""

    pods: list[tuple[Object, dict[str, Process]]]  # each with its processes, by container

    def tick(self, world: World) -> None:
        for pod, processes in self.pods:
            gates = (objects.condition(pod, gate["conditionType"]) for gate in pod["spec"].get("readinessGates", []))
            ready = (
                "deletionTimestamp" not in pod["metadata"]
                and all(gate.get("status") == "True" for gate in gates)
                and all(_passes(pod, found, processes.get(found["name"])) for found in pod["spec"]["containers"])
            )
            for process in processes.values():
                process.ready = ready and process.host.serves("kubelet")


def _unready(cluster: Cluster, world: World) -> Iterator[tuple[Object, dict[str, Process]]]:
    found: dict[str, dict[str, Process]] = {}
    for process in world.running():
        if not process.ready:
            found.setdefault(f"{process.spec.namespace}/{process.spec.pod}", {})[process.spec.name] = process
    return ((pod, processes) for key, processes in found.items() if (pod := cluster.pods.get(key)))


def _passes(pod: Object, container: Object, process: Process | None) -> bool:
    """A probe that runs a command cannot be run ahead, so its last result stands."""
    if process is None or process.exit:
        return False
    statuses = pod.get("status", {}).get("containerStatuses", [])
    if any(status["name"] == container["name"] and status["ready"] for status in statuses):
        return True
    for probe in filter(None, map(container.get, ("startupProbe", "readinessProbe"))):
        port, path = _port(container, probe), probe.get("httpGet", {}).get("path")
        status = port and process.program.answers(port, path and "/" + path.removeprefix("/").partition("?")[0])
        if not status or status >= 400 or process.age < probe.get("initialDelaySeconds", 0):
            return False
    return True


def _starting(cluster: Cluster, world: World) -> Iterator[tuple[float, Process, int]]:
    for process in world.running():
        pod = cluster.pods.get(f"{process.spec.namespace}/{process.spec.pod}")
        for container in pod["spec"]["containers"] if pod else ():
            probe = container.get("startupProbe") or container.get("livenessProbe") or {}
            port = _port(container, probe) if container["name"] == process.spec.name else None
            if port is not None and process.program.answers(port, None) is None:
                retries = probe.get("periodSeconds", 10) * (probe.get("failureThreshold", 3) - 1)
                yield process.started_at + probe.get("initialDelaySeconds", 0) + retries, process, port


def _port(container: Object, probe: Object) -> int | None:
    port = (probe.get("httpGet") or probe.get("tcpSocket") or {}).get("port")
    found = next(
        (entry["containerPort"] for entry in container.get("ports", []) if entry.get("name", "") == port), port
    )
    return found if isinstance(found, int) else None
