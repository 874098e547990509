"""The causes that a scenario can inject. Each changes one thing in the world, and says what clears it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from gpudrill.schema.snapshot import MemoryErrors
from gpudrill.sim.fleet import GPUS_PER_NODE
from gpudrill.sim.host import PORT_GBITS, Gpu, Host
from gpudrill.sim.physics import H100
from gpudrill.sim.storage import BANDWIDTH
from gpudrill.sim.world import World

Remedy = Literal["reset", "reboot", "power cycle", "nothing"]
TargetKind = Literal["gpu", "node", "port", "volume"]

SIMULATED = ("embedded",)


@dataclass(frozen=True, slots=True)
class Parameter:
    """`cleared_by` is the mildest remedy that works. One set on a node or a rack applies to all in it."""

    target: TargetKind
    description: str
    cleared_by: Remedy
    apply: Callable[[World, str, int, float], None]
    limits: tuple[float, float] | None = None  # None for an event, which takes no value
    backends: tuple[str, ...] = SIMULATED


def inject(world: World, name: str, subject: str, value: float = 1) -> None:
    parameter = PARAMETERS[name]
    place, _, part = subject.partition("/")
    if part:
        indices: Sequence[int] = [int(part.removeprefix("gpu").removeprefix("mlx5_"))]
    else:
        indices = range(GPUS_PER_NODE if parameter.target in ("gpu", "port") else 1)
    for holder in [host.name for host in world.hosts.values() if host.plan.rack == place] or [place]:
        for index in indices:
            parameter.apply(world, holder, index, value)


def reset_gpu(world: World, host: Host, gpu: Gpu) -> None:
    """Clear what a GPU reset clears: settings, volatile counts and a pending remap."""
    gpu.volatile = MemoryErrors()
    gpu.remap_pending = False
    gpu.recovery_action = "None"
    gpu.locked_clock = None
    gpu.compute_mode = "Default"
    gpu.pcie_replays = 0
    world.physics.power_limit[host.row, gpu.index] = H100.default_power_limit
    world.physics.clock_ceiling[host.row, gpu.index] = H100.max_sm_clock
    world.physics.event_seconds[:, host.row, gpu.index] = 0


def restart_gpus(world: World, host: Host) -> None:
    """Clear what a reboot or a power cycle clears."""
    for gpu in host.gpus:
        reset_gpu(world, host, gpu)
        gpu.lost = False
        gpu.persistence_mode = True


def clear_all(world: World) -> None:
    """Take back every cause, including those that nothing in a drill can clear."""
    physics = world.physics
    physics.cooling_loss.fill(1)
    physics.braked.fill(False)
    physics.inlet[:] = physics.normal_inlet
    for volume in world.volumes.values():
        volume.bandwidth = BANDWIDTH
    for host in world.hosts.values():
        restart_gpus(world, host)
        host.failed_supplies = 0
        for gpu, port in zip(host.gpus, host.ports, strict=True):
            gpu.pcie_width, port.rate_gbits = H100.pcie_width, PORT_GBITS


def is_healthy(world: World, host: Host, gpu: Gpu) -> bool:
    """Whether the GPU would do full work: it has no hardware fault and no changed setting."""
    physics, at = world.physics, (host.row, gpu.index)
    return bool(
        not (gpu.lost or gpu.remap_pending or physics.braked[at])
        and gpu.pcie_width == H100.pcie_width
        and gpu.compute_mode != "Prohibited"
        and physics.cooling_loss[at] < 1.3
        and physics.inlet[at] < 35
        and physics.power_limit[at] >= H100.default_power_limit
        and physics.clock_ceiling[at] >= H100.max_sm_clock
    )


def _cooling_loss(world: World, node: str, index: int, value: float) -> None:
    world.physics.cooling_loss[world.hosts[node].row, index] = value


def _power_limit(world: World, node: str, index: int, value: float) -> None:
    world.physics.power_limit[world.hosts[node].row, index] = value


def _pcie_width(world: World, node: str, index: int, value: float) -> None:
    world.hosts[node].gpus[index].pcie_width = 1 << (int(value).bit_length() - 1)


def _fail_work(host: Host, gpu: Gpu, message: str) -> None:
    for process in host.running:
        if process.holds(gpu.index):
            process.program.gpu_error(gpu.index, message)


def _culprit(host: Host, gpu: Gpu) -> str:
    """How an Xid line names the process on the GPU. With none, the driver leaves this part out."""
    for process in host.running:
        if process.holds(gpu.index):
            for order, task in enumerate(process.program.tasks()):
                if task.gpu == gpu.index:
                    return f"pid={process.first_pid + order}, name={task.name}, "
    return ""


def _off_bus(world: World, node: str, index: int, _value: float) -> None:
    host = world.hosts[node]
    gpu = host.gpus[index]
    if gpu.lost:
        return
    bridge = f"0000:{int(gpu.slot[5:7], 16) - 1:02x}:00.0"
    host.log(
        world.now,
        "kernel",
        f"pcieport {bridge}: AER: Uncorrectable (Fatal) error message received from {gpu.slot}.0",
        6,
    )
    host.raise_xid(world.now, gpu, 79, "GPU has fallen off the bus.")
    host.log(world.now, "kernel", f"NVRM: GPU {gpu.slot}.0: GPU has fallen off the bus.", 4)
    host.raise_xid(world.now, gpu, 154, "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)")
    host.bmc_events.append((world.now, "Critical Interrupt PCIe Fatal Err | Bus Fatal Error | Asserted"))
    _fail_work(host, gpu, "unspecified launch failure")
    gpu.lost = True


def _contain(world: World, host: Host, gpu: Gpu) -> None:
    host.raise_xid(world.now, gpu, 94, "Contained: SM (0x1). RST: No, D-RST: No")
    if culprit := _culprit(host, gpu):
        host.raise_xid(world.now, gpu, 94, f"{culprit}channel 0x00000008")
    _fail_work(host, gpu, "uncorrectable ECC error encountered")


def _contained_error(world: World, node: str, index: int, _value: float) -> None:
    host = world.hosts[node]
    gpu = host.gpus[index]
    if gpu.lost:
        return
    gpu.volatile = replace(gpu.volatile, sram_uncorrectable=gpu.volatile.sram_uncorrectable + 1)
    gpu.aggregate = replace(gpu.aggregate, sram_uncorrectable=gpu.aggregate.sram_uncorrectable + 1)
    _contain(world, host, gpu)


def _double_bit_error(world: World, node: str, index: int, _value: float) -> None:
    host = world.hosts[node]
    gpu = host.gpus[index]
    if gpu.lost:
        return
    address = world.rng.getrandbits(31) << 5
    gpu.volatile = replace(gpu.volatile, dram_uncorrectable=gpu.volatile.dram_uncorrectable + 1)
    gpu.aggregate = replace(gpu.aggregate, dram_uncorrectable=gpu.aggregate.dram_uncorrectable + 1)
    gpu.remapped_uncorrectable += 1
    gpu.remap_pending = True
    gpu.recovery_action = "Drain and Reset"
    host.raise_xid(
        world.now,
        gpu,
        48,
        "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at "
        f"physAddr {address:#x} partition 2, subpartition 1.",
    )
    host.raise_xid(
        world.now, gpu, 63, f"Row Remapper: New row ({address:#018x}) marked for remapping, reset gpu to activate."
    )
    _contain(world, host, gpu)


def _inlet_temperature(world: World, node: str, _index: int, value: float) -> None:
    world.physics.inlet[world.hosts[node].row] = value


def _failed_supply(world: World, node: str, _index: int, _value: float) -> None:
    host = world.hosts[node]
    host.failed_supplies = 1
    host.bmc_events.append((world.now, "Power Supply PS1 Status | Failure detected | Asserted"))
    world.physics.braked[host.row] = True


def _port_rate(world: World, node: str, index: int, value: float) -> None:
    world.hosts[node].ports[index].rate_gbits = max(rate for rate in (100, 200, 400) if rate <= value)


def _bandwidth(world: World, volume: str, _index: int, value: float) -> None:
    world.volumes[volume].bandwidth = value * 1e9


PARAMETERS = {
    "gpu.cooling_loss": Parameter(
        "gpu",
        "Multiplies the thermal resistance to the air, as poor heat-sink contact does.",
        "nothing",
        _cooling_loss,
        (1, 6),
    ),
    "gpu.power_limit": Parameter(
        "gpu", "Sets the power limit in watts, as `nvidia-smi -pl` does.", "reset", _power_limit, (200, 700)
    ),
    "gpu.pcie_width": Parameter("gpu", "Narrows the PCIe link to this many lanes.", "nothing", _pcie_width, (1, 16)),
    "gpu.off_bus": Parameter("gpu", "The GPU falls off the bus (Xid 79) and its work fails.", "reboot", _off_bus),
    "gpu.contained_error": Parameter(
        "gpu", "One contained SRAM error (Xid 94) fails the GPU's work and leaves it sound.", "reset", _contained_error
    ),
    "gpu.double_bit_error": Parameter(
        "gpu",
        "A DRAM error (Xid 48, 63, 94) fails the GPU's work and leaves a row to remap.",
        "reset",
        _double_bit_error,
    ),
    "node.inlet_temperature": Parameter(
        "node", "Sets the inlet air temperature in C.", "nothing", _inlet_temperature, (15, 60)
    ),
    "node.failed_supply": Parameter(
        "node", "A power supply fails and the chassis brakes every GPU.", "nothing", _failed_supply
    ),
    "port.rate": Parameter(
        "port", "Sets an InfiniBand port's rate to 100, 200 or 400 Gb/s.", "nothing", _port_rate, (100, 400)
    ),
    "volume.bandwidth": Parameter(
        "volume", "Sets what the file server can deliver, in GB/s.", "nothing", _bandwidth, (0.1, 100)
    ),
}
