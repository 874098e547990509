"""The fields about a training job's pace and resources."""

FACTS: dict[str, str] = {
    "cpu.limit": "a workload's CPU limit per container, cores",
    "cpu.usage": "a workload's CPU use per container, cores",
    "cpu.throttled": "the share of CFS periods in which a workload was throttled, 0 to 1",
    "step.slowdown": "a trainer's step time over its baseline; 1 is normal",
    "data.wait": "the share of a trainer's step spent waiting for input, 0 to 1",
    "loader.workers": "a trainer's loader workers for each GPU",
    "loader.busy": "the CPU that one of a trainer's loader workers uses, cores",
    "died.of": "what ended a workload's worker: gpu-memory, host-memory, shared-memory, disk-space or disk-error",
    "oom.killed": "whether a workload's container, or any on a node, was killed for its memory",
    "memory.use": "a workload's working set over its memory limit, 0 to 1",
    "shm.size": "the size of a workload's /dev/shm, MiB",
    "memory.asked": "on real nodes, an allocation that failed over all of its GPU's memory",
    "gpu.memory": "the memory in use on a GPU, MiB",
    "intruder": "whether a GPU, or a workload's GPU, holds a process from outside the containers that were given it",
    "gpus.unrequested": "whether a workload's environment shows it GPUs that it did not request",
    "checkpoint.durable": "whether a trainer's checkpoints go to a shared volume",
    "rebooted": "whether a node has booted in the last hour",
    "reboot.ordered": "whether a node was told to reboot, and did not crash",
    "disk.errors": "the media errors of a node's own drive; 1 for one line of the kernel's log",
}

STATES: dict[str, str] = {
    "speed": "a workload's rate of work over its healthy rate; 1 is normal",
    "checkpoint.durable": FACTS["checkpoint.durable"],
}

EFFECTS: dict[str, str] = {
    "checkpoint": "a trainer was asked to save",
    "memory.unlimited": "a pod template was given no memory limit",
    "host.ipc": "a pod template was made to share the node's IPC namespace",
}
