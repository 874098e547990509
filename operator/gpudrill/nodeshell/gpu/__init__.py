"""A node's GPU and fabric tools, and the files that the same drivers keep."""

from gpudrill.nodeshell.gpu.dcgmi import main as dcgmi
from gpudrill.nodeshell.gpu.options import reporting
from gpudrill.nodeshell.gpu.smi import main as smi
from gpudrill.nodeshell.tool import Line, Tool
from gpudrill.schema.snapshot import NodeSnapshot

TOOLS: tuple[Tool, ...] = (
    Tool("nvidia-smi", "-L, -i, -q", reporting(smi.run), in_container=True, needs_gpus=True),
    Tool("dcgmi", "diag", reporting(dcgmi.run)),
)


def files(node: NodeSnapshot) -> dict[str, list[Line]]:
    return {}
