"""Sets a drill up: deploys its workloads, plays its steps through the past, and waits for the page."""

import asyncio
import time
from collections.abc import Mapping

from gpudrill.content import manifests, plain, workloads
from gpudrill.controller import placement, steps
from gpudrill.controller.incident import Incident
from gpudrill.controller.simulated import SimulatedStage
from gpudrill.controller.steps import manifest_of as manifest_of
from gpudrill.kube.client import ApiError, path_of
from gpudrill.kube.cluster import wait_for
from gpudrill.kube.mirror import Mirror
from gpudrill.schema import objects
from gpudrill.schema.errors import LabError
from gpudrill.schema.objects import Object
from gpudrill.schema.record import Moment, Page
from gpudrill.sim import parameters

OPERANDS_START_SECONDS = 20
WORKLOADS_START_SECONDS = 20  # the earliest steps wait for this, so that roles can be cast
PAGE_SECONDS = 20


def operands() -> list[Object]:
    return [item for item in manifests.read_folder("gpu-operator") if item["kind"] == "DaemonSet"]


async def deploy_workloads(stage: SimulatedStage, incident: Incident, library: Mapping[str, Object]) -> None:
    cluster = stage.cluster
    residents = [(manifest_of(incident, entry, library), entry) for entry in incident.scenario.workloads]
    await _set_cordon(stage, True)
    await steps.create(incident, incident.scenario.objects)
    await cluster.deploy([*operands(), *(manifest for manifest, _ in residents)])
    await stage.settle()
    await stage.run_until(stage.world.now + OPERANDS_START_SECONDS)
    if not await wait_for(
        lambda: all(any(found.devices for found in host.running) for host in stage.world.hosts.values()), 30
    ):
        raise LabError("The device plugins did not start.")
    pods = [(pod, entry.placement) for manifest, entry in residents for pod in cluster.pods_of(objects.key(manifest))]
    for pod, node in placement.plan(pods, _fleet(stage), incident.seed):
        await _bind(stage, pod, node)  # one at a time, since a kubelet hands out GPUs in the order that pods arrive
    await _set_cordon(stage, False)
    # While the nodes were closed the scheduler turned these pods down, which is no part of their story.
    for namespace in {manifest["metadata"]["namespace"] for manifest, _ in residents}:
        await cluster.kube.delete(path_of("Event", namespace=namespace), fieldSelector="reason=FailedScheduling")
    await stage.settle()
    for manifest, _ in residents:
        incident.expect(manifest)


async def play_steps(incident: Incident, library: Mapping[str, Object], wait: float = WORKLOADS_START_SECONDS) -> None:
    stage, hardware = incident.stage, incident.stage.hardware
    ordered = sorted(incident.scenario.steps, key=lambda step: incident.time_of(step.ago))
    started = hardware.now + wait
    for step, following in zip(ordered, [*ordered[1:], None], strict=False):
        await stage.run_until(max(incident.time_of(step.ago), started))
        await wait_for(stage.cluster.claims_are_bound, 10)
        if not (incident.onset or step.harmless):
            incident.onset, incident.done_at_onset = hardware.now, dict(hardware.work_done)
        incident.timeline.append(Moment(at=hardware.now, text=str(incident.fill(step.note))))
        await steps.play(incident, step, library)
        if following is None or following.ago != step.ago or not (step.run and following.run):
            await stage.settle()
    await stage.go_live()
    for role in incident.scenario.roles:
        incident.cast(role)


async def wait_for_page(incident: Incident, seconds: float = PAGE_SECONDS) -> Page:
    alert, subject = incident.scenario.page, incident.fill(incident.scenario.paged_for)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for firing in await incident.stage.firing_alerts():
            labels = firing["labels"]
            named = (labels.get("node"), f"{labels.get('namespace')}/{labels.get('workload')}")
            if labels["alertname"] == alert and subject in named:
                return Page(alert=alert, summary=firing["annotations"].get("summary", ""))
        await asyncio.sleep(seconds / 400)
    raise LabError(
        f"The alert {alert} did not fire for {subject}. The fault may be too mild, or too recent for the rule."
    )


async def take_back(stage: SimulatedStage, incident: Incident) -> None:
    """Remove the drill's workloads, whatever they are called by now, and undo its causes and its changes."""
    cluster = stage.cluster

    def ours(mirror: Mirror) -> list[Object]:
        return [item for item in mirror if item["metadata"]["namespace"] in workloads.lab_namespaces()]

    parameters.clear_all(stage.world)
    for mirror in (cluster.jobs, cluster.deployments, cluster.daemon_sets, cluster.pods):
        await asyncio.gather(*(cluster.kube.delete(path_of(mirror.kind, objects.key(item))) for item in ours(mirror)))
    await asyncio.gather(*(cluster.kube.delete(path_of(kind, name)) for name, kind in incident.made.items()))
    for path, change in reversed(incident.reversals):
        try:
            await cluster.kube.patch(path, change)
        except ApiError as error:
            if error.status not in (404, 422):  # it has been deleted, or replaced with something else
                raise
    await _set_cordon(stage, False)
    await wait_for(lambda: not ours(cluster.pods), 60)
    await cluster.deploy([item for item in workloads.platform() if item["kind"] in plain.API_VERSIONS])


async def _bind(stage: SimulatedStage, pod: Object, node: str) -> None:
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": objects.name(pod)},
        "target": {"kind": "Node", "name": node},
    }
    await stage.cluster.kube.request("POST", path_of("Pod", objects.key(pod)) + "/binding", binding)
    await wait_for(lambda: (stage.cluster.pods.get(objects.key(pod)) or pod)["spec"].get("nodeName"), 10)


async def _set_cordon(stage: SimulatedStage, closed: bool) -> None:
    cluster = stage.cluster
    change = {"spec": {"unschedulable": closed or None}}
    await asyncio.gather(*(cluster.kube.patch(path_of("Node", name), change) for name in stage.world.hosts))
    await wait_for(lambda: all(node["spec"].get("unschedulable", False) == closed for node in _fleet(stage)), 10)


def _fleet(stage: SimulatedStage) -> list[Object]:
    """The cluster may have other nodes, such as its control plane's."""
    return [node for node in stage.cluster.nodes if objects.name(node) in stage.world.hosts]
