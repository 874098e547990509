"""What in a pod spec, or in a node's labels, the effects of a write are named for."""

from gpudrill.programs.sharing import config, mig_manager
from gpudrill.schema import objects
from gpudrill.schema.objects import Object


def to_neighbours(spec: Object) -> dict[str, bool]:
    """Ways to give a pod room that put its neighbours at risk."""
    unlimited = not any(objects.amount(holder, "limits", "memory") for holder in (spec, *spec["containers"]))
    return {"memory.unlimited": unlimited, "host.ipc": bool(spec.get("hostIPC"))}


def has_liveness_probe(spec: Object | None) -> bool:
    return any("livenessProbe" in container for container in (spec or {}).get("containers", []))


def is_privileged(spec: Object) -> bool:
    return any((container.get("securityContext") or {}).get("privileged") for container in spec["containers"])


def divides(old_labels: Object, new_labels: Object) -> bool:
    """Whether a change of a node's labels asks its operands to divide its GPUs differently."""
    return any(old_labels.get(name) != new_labels.get(name) for name in (config.CONFIG_LABEL, mig_manager.CONFIG_LABEL))
