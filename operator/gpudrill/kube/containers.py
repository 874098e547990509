"""Turns a container in a pod spec into the `ContainerSpec` that a program sees, resolving what it refers to."""

import contextlib
import math
import re
from collections.abc import Mapping

from gpudrill.kube.cluster import Cluster
from gpudrill.kube.references import Missing, data_of, field_of
from gpudrill.kube.volumes import LARGEST_QUANTITY, mounts_of
from gpudrill.programs import images
from gpudrill.schema import objects
from gpudrill.schema.objects import Object
from gpudrill.schema.report import ContainerSpec
from gpudrill.sim import host as hardware

LONGEST_WORD = 128 << 10  # what Linux allows one argument or variable
_WHOLE_NODE = {"cpu": hardware.CPUS, "memory": hardware.MEMORY_BYTES, "ephemeral-storage": hardware.DISK_BYTES}


def amount(resources: Object, section: str, resource: str) -> float:
    """A request or a limit, or zero. The API server lets through numbers that no float can hold."""
    return min(objects.quantity(resources.get(section, {}).get(resource, 0)), LARGEST_QUANTITY)


def limit_of(pod: Object, resources: Object, resource: str) -> float | None:
    """A container's own limit, or else its pod's."""
    return amount(resources, "limits", resource) or amount(pod["spec"].get("resources", {}), "limits", resource) or None


def container_spec(
    cluster: Cluster, pod: Object, container: Object, container_id: str = "", gpus: tuple[int, ...] = ()
) -> ContainerSpec:
    metadata = pod["metadata"]
    env = _environment(cluster, pod, container)
    resources = container.get("resources", {})
    return ContainerSpec(
        id=container_id,
        namespace=metadata["namespace"],
        pod=metadata["name"],
        name=container["name"],
        image=container.get("image", ""),
        pod_uid=metadata.get("uid", ""),
        workload=objects.workload_of(pod),
        owner_uid=objects.owner(pod).get("uid", ""),
        daemon=objects.is_daemon(pod),
        qos=pod.get("status", {}).get("qosClass", "BestEffort"),
        command=tuple(_expand(word, env) for word in container.get("command", [])),
        args=tuple(_expand(word, env) for word in container.get("args", [])),
        env=env,
        cpu_limit=limit_of(pod, resources, "cpu"),
        memory_limit=limit_of(pod, resources, "memory"),
        gpus=gpus,
        mounts=mounts_of(cluster, pod, container),
        stdin=container.get("stdin", False),
        address=pod.get("status", {}).get("podIP", ""),
        host_pid=pod["spec"].get("hostPID", False),
        host_ipc=pod["spec"].get("hostIPC", False),
    )


def work_key(cluster: Cluster, item: Object) -> str | None:
    """What identifies the work of a pod, or of the pods that an object makes."""
    spec = objects.pod_spec(item)
    for container in spec["containers"] if spec else ():
        with contextlib.suppress(Missing):
            if key := images.work_key(container_spec(cluster, {"metadata": item["metadata"], "spec": spec}, container)):
                return key
    return None


def _environment(cluster: Cluster, pod: Object, container: Object) -> dict[str, str]:
    namespace = pod["metadata"]["namespace"]
    env: dict[str, str] = {}
    for service in cluster.services:
        linked = service["metadata"]["namespace"] == namespace and pod["spec"].get("enableServiceLinks", True)
        if linked or objects.key(service) == "default/kubernetes":
            env |= _service_variables(service)
    for source in container.get("envFrom", []):
        for kind in ("configMap", "secret"):
            if reference := source.get(f"{kind}Ref"):
                data = data_of(cluster, kind, namespace, reference)
                env |= {source.get("prefix", "") + key: value for key, value in data.items()}
    for entry in container.get("env", []):
        source = entry.get("valueFrom") or {}
        value: str | None = _expand(entry.get("value", ""), env)
        if "fieldRef" in source:
            value = field_of(pod, source["fieldRef"]["fieldPath"])
        if "resourceFieldRef" in source:
            value = _resource(container, source["resourceFieldRef"])
        for kind, title in (("configMap", "ConfigMap"), ("secret", "Secret")):
            if reference := source.get(f"{kind}KeyRef"):
                value = data_of(cluster, kind, namespace, reference).get(reference["key"])
                if value is None and not reference.get("optional"):
                    raise Missing(f"couldn't find key {reference['key']} in {title} {namespace}/{reference['name']}")
        if value is not None:
            env[entry["name"]] = value
    return env


def _service_variables(service: Object) -> dict[str, str]:
    """Kubernetes's own, and those of Docker's links. A Service with no cluster IP has none."""
    address, ports = service["spec"].get("clusterIP"), service["spec"].get("ports")
    if address in (None, "", "None") or not ports:
        return {}
    found = {"SERVICE_HOST": address, "SERVICE_PORT": str(ports[0]["port"])}
    for port in ports:
        number, protocol = str(port["port"]), port["protocol"].lower()
        url, link = f"{protocol}://{address}:{number}", f"PORT_{number}_{protocol}"
        found.setdefault("PORT", url)
        found |= {f"SERVICE_PORT_{port['name']}": number} if "name" in port else {}
        found |= {link: url, f"{link}_PROTO": protocol, f"{link}_PORT": number, f"{link}_ADDR": address}
    return {f"{objects.name(service)}_{name}".upper().replace("-", "_"): value for name, value in found.items()}


def _resource(container: Object, reference: Object) -> str:
    section, _, name = reference["resource"].partition(".")
    found = amount(container.get("resources", {}), section, name)
    if section == "limits":
        found = found or _WHOLE_NODE.get(name, 0)
    return str(math.ceil(round(found / (objects.quantity(reference.get("divisor", 1)) or 1), 6)))


def _expand(text: str, env: Mapping[str, str]) -> str:
    """Replace `$(NAME)`. Variables that each repeat the one before would grow without bound, so this is cut short."""
    room = LONGEST_WORD

    def value(found: re.Match[str]) -> str:
        nonlocal room
        piece = (env.get(found[1], found[0]) if found[1] else "$")[:room]
        room -= len(piece)
        return piece

    return re.sub(r"\$\$|\$\(([\w.-]+)\)", value, text)
