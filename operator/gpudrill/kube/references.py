"""Reads what a pod spec refers to: ConfigMaps, Secrets and the pod's own fields."""

import base64
import json
import re

from gpudrill.kube.cluster import Cluster
from gpudrill.schema.objects import Object


class Missing(Exception):
    """The spec refers to something that does not exist. The message is the kubelet's."""


def data_of(cluster: Cluster, kind: str, namespace: str, reference: Object) -> dict[str, str]:
    """The keys of a `configMap` or a `secret`."""
    name = reference.get("name") or reference.get("secretName", "")
    found = (cluster.secrets if kind == "secret" else cluster.config_maps).get(f"{namespace}/{name}")
    if found is None and not reference.get("optional"):
        raise Missing(f'{kind.lower()} "{name}" not found')
    data: dict[str, str] = (found or {}).get("data") or {}
    if kind == "secret":
        return {key: base64.b64decode(value or "").decode(errors="replace") for key, value in data.items()}
    return data


def field_of(pod: Object, path: str) -> str:
    if found := re.fullmatch(r"metadata\.(labels|annotations)\['(.+)'\]", path):
        return str(pod["metadata"].get(found[1], {}).get(found[2], ""))
    section, _, name = path.partition(".")
    value = pod.get(section, {}).get(name, "")
    if isinstance(value, dict):
        return "\n".join(f"{key}={json.dumps(text)}" for key, text in sorted(value.items()))
    return str(value)
