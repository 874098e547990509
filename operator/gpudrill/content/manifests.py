"""Finds the shipped data folders, and reads and edits Kubernetes manifests."""

import json
from pathlib import Path
from typing import Any

from gpudrill.content.files import load_one, load_yaml
from gpudrill.schema import objects
from gpudrill.schema.objects import Object

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folders inside the package; a checkout has them at its top.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent
ALERT_RULES = DATA / "manifests" / "monitoring" / "alerts.yaml"


def read_folder(name: str) -> list[Object]:
    """The objects that a folder's kustomization lists, in its order."""
    folder = DATA / "manifests" / name
    resources = load_one(folder / "kustomization.yaml").data["resources"]
    return [document.data for resource in resources for document in load_yaml(folder / resource)]


def alert_names() -> list[str]:
    return [
        rule["alert"] for group in load_one(ALERT_RULES).data["groups"] for rule in group["rules"] if "alert" in rule
    ]


def renamed(item: Object, name: str) -> Object:
    """A copy in which the object's name is replaced wherever it stands: labels, selectors and paths."""
    copy: Object = json.loads(json.dumps(item).replace(objects.name(item), json.dumps(name)[1:-1]))
    return copy


def merge(base: Any, change: Any) -> Any:
    """As a strategic merge patch: mappings merge, lists of named things merge by name, and null removes."""
    if isinstance(base, dict) and isinstance(change, dict):
        merged = base | {key: merge(base.get(key), value) for key, value in change.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if (
        isinstance(base, list)
        and isinstance(change, list)
        and change
        and all(isinstance(item, dict) and "name" in item for item in base + change)
    ):
        return list(merge({item["name"]: item for item in base}, {item["name"]: item for item in change}).values())
    return change
