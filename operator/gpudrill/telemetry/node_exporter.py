"""The part of node_exporter that the runbooks use, with its mountstats and textfile collectors on."""

from collections.abc import Iterator

from gpudrill.schema.snapshot import NodeSnapshot, simulated
from gpudrill.telemetry import link_series
from gpudrill.telemetry.exposition import Group

PORT = 9100
NFS_SERVER_ADDRESS = "10.30.0.5"
CPU_SERIES = 4  # a real node has one series for each of its CPUs
FAMILIES = {
    "node_boot_time_seconds": ("gauge", "Node boot time, in unixtime."),
    "node_cpu_seconds_total": ("counter", "Seconds the CPUs spent in each mode."),
    "node_filesystem_avail_bytes": ("gauge", "Filesystem space available to non-root users in bytes."),
    "node_filesystem_device_error": ("gauge", "Whether an error occurred while getting statistics for the device."),
    "node_filesystem_size_bytes": ("gauge", "Filesystem size in bytes."),
    **link_series.FAMILIES,
    "node_load1": ("gauge", "1m load average."),
    "node_memory_MemAvailable_bytes": ("gauge", "Memory information field MemAvailable_bytes."),
    "node_memory_MemTotal_bytes": ("gauge", "Memory information field MemTotal_bytes."),
    "node_mountstats_nfs_operations_major_timeouts_total": ("counter", "Number of times a request has timed out."),
    "node_mountstats_nfs_operations_request_time_seconds_total": (
        "counter",
        "Time from queueing to completion of requests.",
    ),
    "node_mountstats_nfs_operations_requests_total": ("counter", "Number of requests performed for a given operation."),
    "node_mountstats_nfs_operations_response_time_seconds_total": (
        "counter",
        "Time from sending requests to their replies.",
    ),
    "node_mountstats_nfs_read_bytes_total": ("counter", "Number of bytes read using the read() syscall."),
    "site_gpu_inventory": ("gauge", "GPUs that the asset database lists for this node."),
    "site_inlet_temperature_celsius": ("gauge", "Inlet air temperature from the BMC."),
}


def collect(node: NodeSnapshot) -> Iterator[Group]:
    yield Group(
        (),
        {
            "node_boot_time_seconds": int(node.booted_at),
            "node_load1": round(node.load, 2),
            "node_memory_MemAvailable_bytes": node.memory_bytes - node.memory_used_bytes,
            "node_memory_MemTotal_bytes": node.memory_bytes,
        },
    )
    yield Group(
        (("rack", node.rack),),
        {
            "site_gpu_inventory": len(node.gpus),
            "site_inlet_temperature_celsius": round(simulated(node.inlet_temperature)),
        },
    )
    for cpu in range(CPU_SERIES):
        for mode, seconds in node.cpu_seconds.items():
            yield Group((("cpu", str(cpu)), ("mode", mode)), {"node_cpu_seconds_total": round(seconds / node.cpus, 2)})
    for disk in node.disks:
        yield _filesystem(f"/dev/{disk.device}p2", "ext4", disk.mountpoint, disk.size_bytes, disk.used_bytes)
    answers = node.links.nfs_lost_at is None
    for mount in node.nfs:
        labels, space = _filesystem(mount.export, "nfs4", mount.mountpoint, mount.size_bytes, mount.used_bytes)
        # The collector gives up on a mount that does not answer, and leaves out its size.
        yield Group(labels, {**(space if answers else {}), "node_filesystem_device_error": int(not answers)})
        export = (("export", mount.export), ("mountaddr", NFS_SERVER_ADDRESS))
        yield Group((*export, ("protocol", "tcp")), {"node_mountstats_nfs_read_bytes_total": mount.read_bytes_total})
        yield Group(
            (*export, ("operation", "READ"), ("protocol", "tcp")),
            {
                "node_mountstats_nfs_operations_major_timeouts_total": node.links.nfs_timeouts,
                "node_mountstats_nfs_operations_requests_total": mount.reads_total,
                "node_mountstats_nfs_operations_request_time_seconds_total": round(mount.read_seconds_total, 3),
                "node_mountstats_nfs_operations_response_time_seconds_total": round(mount.read_seconds_total * 0.98, 3),
            },
        )
    yield from link_series.collect(node)


def _filesystem(device: str, kind: str, mountpoint: str, size: int, used: int) -> Group:
    labels = (("device", device), ("fstype", kind), ("mountpoint", mountpoint))
    return Group(labels, {"node_filesystem_size_bytes": size, "node_filesystem_avail_bytes": size - used})
