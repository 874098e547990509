"""The state and the error counts of a GPU's NVLinks, for nvidia-smi and dcgmi alike."""

from gpudrill.evidence import gpus
from gpudrill.nodeshell.gpu import board
from gpudrill.nodeshell.tool import Line
from gpudrill.schema.snapshot import NodeSnapshot

_AT_FAILURE = {"Replay": 1874, "Recovery": 3, "CRC": 2291}


def is_up(node: NodeSnapshot, gpu: int, link: int) -> bool:
    return node.links.nvlinks_down.get(gpu) != link


def errors(node: NodeSnapshot, gpu: int, link: int, kind: str) -> int:
    """A sound link makes none. `kind` begins with Replay, Recovery or CRC."""
    return 0 if is_up(node, gpu, link) else _AT_FAILURE[kind.partition(" ")[0]]


def line(node: NodeSnapshot, gpu: int, link: int, text: str, value: object) -> Line:
    return Line(text, (board.shows(node, gpu, gpus.NVLINK_UP, is_up(node, gpu, link), str(value)),))
