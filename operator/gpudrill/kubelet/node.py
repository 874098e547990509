"""One node's kubelet: admits pods, gives them GPUs, steps them, and tells the model what runs."""

import itertools

from gpudrill.kube.cluster import Cluster
from gpudrill.kubelet import eviction, probes
from gpudrill.kubelet.pod import Emit, Pod
from gpudrill.schema import objects
from gpudrill.schema.objects import GPU, Object
from gpudrill.schema.report import ContainerSpec, NodeReport
from gpudrill.sim.process import Process
from gpudrill.sim.world import World

MAX_PODS = 110
PLUGIN_GRACE_SECONDS = 300  # how long capacity outlives a device plugin


class Node:
    def __init__(self, world: World, name: str, cluster: Cluster, emit: Emit, run_command: probes.RunCommand) -> None:
        self._world = world
        self.host = world.hosts[name]
        self.cluster = cluster
        self.emit = emit
        self.run_command = run_command
        self.images: set[str] = set()
        self.pods: dict[str, Pod] = {}
        self.gpu_capacity: int | None = None  # None until a device plugin first registers
        self.healthy_gpus: list[int] = []
        self.disk_pressure = False
        self._arrivals: dict[str, Object] = {}
        self._plugin_seen_at = 0.0
        self._boots = len(self.host.boots)
        self._addresses = itertools.cycle(range(2, 255))

    @property
    def alive(self) -> bool:
        """Whether this node's kubelet is running."""
        return self.host.serves("kubelet")

    def notice(self, pod: Object, gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        if known := self.pods.get(uid):
            known.stale |= known.object["spec"] != pod["spec"]
            known.object, known.gone = pod, gone
        elif gone:
            self._arrivals.pop(uid, None)
        else:
            self._arrivals[uid] = pod

    def step(self) -> None:
        now = self._world.now
        if not self.alive or not self.host.serves("containerd"):
            return
        self._read_plugin(now)
        if self._boots != len(self.host.boots):
            self._boots = len(self.host.boots)
            self._recover()
        self.disk_pressure = eviction.evict_for_disk(self.pods.values(), self.host.disk_used)
        for pod in self.pods.values():
            pod.step(now)
        while self._arrivals:
            self._admit(self._arrivals.pop(next(iter(self._arrivals))), now)
        self.pods = {uid: pod for uid, pod in self.pods.items() if not (pod.gone and pod.ended)}
        self._report()

    def start(self, spec: ContainerSpec) -> Process:
        self._report(spec)
        return self.host.processes[spec.id]

    def _report(self, *starting: ContainerSpec) -> None:
        running = [
            found.process.spec
            for pod in self.pods.values()
            for found in pod.containers
            if found.process and found.running
        ]
        self._world.report(NodeReport(self.host.name, (*running, *starting)))

    def _read_plugin(self, now: float) -> None:
        offer = next((process.devices for process in self.host.running if process.devices is not None), None)
        self.healthy_gpus = [gpu for gpu, healthy in (offer or {}).items() if healthy]
        if offer is not None:
            self.gpu_capacity, self._plugin_seen_at = len(offer), now
        elif self.gpu_capacity and now - self._plugin_seen_at > PLUGIN_GRACE_SECONDS:
            self.gpu_capacity = 0

    def _recover(self) -> None:
        """After a reboot the kubelet admits its pods again before any device plugin is back, so GPU pods fail."""
        reference = {"kind": "Node", "metadata": {"name": self.host.name, "uid": self.host.name}}
        self.emit(reference, "", "Warning", "Rebooted", f"Node {self.host.name} has been rebooted")
        for pod in self.pods.values():
            if objects.gpus_of(pod.object["spec"]):
                _reject(pod, f"no healthy devices present; cannot allocate unhealthy devices {GPU}")
            elif not pod.ended:
                pod.lose_sandbox()

    def _admit(self, definition: Object, now: float) -> None:
        plan = self.host.plan
        address = (
            plan.address if definition["spec"].get("hostNetwork") else f"10.244.{plan.number}.{next(self._addresses)}"
        )
        taken = {gpu for pod in self.pods.values() if not pod.ended for found in pod.containers for gpu in found.gpus}
        free = [gpu for gpu in self.healthy_gpus if gpu not in taken]
        pod = self.pods[definition["metadata"]["uid"]] = Pod(self, definition, address, now)
        wanted = objects.gpus_of(definition["spec"])
        if wanted and not self.healthy_gpus:
            _reject(pod, f"no healthy devices present; cannot allocate unhealthy devices {GPU}")
        elif wanted > len(free):
            _reject(
                pod, f"requested number of devices unavailable for {GPU}. Requested: {wanted}, Available: {len(free)}"
            )
        else:
            given = 0
            for container in pod.containers:
                count = int(objects.amount(pod.definition(container), "limits", GPU) or 0)
                container.gpus = tuple(free[given : given + count])
                given += count if container.role == "main" else 0  # an init container's GPUs are used again
        pod.step(now)


def _reject(pod: Pod, why: str) -> None:
    pod.fail("UnexpectedAdmissionError", f"Allocate failed due to {why}, which is unexpected")
