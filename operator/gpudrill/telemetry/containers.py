"""Series about containers: cAdvisor's, and the workloads' own."""

from collections.abc import Iterator

from gpudrill.schema.snapshot import NodeSnapshot
from gpudrill.telemetry.exposition import Families, Group

CFS_PERIOD_MICROSECONDS = 100_000
CADVISOR_FAMILIES = {
    "container_cpu_cfs_periods_total": ("counter", "Number of elapsed enforcement period intervals."),
    "container_cpu_cfs_throttled_periods_total": ("counter", "Number of throttled period intervals."),
    "container_cpu_cfs_throttled_seconds_total": ("counter", "Total time duration the container has been throttled."),
    "container_cpu_usage_seconds_total": ("counter", "Cumulative cpu time consumed in seconds."),
    "container_memory_working_set_bytes": ("gauge", "Current working set in bytes."),
    "container_spec_cpu_period": ("gauge", "CPU period of the container."),
    "container_spec_cpu_quota": ("gauge", "CPU quota of the container."),
    "container_spec_memory_limit_bytes": ("gauge", "Memory limit for the container."),
}


def cadvisor(node: NodeSnapshot) -> Iterator[Group]:
    for container in node.containers:
        spec = container.spec
        values = {
            "container_cpu_usage_seconds_total": round(container.cpu_seconds, 3),
            "container_memory_working_set_bytes": container.memory_bytes,
            "container_spec_cpu_period": CFS_PERIOD_MICROSECONDS,
            "container_spec_memory_limit_bytes": spec.memory_limit or 0,
        }
        if spec.cpu_limit:  # without a limit there is no quota, and so no CFS series
            values |= {
                "container_cpu_cfs_periods_total": container.cfs_periods,
                "container_cpu_cfs_throttled_periods_total": container.cfs_throttled_periods,
                "container_cpu_cfs_throttled_seconds_total": round(container.cfs_throttled_seconds, 3),
                "container_spec_cpu_quota": spec.cpu_limit * CFS_PERIOD_MICROSECONDS,
            }
        labels = (
            ("container", spec.name),
            ("image", spec.image),
            ("name", spec.id),
            ("namespace", spec.namespace),
            ("pod", spec.pod),
        )
        yield Group(labels, values)


def workloads(node: NodeSnapshot) -> Iterator[Group]:
    """Each pod's own series, with the labels that scraping the pod would add."""
    for container in node.containers:
        spec = container.spec
        pod = (("namespace", spec.namespace), ("pod", spec.pod), ("workload", spec.workload.partition("/")[2]))
        for sample in container.samples:
            yield Group(sample.labels + pod, {sample.name: sample.value})


def workload_families(node: NodeSnapshot) -> Families:
    return {sample.name: (sample.kind, sample.help) for container in node.containers for sample in container.samples}
