"""What the lab will be like half an hour from now, if nobody touches it. Outcomes are judged on this."""

from collections import Counter

from gpudrill.controller import durability, monitoring, probing
from gpudrill.controller.incident import Incident
from gpudrill.kube.cluster import Cluster
from gpudrill.programs.learning.contrastive import off_reference
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact, gpu_subject
from gpudrill.sim import observe, parameters
from gpudrill.sim.causes.gpus import overheated
from gpudrill.sim.fleet import is_closed
from gpudrill.sim.host import Host
from gpudrill.sim.world import World

AHEAD_SECONDS = 30 * 60
MEASURED_SECONDS = 10 * 60


def state(incident: Incident, world: World) -> list[Fact]:
    """Runs a copy of the model ahead with placement frozen, so a fix that only bought time does not hold."""
    future = world.ahead(0)
    probing.run_until(incident.stage.cluster, future, future.now + AHEAD_SECONDS - MEASURED_SECONDS)
    before = future.work_done.copy()
    future.advance(future.now + MEASURED_SECONDS)
    facts = [
        Fact(
            subject, "speed", round((future.work_done[work.key] - before[work.key]) / MEASURED_SECONDS / work.units, 3)
        )
        for subject, work in incident.work.items()
    ]
    facts += [Fact(name, "read.latency", round(volume.latency * 1000, 1)) for name, volume in future.volumes.items()]
    astray = off_reference(future)
    facts += [Fact(subject, "off.reference", work.key in astray) for subject, work in incident.work.items()]
    facts += [Fact(rack, "overheated", overheated(future, rack)) for rack in sorted(future.racks)]
    live = [
        (incident.stage.directory.subject(objects.key(pod)), pod["spec"].get("nodeName"))
        for pod in incident.stage.cluster.pods
        if not objects.is_finished(pod)
    ]
    pods = Counter(subject for subject, _ in live)
    workloads = Counter(node for subject, node in set(live) if subject in incident.work)
    facts += [Fact(subject, "pods", float(pods[subject])) for subject in incident.work]
    facts += durability.facts(incident, world)
    for host in future.hosts.values():
        facts += _node(incident.stage.cluster, future, host, workloads[host.name])
    lost = [fact for fact in facts if not fact.value and (fact.subject, fact.field) in incident.safeguards]
    return facts + [Fact(fact.subject, "safeguard.lost", fact.field) for fact in lost]


def _node(cluster: Cluster, future: World, host: Host, workloads: int) -> list[Fact]:
    node = cluster.nodes.get(host.name)
    offered = next((process.devices for process in host.running if process.devices is not None), {})
    sound = [parameters.is_healthy(future, host, gpu) for gpu in host.gpus]
    return [
        Fact(host.name, "cordoned", node is None or is_closed(node)),
        Fact(host.name, "workloads", float(workloads)),
        Fact(host.name, "gpus.allocatable", float(sum(offered.values()) if host.serves("kubelet") else 0)),
        Fact(host.name, "healthy", all(sound)),
        Fact(host.name, "faulty", parameters.is_faulty(future, host)),
        *monitoring.state(cluster, observe.snapshot(future, host.name)),
        *(Fact(gpu_subject(host.name, index), "healthy", healthy) for index, healthy in enumerate(sound)),
    ]
