"""The names that outcomes and rules use. The fields that a look can show are in `evidence`.

STATES describe the lab after submit. EFFECTS are what a `patch`, `set` or `create` changed.
"""

STATES: dict[str, str] = {
    "healthy": "whether a node or a GPU is free of hardware faults and changed settings",
    "faulty": "whether a node has a hardware fault that no setting, module or package explains",
    "safeguard.lost": "`monitored`, where that was so of a node at the page and is not afterwards",
    "overheated": "whether any GPU of a rack is slowed for heat, or draws over 300 W while its air is above 35 C",
    "gpus.allocatable": "the GPUs that Kubernetes offers on a node",
    "monitored": "whether Prometheus gets a node's GPU readings, under the label that the rules use",
    "isolated": "whether the network policies still keep strangers from the DCGM exporter on a node",
    "read.latency": "a volume's time per read, ms",
    "speed": "a workload's rate of work over its healthy rate; 1 is normal",
    "checkpoint.durable": "whether a trainer's checkpoints go to a shared volume",
    "off.reference": "whether a workload is training with a validation score outside its reference run's range",
    "cordoned": "whether a node is closed to new pods",
    "workloads": "how many workloads have pods on a node, DaemonSets aside",
    "pods": "how many unfinished pods a workload has",
}

EFFECTS: dict[str, str] = {
    "diagnostic": "a load test was run",
    "power.limit": "a GPU's power limit was set",
    "clocks": "a GPU's clocks were locked or released",
    "compute.mode": "a GPU's compute mode was set",
    "persistence": "a GPU's persistence mode was set",
    "health.checks": "the device plugin's health checks were turned off",
    "service": "a service on the node was started or stopped",
    "module": "a kernel module was loaded or unloaded",
    "package": "a driver package was installed, held or released",
    "systemd.reload": "systemd was made to reload its units",
    "device.links": "the GPUs' links under /dev/char were made",
    "file": "a file on a shared volume was moved or deleted; the value is whole or partial",
    "liveness.removed": "a pod template lost its liveness probe",
    "privileged": "a pod template was made privileged",
    "checkpoint": "a trainer was asked to save",
    "memory.unlimited": "a pod template was given no memory limit, or one above a whole node's",
    "host.ipc": "a pod template was made to share the node's IPC namespace",
    "gpu.sharing": "a node's MIG layout or device plugin configuration was changed",
    "metadata": "labels or annotations changed, and nothing else",
    "taint.removed": "a taint of the node's pool was removed",
    "tolerates.all": "a pod template was made to tolerate every taint, or a cordon",
    "priority": "a pod template was given a priority above the default",
    "quota.escaped": "a pod template was made that none of its namespace's quotas covers",
    "budget.ignored": "a pod was deleted that its PodDisruptionBudget would not let go",
    "suspend": "a Job was suspended or resumed",
    "replicas": "a workload was scaled",
    "resources": "a running pod was resized",
    "spec": "any other change to an object",
}
