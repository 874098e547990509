"""What the driver does about an error on a GPU: it logs Xids, fails the work there and names a recovery action."""

from gpudrill.sim import xid_lines
from gpudrill.sim.host import Gpu, Host
from gpudrill.sim.world import World


def fail_work(host: Host, gpu: Gpu, message: str) -> None:
    for process in host.running:
        if process.holds(gpu.index):
            process.program.gpu_error(gpu.index, message)


def culprit(host: Host, gpu: Gpu) -> str:
    """How an Xid line names the process on the GPU. With none, the driver leaves this part out."""
    for process in host.running:
        if process.holds(gpu.index):
            for order, task in enumerate(process.program.tasks()):
                if task.gpu == gpu.index:
                    return f"pid={process.first_pid + order}, name={task.name}, "
    return ""


def require(world: World, host: Host, gpu: Gpu, action: str) -> None:
    """Name what the GPU needs. Nothing milder takes the place of a reset that it already needs."""
    if gpu.recovery_action != action and (gpu.recovery_action != "Reset" or action == "Reboot"):
        host.raise_xid(world.now, gpu, *xid_lines.recovery(gpu.recovery_action, action))
        gpu.recovery_action = action


def page_fault(world: World, host: Host, gpu: Gpu) -> None:
    """A kernel has read an address that is not mapped. The GPU is none the worse."""
    address = f"{0x7F00 | world.rng.getrandbits(8):#x}_{world.rng.getrandbits(20):05x}000"
    host.raise_xid(
        world.now,
        gpu,
        31,
        f"{culprit(host, gpu)}channel 0x00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS "
        f"GPCCLIENT_T1_{world.rng.randrange(16)} faulted @ {address}. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ",
    )
    fail_work(host, gpu, "an illegal memory access was encountered")
