"""The facts in the series about Kubernetes objects."""

from gpudrill.telemetry.readings.reading import Reading, Readings

_GPUS = "and on (resource) kube_node_status_capacity{resource='nvidia_com_gpu'}"
_REQUESTS = (
    Reading("gpus.requested", "node", f"sum by (node) (METRIC{{}} {_GPUS}) or 0 * max by (node) (site_gpu_inventory)"),
    Reading("node", "pod's node"),
)

_GPU_QUOTA = "kube_resourcequota{resource='requests.nvidia.com/gpu', type='TYPE'}"
_QUOTA_LEFT = " - ignoring (type) ".join(_GPU_QUOTA.replace("TYPE", side) for side in ("hard", "used"))


def _of_object(field: str, label: str, expression: str, *, yes_or_no: bool = False) -> tuple[Reading]:
    """A fact about the object that `label` names, whose subject has the same form as a pod's."""
    return (Reading(field, "pod", f"label_replace({expression}, 'pod', '$1', '{label}', '(.+)')", yes_or_no),)


READINGS: Readings = {
    "kube_resourcequota": _of_object("quota.left", "resourcequota", f"({_QUOTA_LEFT}) and ignoring (type) METRIC{{}}"),
    "kube_persistentvolumeclaim_status_phase": _of_object(
        "claim.bound",
        "persistentvolumeclaim",
        "max without (phase) (METRIC{phase='Bound'}) and ignoring (phase) METRIC{}",
        yes_or_no=True,
    ),
    "kube_poddisruptionbudget_status_pod_disruptions_allowed": _of_object(
        "disruptions.allowed", "poddisruptionbudget", "METRIC{}"
    ),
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
            "max by (namespace, pod) (kube_pod_tolerations{key=~'dedicated|gpudrill.io/drill'} or 0 * METRIC{})",
            yes_or_no=True,
        ),
    ),
}
