"""The facts in the series about GPUs."""

from gpudrill.schema.snapshot import H100
from gpudrill.telemetry.readings.reading import RATE, Reading, Readings

# Only a real GPU has a series for its highest clock.
_CLOCK_SHARE = Reading(
    "clock.share",
    "gpu",
    "METRIC{} / DCGM_FI_DEV_MAX_SM_CLOCK{}"
    f" or (METRIC{{}} and METRIC{{modelName='{H100.name}'}}) / {H100.max_sm_clock}",
)
_POWER_LIMIT = (
    Reading("power.limit", "gpu"),
    Reading("power.share", "gpu", "METRIC{} / DCGM_FI_DEV_POWER_MGMT_LIMIT_DEF{}"),
)


def _bit(field: str, mask: int) -> Reading:
    return Reading(field, "gpu", f"floor(METRIC{{}} / {mask}) % 2", yes_or_no=True)


READINGS: Readings = {
    "DCGM_FI_DEV_SM_CLOCK": (Reading("clock.sm", "gpu"), _CLOCK_SHARE),
    "DCGM_FI_DEV_GPU_TEMP": (Reading("temperature", "gpu"),),
    "DCGM_FI_DEV_POWER_USAGE": (Reading("power.draw", "gpu"),),
    "DCGM_FI_DEV_POWER_MGMT_LIMIT": _POWER_LIMIT,
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": _POWER_LIMIT,
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": (
        _bit("throttle.locked", 0x2),
        _bit("throttle.power", 0x4),
        _bit("throttle.thermal", 0x20),
        _bit("throttle.brake", 0x80),
    ),
    "DCGM_FI_DEV_THERMAL_VIOLATION": (Reading("throttle.thermal", "gpu", RATE, yes_or_no=True),),
    "DCGM_FI_DEV_POWER_VIOLATION": (Reading("throttle.power", "gpu", RATE, yes_or_no=True),),
    "DCGM_FI_DEV_GPU_UTIL": (Reading("utilization", "gpu"), Reading("utilization", "gpu's pod")),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": (Reading("utilization", "gpu's pod", "100 * METRIC{}"),),
    "DCGM_FI_DEV_XID_ERRORS": (Reading("xid", "gpu"),),
    "DCGM_EXP_XID_ERRORS_COUNT": (Reading("xid.count", "gpu"),),
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": (Reading("remap.failed", "gpu", yes_or_no=True),),
    "DCGM_FI_DEV_ROW_REMAP_PENDING": (Reading("remap.pending", "gpu", yes_or_no=True),),
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": (Reading("ecc.uncorrectable", "gpu"),),
    "DCGM_FI_DEV_PCIE_LINK_WIDTH": (Reading("pcie.width", "gpu"),),
    "site_inlet_temperature_celsius": (Reading("inlet.temperature", "node"), Reading("inlet.temperature", "rack")),
    "training_batch_size": (Reading("batch.size", "pod"),),
    "training_samples_per_second": (Reading("throughput", "pod", "METRIC{} / max_over_time(METRIC{}[1h])"),),
}
