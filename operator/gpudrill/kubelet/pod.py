"""One pod's life on a node, as a state machine that is stepped with the model's clock. It does no I/O."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

from gpudrill.kube.cluster import Cluster
from gpudrill.kube.containers import Missing, container_spec, mount_of
from gpudrill.kubelet import probes, pulling
from gpudrill.kubelet.container import Container, Role, duration
from gpudrill.schema.objects import Object
from gpudrill.schema.report import ContainerSpec
from gpudrill.sim.process import Process

SANDBOX_SECONDS = 0.4
RETRY_SECONDS = 2.0
SHORTEST_GRACE = 2
STUCK_RESTARTS = 3

Emit = Callable[[Object, str, str, str, str], None]  # the object, a field path, and the type, reason and message


class Runtime(Protocol):
    """What a pod needs from its node."""

    cluster: Cluster
    images: set[str]
    emit: Emit
    run_command: probes.RunCommand

    def start(self, spec: ContainerSpec) -> Process: ...


class Pod:
    def __init__(self, runtime: Runtime, pod: Object, ip: str, now: float) -> None:
        self._runtime = runtime
        self.object = pod
        self.ip = ip
        self.admitted_at = now
        self.sandbox = False
        self.failure: tuple[str, str] | None = None  # the reason and message of a pod that the kubelet ended
        self.gone = False  # deleted from the API without waiting for us
        self.ended = False
        self.stale = False  # its spec, or something that it refers to, has changed
        self._mount_retry_at = now + SANDBOX_SECONDS
        self._mount_problem = ""
        self.containers = [
            *(
                self._container(entry, "sidecar" if entry.get("restartPolicy") == "Always" else "init")
                for entry in pod["spec"].get("initContainers", [])
            ),
            *(self._container(entry, "main") for entry in pod["spec"]["containers"]),
        ]

    def _container(self, definition: Object, role: Role) -> Container:
        path = f"spec.{'containers' if role == 'main' else 'initContainers'}{{{definition['name']}}}"
        return Container(definition["name"], role, partial(self._runtime.emit, self.object, path))

    def definition(self, container: Container) -> Object:
        section: list[Object] = self.object["spec"]["containers" if container.role == "main" else "initContainers"]
        return next(entry for entry in section if entry["name"] == container.name)

    @property
    def deleting(self) -> bool:
        return self.gone or "deletionTimestamp" in self.object["metadata"]

    @property
    def initialized(self) -> bool:
        return all(
            found.succeeded if found.role == "init" else found.process
            for found in self.containers
            if found.role != "main"
        )

    @property
    def phase(self) -> str:
        main = [container for container in self.containers if container.role == "main"]
        if self.ended:
            return "Succeeded" if not self.failure and all(container.succeeded for container in main) else "Failed"
        return "Running" if all(container.process for container in main) else "Pending"

    @property
    def in_transition(self) -> bool:
        """Whether it is on its way up or down, as opposed to running, finished or stuck."""
        if self.ended or (self._mount_problem and not self.sandbox):
            return False
        stuck = any(
            found.waiting and (found.waiting[0] != "CrashLoopBackOff" or found.restarts > STUCK_RESTARTS)
            for found in self.containers
        )
        return self.deleting or not (stuck or all(found.running for found in self.containers if found.role == "main"))

    def fail(self, reason: str, message: str) -> None:
        if self.failure is None and not self.ended:
            self.failure = (reason, message)
            self._runtime.emit(self.object, "", "Warning", reason, message)

    def lose_sandbox(self) -> None:
        """After a reboot, init containers run again before the others restart."""
        if self.object["spec"]["restartPolicy"] != "Never":
            self._runtime.emit(
                self.object, "", "Normal", "SandboxChanged", "Pod sandbox changed, it will be killed and re-created."
            )
            for container in self.containers:
                container.rerun = container.process is not None and (
                    container.role != "main" or not container.succeeded
                )

    def step(self, now: float) -> None:
        if self.ended:
            return
        for container in self.containers:
            if container.process and container.process.exit and not container.exit_seen:
                container.note_exit()
        deadline = self.object["spec"].get("activeDeadlineSeconds")
        if deadline and now - self.admitted_at >= deadline:
            self.fail("DeadlineExceeded", "Pod was active on the node longer than the specified deadline")
        if self.deleting or self.failure or self._is_over():
            self._wind_down(now)
        elif self.sandbox or self._mount(now):
            for container in self.containers:
                self._keep_running(container, now)
                if container.role != "main" and not (
                    container.succeeded if container.role == "init" else container.started
                ):
                    break
            self.stale = False

    def _is_over(self) -> bool:
        policy = self.object["spec"]["restartPolicy"]
        done = [
            found
            for found in self.containers
            if found.role != "sidecar" and not found.running and not found.should_run(policy)
        ]
        if any(found.role == "init" and not found.succeeded for found in done):
            return True
        return all(found in done for found in self.containers if found.role == "main")

    def _wind_down(self, now: float) -> None:
        grace = self.object["metadata"].get(
            "deletionGracePeriodSeconds", self.object["spec"].get("terminationGracePeriodSeconds", 30)
        )
        grace = SHORTEST_GRACE if self.gone or self.failure else max(grace, SHORTEST_GRACE)
        for container in self.containers:
            container.stop(now, grace, f"Stopping container {container.name}")
        if not any(container.running for container in self.containers):
            self.ended, self.sandbox = True, False

    def _mount(self, now: float) -> bool:
        if now < self._mount_retry_at:
            return False
        for volume in self.object["spec"].get("volumes", []):
            try:
                mount_of(self._runtime.cluster, self.object["metadata"]["namespace"], volume, "/")
            except Missing as missing:
                problem = f'MountVolume.SetUp failed for volume "{volume["name"]}" : {missing}'
                if problem != self._mount_problem:
                    self._runtime.emit(self.object, "", "Warning", "FailedMount", problem)
                self._mount_problem, self._mount_retry_at = problem, now + RETRY_SECONDS
                return False
        self.sandbox = True
        return True

    def _keep_running(self, container: Container, now: float) -> None:
        definition = self.definition(container)
        if container.running:
            self._watch(container, definition, now)
        elif container.should_run(self.object["spec"]["restartPolicy"]):
            fresh_image = container.process is None or container.process.spec.image != definition["image"]
            if now >= container.retry_at or fresh_image or container.rerun:
                self._start(container, definition, now)
            elif container.waiting is None:
                metadata = self.object["metadata"]
                which = f"pod={metadata['name']}_{metadata['namespace']}({metadata['uid']})"
                container.waiting = (
                    "CrashLoopBackOff",
                    f"back-off {duration(container.backoff)} restarting failed container={container.name} {which}",
                )
                container.announce(
                    "Warning",
                    "BackOff",
                    f"Back-off restarting failed container {container.name} in {which.replace('=', ' ')}",
                )

    def _watch(self, container: Container, definition: Object, now: float) -> None:
        process = container.process
        assert process is not None
        grace = self.object["spec"].get("terminationGracePeriodSeconds", 30)
        if process.spec.image != definition["image"]:
            container.rerun = True
            container.stop(now, grace, f"Container {container.name} definition changed, will be restarted")
        elif failed := probes.run_probes(container, definition, self.ip, now, self._runtime.run_command):
            container.stop(now, grace, f"Container {container.name} failed {failed} probe, will be restarted")
        elif self.stale and (latest := self._resolve(container, definition, process.spec.id, quietly=True)):
            # Limits can be resized in place and mounted files follow their source; the environment is fixed at start.
            process.spec = replace(
                process.spec, cpu_limit=latest.cpu_limit, memory_limit=latest.memory_limit, mounts=latest.mounts
            )

    def _start(self, container: Container, definition: Object, now: float) -> None:
        if container.waiting and container.waiting[0] == "CreateContainerConfigError" and not self.stale:
            return
        if not pulling.pull(container, definition, self._runtime.images, now):
            return
        if spec := self._resolve(container, definition, container.next_id(self.object["metadata"]["uid"])):
            container.announce("Normal", "Created", f"Created container: {container.name}")
            process = self._runtime.start(spec)
            container.begin(process, definition)
            if process.exit and process.exit.reason == "StartError":
                container.announce("Warning", "Failed", f"Error: {process.exit.message}")
            else:
                container.announce("Normal", "Started", f"Started container {container.name}")

    def _resolve(
        self, container: Container, definition: Object, container_id: str, *, quietly: bool = False
    ) -> ContainerSpec | None:
        pod = self.object | {"status": self.object.get("status", {}) | {"podIP": self.ip}}
        try:
            return container_spec(self._runtime.cluster, pod, definition, container_id, container.gpus)
        except Missing as missing:
            if not quietly:
                container.waiting = ("CreateContainerConfigError", str(missing))
                container.announce("Warning", "Failed", f"Error: {missing}")
            return None
