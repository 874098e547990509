"""The fields about GPU hardware, power and cooling."""

FACTS: dict[str, str] = {
    "clock.sm": "a GPU's SM clock, MHz",
    "clock.share": "a GPU's SM clock over its highest",
    "temperature": "a GPU's core temperature, C",
    "power.draw": "a GPU's power draw, W",
    "power.limit": "a GPU's power limit, W",
    "power.share": "a GPU's power limit over its default limit",
    "compute.mode": "a GPU's compute mode: Default, Exclusive_Process or Prohibited",
    "throttle.thermal": "whether a GPU is slowed for heat",
    "throttle.power": "whether a GPU is slowed by its power limit",
    "throttle.brake": "whether the chassis is braking a GPU",
    "throttle.locked": "whether the driver gives a clock setting as a reason; a lock need not show as one",
    "utilization": "a GPU's or a workload's GPU utilisation, percent",
    "reachable": "whether a GPU answers on the PCIe bus",
    "xid": "the number of an Xid on a GPU",
    "xid.age": "how long ago an Xid in a GPU's kernel log was, minutes",
    "xid.count": "how many Xids of one number a GPU had in five minutes",
    "remap.failed": "whether a GPU has failed to remap a memory row",
    "recovery.action": "what the driver says that a GPU needs: None, Reset, Reboot or Drain and Reset",
    "supply.failed": "whether a power supply of a node has failed",
    "batch.size": "the samples that each GPU of a trainer takes in a step",
    "throughput": "a trainer's samples a second over its best of the last hour; 1 is normal",
    "cuda.fault": "the CUDA error that ended a trainer, as the runtime words it",
    "remap.pending": "whether a GPU has a memory row waiting to be remapped",
    "ecc.uncorrectable": "a GPU's volatile count of uncorrectable errors",
    "pcie.width": "a GPU's PCIe link width, lanes",
    "diagnostic": "a GPU's result in an active diagnostic: pass or fail",
    "inlet.temperature": "the inlet temperature of a node, or of one in a rack, C",
}

STATES: dict[str, str] = {
    "healthy": "whether a node or a GPU is free of hardware faults and changed settings",
    "faulty": "whether a node has a hardware fault that no setting, module or package explains",
    "overheated": "whether any GPU of a rack is slowed for heat",
}

EFFECTS: dict[str, str] = {
    "diagnostic": "a load test was run",
    "power.limit": "a GPU's power limit was set",
    "clocks": "a GPU's clocks were locked or released",
    "compute.mode": "a GPU's compute mode was set",
    "persistence": "a GPU's persistence mode was set",
}
