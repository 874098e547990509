"""Turns a pod's volumes into the `Mount`s that a container sees."""

from collections.abc import Sequence
from dataclasses import replace

from gpudrill.kube.cluster import Cluster
from gpudrill.kube.references import Missing, data_of, field_of
from gpudrill.schema import objects
from gpudrill.schema.objects import Object
from gpudrill.schema.report import Mount
from gpudrill.sim.fleet import VOLUMES
from gpudrill.sim.host import MEMORY_BYTES

LARGEST_QUANTITY = 2.0**63
ITSELF = ""  # the name of the file in a mount that is one file, as `subPath` makes


def mounts_of(cluster: Cluster, pod: Object, container: Object) -> tuple[Mount, ...]:
    volumes = {volume["name"]: volume for volume in pod["spec"].get("volumes", [])}
    return tuple(
        _as_asked(mount_of(cluster, pod, volumes[entry["name"]], entry["mountPath"], entry.get("subPath", "")), entry)
        for entry in container.get("volumeMounts", [])
        if entry["name"] in volumes
    )


def _as_asked(mount: Mount, entry: Object) -> Mount:
    return replace(mount, read_only=True) if entry.get("readOnly") else mount


def refreshed(mounts: Sequence[Mount], latest: Sequence[Mount]) -> tuple[Mount, ...]:
    """Mounted files follow their source, except one that was mounted by `subPath`."""
    return tuple(old if ITSELF in old.files else new for old, new in zip(mounts, latest, strict=True))


def is_nodes_shm(volume: Object) -> bool:
    return bool((volume.get("hostPath") or {}).get("path", "").rstrip("/") == "/dev/shm")


def mount_of(cluster: Cluster, pod: Object, volume: Object, path: str, sub_path: str = "") -> Mount:
    if claimed := volume.get("persistentVolumeClaim"):
        claim = cluster.claims.get(f"{pod['metadata']['namespace']}/{claimed['claimName']}")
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
        read_only = any(source.get("readOnly") for source in (claimed or {}, volume["nfs"]))
        return Mount(path, "nfs", export.strip("/"), sub_path=sub_path, read_only=read_only)
    if is_nodes_shm(volume):
        return Mount(path, "memory", size_limit=MEMORY_BYTES / 2)
    if "hostPath" in volume:
        return Mount(path, "host", volume["hostPath"]["path"], sub_path=sub_path)
    if (empty := volume.get("emptyDir")) is not None:
        limit = min(objects.quantity(empty.get("sizeLimit", 0)), LARGEST_QUANTITY) or None
        return Mount(path, "memory" if empty.get("medium") == "Memory" else "disk", size_limit=limit)
    if volume.get("name", "").startswith("kube-api-access-"):  # nothing in a simulated container calls the API
        return Mount(path, "files")
    files: dict[str, str] = {}
    for source in volume.get("projected", {}).get("sources") or [volume]:
        files |= _files(cluster, pod, source)
    if sub_path in files:
        files = {ITSELF: files[sub_path]}
    elif sub_path:
        folder = sub_path.rstrip("/") + "/"
        files = {name.removeprefix(folder): text for name, text in files.items() if name.startswith(folder)}
    return Mount(path, "files", files=files)


def _files(cluster: Cluster, pod: Object, source: Object) -> dict[str, str]:
    for kind, key in (("configMap", "config"), ("secret", "secret")):
        if reference := source.get(kind):
            data, items = data_of(cluster, kind, pod["metadata"]["namespace"], reference), reference.get("items", [])
            absent = [item["key"] for item in items if item["key"] not in data]
            if absent and not reference.get("optional"):
                subject = "configmap " if kind == "configMap" else ""
                raise Missing(f"{subject}references non-existent {key} key: {absent[0]}")
            return {item["path"]: data[item["key"]] for item in items if item["key"] in data} if items else data
    return {
        item["path"]: field_of(pod, item["fieldRef"]["fieldPath"])
        for item in source.get("downwardAPI", {}).get("items", [])
        if "fieldRef" in item
    }
