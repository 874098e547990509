"""What dcgm-exporter makes of a GPU in MIG mode.

It reports each instance and not the GPU. Utilisation and remapped rows are unsupported there and so left out. Memory
and the profiling fields are the instance's own, and the rest repeat the GPU's.
"""

from collections.abc import Iterator, Mapping

from gpudrill.schema.devices import InstanceSnapshot
from gpudrill.schema.snapshot import GpuReadings, NodeSnapshot
from gpudrill.telemetry.exposition import Group, Labels

_UNSUPPORTED = ("_UTIL", "_REMAP")
_OF_ACTIVITY = ("DCGM_FI_PROF_SM_ACTIVE", "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "DCGM_FI_PROF_DRAM_ACTIVE")


def groups(node: NodeSnapshot, identity: Labels, readings: GpuReadings, values: Mapping[str, float]) -> Iterator[Group]:
    """`identity` and `values` are those that the whole GPU would have."""
    holders = {device.uuid: found.spec for found in node.containers for device in found.spec.devices}
    shared = {name: value for name, value in values.items() if not any(part in name for part in _UNSUPPORTED)}
    host = [name for name, _ in identity].index("Hostname")
    # A GPU instance that is cut further has a MIG device for each compute instance, and still one set of series.
    for found in {found.instance.id: found for found in readings.mig or ()}.values():
        profile = found.instance.profile.name.rpartition("c.")[2]
        own = (("GPU_I_PROFILE", profile), ("GPU_I_ID", str(found.instance.id)))
        parts = (part.instance for part in readings.mig or () if part.instance.id == found.instance.id)
        holder = next((holders[part.uuid] for part in parts if part.uuid in holders), None)
        pod = (("container", holder.name), ("namespace", holder.namespace), ("pod", holder.pod)) if holder else ()
        merged = {**shared, **_own_values(found, readings, shared)}
        given = {name: value for name, value in merged.items() if value is not None}
        yield Group(identity[:host] + own + identity[host:] + pod, given)


def _own_values(found: InstanceSnapshot, readings: GpuReadings, whole: Mapping[str, float]) -> dict[str, float | None]:
    total, used = found.instance.profile.memory_mib, found.memory_used_mib
    if real := found.measured:
        total, shares = real.memory_mib or 0, [real.sm_active, real.tensor_active, real.dram_active]
    else:
        active = found.active or 0
        part = active / max((readings.utilization or 0) / 100, 0.01)
        shares = [min(whole[name] * part, active) if name in whole else None for name in _OF_ACTIVITY]
    activity = zip(("DCGM_FI_PROF_GR_ENGINE_ACTIVE", *_OF_ACTIVITY), (found.active, *shares), strict=True)
    return {
        "DCGM_FI_DEV_FB_USED": used,
        "DCGM_FI_DEV_FB_FREE": total - used if total and used is not None else None,
        "DCGM_FI_DEV_FB_RESERVED": None if real else 0,
        **{name: None if share is None else round(float(share), 6) for name, share in activity},
    }
