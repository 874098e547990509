"""`nvidia-smi mig`'s listings. MIG is off, so there are profiles and no instances."""

from gpudrill.nodeshell.gpu.options import Failure
from gpudrill.nodeshell.gpu.smi.device import NOT_FOUND, flags, select
from gpudrill.nodeshell.tool import Call, NotModelled

_MIG = flags(
    "nvidia-smi mig",
    ("-i --id=", "-lgi --list-gpu-instances", "-lci --list-compute-instances", "-lgip --list-gpu-instance-profiles"),
    "-h --help -gi --gpu-instance-id -ci --compute-instance-id -lgipp -lcip -lcipp -cgi --create-gpu-instance -dgi "
    "--destroy-gpu-instance -cci --create-compute-instance -dci --destroy-compute-instance -C",
)
_RULE = "+" + "-" * 79 + "+"
_HEADING = (
    _RULE,
    f"| {'GPU instance profiles:':<78}|",
    "| GPU   Name               ID    Instances   Memory     P2P    SM    DEC   ENC  |",
    "|                                Free/Total   GiB              CE    JPEG  OFA  |",
    "|" + "=" * 79 + "|",
)
# Name, id, instances, GiB, SMs, copy engines, video and JPEG decoders, optical flow engines.
_PROFILES = (
    ("1g.10gb", 19, 7, 9.75, 16, 1, 1, 0),
    ("1g.10gb+me", 20, 1, 9.75, 16, 1, 1, 1),
    ("1g.20gb", 15, 4, 19.62, 26, 1, 1, 0),
    ("2g.20gb", 14, 3, 19.62, 32, 2, 2, 0),
    ("3g.40gb", 9, 2, 39.5, 60, 3, 3, 0),
    ("4g.40gb", 5, 1, 39.5, 64, 4, 4, 0),
    ("7g.80gb", 0, 1, 79.25, 132, 8, 7, 1),
)


async def run(call: Call) -> int:
    options = _MIG.parse(call.args[1:])
    if not set(options) - {"-i"}:
        raise NotModelled("mig without -lgi, -lci or -lgip")
    devices = await select(call, options.get("-i"))
    if "-lgip" not in options:
        raise Failure(NOT_FOUND, "No MIG-enabled devices found.")
    await call.print(*_HEADING)
    for device in devices:
        for name, number, count, size, sms, copiers, decoders, flow in _PROFILES:
            await call.print(
                f"| {device.number:>3}  MIG {name:<15} {number:>2}     {count}/{count}        {size:<11.2f}No    "
                f"{sms:>3} {decoders:>5}     0   |",
                f"|{copiers:>64} {decoders:>5} {flow:>5}   |",
                _RULE,
            )
    return 0
