"""What the kubelet and containerd write to a node's journal as they work. The kubelet runs with `--v=2`."""

import json
import time
from typing import TYPE_CHECKING

from gpudrill.schema.objects import timestamp

if TYPE_CHECKING:
    from gpudrill.sim.host import Host
    from gpudrill.sim.process import Exit, Process

UNITS = ("kubelet", "containerd")


def kubelet(host: "Host", at: float, source: str, text: str, level: str = "I") -> None:
    if host.serves("kubelet"):
        stamp = f"{time.strftime('%m%d %H:%M:%S', time.gmtime(at))}.{int(at % 1 * 1e6):06}"
        host.log(at, "kubelet", f"{level}{stamp} {host.services['kubelet'].pid:7} {source}] {text}")


def containerd(host: "Host", at: float, message: str, level: str = "info", **fields: str) -> None:
    if host.serves("containerd"):
        stamp = f"{timestamp(at)[:-1]}.{int(at % 1 * 1e9):09}Z"
        pairs = (f"{name}={json.dumps(text)}" for name, text in {"msg": message, **fields}.items())
        host.log(at, "containerd", f'time="{stamp}" level={level} {" ".join(pairs)}')


def service_started(host: "Host", name: str, at: float) -> None:
    if name == "kubelet":
        kubelet(host, at, "server.go:1262", '"Started kubelet"')
    elif name == "containerd":
        containerd(host, at, "containerd successfully booted in 0.048211s")


def container_started(process: "Process") -> None:
    host, at, container = process.host, process.world.now, process.spec.id
    metadata = f"&ContainerMetadata{{Name:{process.spec.name},}}"
    containerd(host, at, f'CreateContainer for {metadata} returns container id "{container}"')
    containerd(host, at, f'StartContainer for "{container}" returns successfully')
    _lifecycle_event(process, "ContainerStarted")


def container_failed_to_start(process: "Process", why: str) -> None:
    containerd(process.host, process.world.now, f'StartContainer for "{process.spec.id}" failed', "error", error=why)


def container_stopping(process: "Process", grace: float) -> None:
    host, at, spec = process.host, process.world.now, process.spec
    kubelet(
        host,
        at,
        "kuberuntime_container.go:871",
        f'"Killing container with a grace period" pod="{spec.namespace}/{spec.pod}" podUID="{spec.pod_uid}" '
        f'containerName="{spec.name}" containerID="containerd://{spec.id}" gracePeriod={grace:.0f}',
    )
    containerd(host, at, f'StopContainer for "{spec.id}" with timeout {grace:.0f} (s)')


def container_ended(process: "Process", ended: "Exit") -> None:
    host, at, spec = process.host, ended.at, process.spec
    if ended.reason == "OOMKilled":
        containerd(host, at, f'TaskOOM event container_id:"{spec.id}"')
    containerd(host, at, "shim disconnected", id=spec.id, namespace="k8s.io")
    finished = f'podID="{spec.pod_uid}" containerID="{spec.id}" exitCode={ended.code}'
    kubelet(host, at, "generic.go:358", f'"Generic (PLEG): container finished" {finished}')
    _lifecycle_event(process, "ContainerDied")


def _lifecycle_event(process: "Process", kind: str) -> None:
    spec = process.spec
    event = f'event={{"ID":"{spec.pod_uid}","Type":"{kind}","Data":"{spec.id}"}}'
    text = f'"SyncLoop (PLEG): event for pod" pod="{spec.namespace}/{spec.pod}" {event}'
    kubelet(process.host, process.world.now, "kubelet.go:2569", text)
