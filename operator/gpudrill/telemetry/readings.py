"""Which facts each metric stands for, as PromQL over the series that a query selects.

In an expression, `{}` takes the selector's own label matchers.
"""

from dataclasses import dataclass
from typing import Literal

About = Literal["gpu", "gpu's pod", "node", "pod", "pod's node", "port", "volume"]


@dataclass(frozen=True, slots=True)
class Reading:
    field: str
    about: About
    expression: str = "METRIC{}"
    yes_or_no: bool = False


_RATE = "rate(METRIC{}[1m])"
_THROTTLED = Reading(
    "cpu.throttled",
    "pod",
    "rate(container_cpu_cfs_throttled_periods_total{}[1m]) / rate(container_cpu_cfs_periods_total[1m])",
)
_LATENCY = Reading(
    "read.latency", "volume", f"1000 * {_RATE} / rate(node_mountstats_nfs_operations_requests_total[1m])"
)
_SLOWDOWN = Reading("step.slowdown", "pod", "training_step_seconds{} / training_step_baseline_seconds")
_GPUS = "and on (resource) kube_node_status_capacity{resource='nvidia_com_gpu'}"
_REQUESTS = (
    Reading("gpus.requested", "node", f"sum by (node) (METRIC{{}} {_GPUS}) or 0 * max by (node) (site_gpu_inventory)"),
    Reading("node", "pod's node"),
)


def _bit(field: str, mask: int) -> Reading:
    return Reading(field, "gpu", f"floor(METRIC{{}} / {mask}) % 2", yes_or_no=True)


READINGS: dict[str, tuple[Reading, ...]] = {
    "DCGM_FI_DEV_SM_CLOCK": (Reading("clock.sm", "gpu"),),
    "DCGM_FI_DEV_GPU_TEMP": (Reading("temperature", "gpu"),),
    "DCGM_FI_DEV_POWER_USAGE": (Reading("power.draw", "gpu"),),
    "DCGM_FI_DEV_POWER_MGMT_LIMIT": (Reading("power.limit", "gpu"),),
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": (Reading("power.limit", "gpu"),),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": (
        _bit("throttle.power", 0x4),
        _bit("throttle.thermal", 0x20),
        _bit("throttle.brake", 0x80),
    ),
    "DCGM_FI_DEV_THERMAL_VIOLATION": (Reading("throttle.thermal", "gpu", _RATE, yes_or_no=True),),
    "DCGM_FI_DEV_POWER_VIOLATION": (Reading("throttle.power", "gpu", _RATE, yes_or_no=True),),
    "DCGM_FI_DEV_GPU_UTIL": (Reading("utilization", "gpu"), Reading("utilization", "gpu's pod")),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": (Reading("utilization", "gpu's pod", "100 * METRIC{}"),),
    "DCGM_FI_DEV_XID_ERRORS": (Reading("xid", "gpu"),),
    "DCGM_FI_DEV_ROW_REMAP_PENDING": (Reading("remap.pending", "gpu", yes_or_no=True),),
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": (Reading("ecc.uncorrectable", "gpu"),),
    "DCGM_FI_DEV_PCIE_LINK_WIDTH": (Reading("pcie.width", "gpu"),),
    "site_inlet_temperature_celsius": (Reading("inlet.temperature", "node"),),
    "node_infiniband_rate_bytes_per_second": (Reading("port.rate", "port", "METRIC{} / 125e6"),),
    "node_mountstats_nfs_operations_request_time_seconds_total": (_LATENCY,),
    "node_mountstats_nfs_operations_response_time_seconds_total": (_LATENCY,),
    "container_cpu_cfs_throttled_periods_total": (_THROTTLED,),
    "container_cpu_cfs_throttled_seconds_total": (_THROTTLED,),
    "container_cpu_usage_seconds_total": (Reading("cpu.usage", "pod", _RATE),),
    "container_spec_cpu_quota": (Reading("cpu.limit", "pod", "METRIC{} / container_spec_cpu_period"),),
    "kube_node_status_allocatable": (Reading("gpus.allocatable", "node", f"METRIC{{}} {_GPUS}"),),
    "kube_node_status_capacity": (Reading("gpus.capacity", "node", f"METRIC{{}} {_GPUS}"),),
    "kube_node_spec_unschedulable": (Reading("cordoned", "node", yes_or_no=True),),
    "kube_pod_container_resource_requests": _REQUESTS,
    "kube_pod_container_resource_limits": (
        *_REQUESTS,
        Reading("cpu.limit", "pod", "METRIC{} and on (resource) kube_node_status_capacity{resource='cpu'}"),
    ),
    "kube_pod_info": (Reading("node", "pod's node"),),
    "kube_pod_status_phase": (
        Reading("running", "pod", "METRIC{} and kube_pod_status_phase{phase='Running'}", yes_or_no=True),
    ),
    "kube_pod_tolerations": (
        Reading(
            "tolerates.pool",
            "pod",
            "max by (namespace, pod) (kube_pod_tolerations{key='dedicated'} or 0 * METRIC{})",
            yes_or_no=True,
        ),
    ),
    "training_step_seconds": (_SLOWDOWN,),
    "training_samples_per_second": (_SLOWDOWN,),
    "training_data_wait_seconds": (Reading("data.wait", "pod", "METRIC{} / training_step_seconds"),),
    "export_read_bytes_total": (Reading("read.rate", "pod", f"{_RATE} / 1e6"),),
}
