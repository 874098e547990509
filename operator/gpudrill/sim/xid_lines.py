"""What the driver logs for some Xids, which the model and the overlay on real GPUs share."""

import random

Xid = tuple[int, str]

CONTAINED: Xid = (94, "Contained: SM (0x1). RST: No, D-RST: No")
# Each recovery action as nvidia-smi words it, and as Xid 154 does.
_ACTIONS = {
    "None": "0x0 (None)",
    "Reset": "0x1 (GPU Reset Required)",
    "Reboot": "0x2 (Node Reboot Required)",
    "Drain and Reset": "0x4 (Drain and Reset)",
}


def recovery(old: str, new: str) -> Xid:
    return 154, f"GPU recovery action changed from {_ACTIONS[old]} to {_ACTIONS[new]}"


def double_bit_error(address: int, *, remapped: bool) -> list[Xid]:
    error = (
        "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at "
        f"physAddr {address:#x} partition 2, subpartition 1."
    )
    marked = (63, f"Row Remapper: New row ({address:#018x}) marked for remapping, reset gpu to activate.")
    failed = (64, f"Row Remapper Error: ({address:#018x}) - All reserved rows for bank are remapped")
    return [(48, error), marked if remapped else failed]


def bad_address(rng: random.Random) -> list[Xid]:
    unit = f"(GPC {rng.randrange(8)}, TPC {rng.randrange(8)}, SM 0)"
    return [
        (13, f"Graphics SM Warp Exception on {unit}: Out Of Range Address"),
        (13, f"Graphics SM Global Exception on {unit}: Multiple Warp Errors"),
        (43, f"pid={rng.randint(200_000, 790_000)}, name=python3, channel 0x00000008"),
    ]
