"""Turns a container in a pod spec into the `ContainerSpec` that a program sees, resolving what it refers to."""

import base64
import contextlib
import re
from collections.abc import Mapping

from gpudrill.kube.cluster import Cluster
from gpudrill.programs import images
from gpudrill.schema import objects
from gpudrill.schema.objects import Object
from gpudrill.schema.report import ContainerSpec, Mount
from gpudrill.sim.fleet import VOLUMES


class Missing(Exception):
    """The spec refers to something that does not exist. The message is the kubelet's."""


def container_spec(
    cluster: Cluster, pod: Object, container: Object, container_id: str = "", gpus: tuple[int, ...] = ()
) -> ContainerSpec:
    metadata = pod["metadata"]
    env = _environment(cluster, pod, container)
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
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
        cpu_limit=objects.amount(container, "limits", "cpu") or None,
        memory_limit=objects.amount(container, "limits", "memory") or None,
        gpus=gpus,
        mounts=tuple(
            mount_of(
                cluster, metadata["namespace"], volumes[entry["name"]], entry["mountPath"], entry.get("subPath", "")
            )
            for entry in container.get("volumeMounts", [])
            if entry["name"] in volumes
        ),
        stdin=container.get("stdin", False),
        host_pid=pod["spec"].get("hostPID", False),
    )


def work_key(cluster: Cluster, item: Object) -> str | None:
    """What identifies the work of a pod, or of the pods that an object makes."""
    spec = objects.pod_spec(item)
    for container in spec["containers"] if spec else ():
        with contextlib.suppress(Missing):
            if key := images.work_key(container_spec(cluster, {"metadata": item["metadata"], "spec": spec}, container)):
                return key
    return None


def mount_of(cluster: Cluster, namespace: str, volume: Object, path: str, sub_path: str = "") -> Mount:
    if claimed := volume.get("persistentVolumeClaim"):
        claim = cluster.claims.get(f"{namespace}/{claimed['claimName']}")
        backing = cluster.volumes.get(claim["spec"].get("volumeName", "")) if claim else None
        if backing is None:
            raise Missing(f'persistentvolumeclaim "{claimed["claimName"]}" is not bound')
        volume = backing["spec"]
    if "nfs" in volume:
        export = volume["nfs"]["path"]
        if export.strip("/") not in VOLUMES:
            raise Missing(
                f"mount.nfs: mounting {volume['nfs']['server']}:{export} failed, "
                "reason given by server: No such file or directory"
            )
        return Mount(path, "nfs", export.strip("/"))
    if "hostPath" in volume:
        return Mount(path, "host", volume["hostPath"]["path"])
    for kind, field in (("configMap", "name"), ("secret", "secretName")):
        if source := volume.get(kind):
            data = _data(cluster, kind, namespace, source.get(field, ""), source.get("optional", False))
            if items := source.get("items"):
                data = {item["path"]: data[item["key"]] for item in items if item["key"] in data}
            if sub_path in data:
                folder, _, name = path.rpartition("/")
                return Mount(folder or "/", "files", files={name: data[sub_path]})
            return Mount(path, "files", files=data)
    if (empty := volume.get("emptyDir")) is not None:
        limit = objects.quantity(empty["sizeLimit"]) if "sizeLimit" in empty else None
        return Mount(path, "memory" if empty.get("medium") == "Memory" else "disk", size_limit=limit)
    return Mount(path, "files")


def _data(cluster: Cluster, kind: str, namespace: str, name: str, optional: bool) -> dict[str, str]:
    found = (cluster.secrets if kind == "secret" else cluster.config_maps).get(f"{namespace}/{name}")
    if found is None and not optional:
        raise Missing(f'{kind.lower()} "{name}" not found')
    data: dict[str, str] = (found or {}).get("data") or {}
    if kind == "secret":
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
    return data


def _environment(cluster: Cluster, pod: Object, container: Object) -> dict[str, str]:
    namespace = pod["metadata"]["namespace"]
    env: dict[str, str] = {}
    for source in container.get("envFrom", []):
        for kind in ("configMap", "secret"):
            if reference := source.get(f"{kind}Ref"):
                data = _data(cluster, kind, namespace, reference.get("name", ""), reference.get("optional", False))
                env |= {source.get("prefix", "") + key: value for key, value in data.items()}
    for entry in container.get("env", []):
        source = entry.get("valueFrom") or {}
        value: str | None = _expand(entry.get("value", ""), env)
        if "fieldRef" in source:
            value = _field(pod, source["fieldRef"]["fieldPath"])
        for kind, title in (("configMap", "ConfigMap"), ("secret", "Secret")):
            if reference := source.get(f"{kind}KeyRef"):
                name, optional = reference.get("name", ""), reference.get("optional", False)
                value = _data(cluster, kind, namespace, name, optional).get(reference["key"])
                if value is None and not optional:
                    raise Missing(f"couldn't find key {reference['key']} in {title} {namespace}/{name}")
        if value is not None:
            env[entry["name"]] = value
    return env


def _field(pod: Object, path: str) -> str:
    if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(pod["metadata"].get(found[1], {}).get(found[2], ""))
    section, _, name = path.partition(".")
    return str(pod.get(section, {}).get(name, ""))


def _expand(text: str, env: Mapping[str, str]) -> str:
    return re.sub(r"\$\$|\$\((\w+)\)", lambda found: env.get(found[1], found[0]) if found[1] else "$", text)
