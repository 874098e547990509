"""The server's command line, and the sizes that follow from it."""

import argparse
import functools
import math
import re
from dataclasses import dataclass

from gpudrill.programs.options import Imitation, count
from gpudrill.schema.report import ContainerSpec

LONGEST_CONTEXT = 131_072
KV_HEADS = 8
DEFAULT_MODEL = "Qwen/Qwen3-0.6B"
EVERY_ADDRESS = ("0.0.0.0", "::")
_COMMANDS = (["vllm", "serve"], ["python", "-m", "vllm.entrypoints.openai.api_server"])
_SCALES = {"k": 1000, "K": 1024, "m": 1000**2, "M": 1024**2}
_WIDE_TYPES = ("float32", "float")
# Billions of parameters, and the layers and head size of a model near that size.
_SHAPES = {1: (16, 64), 3: (28, 128), 8: (32, 128), 14: (48, 128), 32: (64, 128), 70: (80, 128), 405: (126, 128)}
_WEIGHT_BYTES = {"fp8": 1, "awq": 0.55, "gptq": 0.55}


@dataclass(frozen=True, slots=True)
class Size:
    parameters: float
    weight_bytes: float
    token_bytes: int  # of the KV cache: a key and a value for each layer and head
    layers: int


def positive_number(text: str) -> int:
    """vLLM takes `32k` for 32,000 and `32K` for 32,768."""
    scale = _SCALES.get(text[-1:])
    if not 0 < (value := float(text[:-1]) * scale if scale else int(text)) < 1e9:
        raise ValueError(text)
    return math.ceil(value)


def arguments(spec: ContainerSpec) -> list[str] | None:
    """The server's arguments, or None if the container's command is not the server."""
    if not spec.command:
        return list(spec.args)
    program, *rest = (*spec.command, *spec.args)
    line = [re.sub(r"^python[\d.]*$", "python", program.rpartition("/")[2]), *rest]
    return next((line[len(start) :] for start in _COMMANDS if line[: len(start)] == start), None)


@functools.cache
def _parser() -> Imitation:
    parser = Imitation("vllm serve")
    parser.add_argument("model_tag", nargs="?")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--served-model-name")
    parser.add_argument("--host", choices=(*EVERY_ADDRESS, "127.0.0.1", "localhost", "::1"), default=EVERY_ADDRESS[0])
    parser.add_argument("--port", type=count, default=8000)
    parser.add_argument("--gpu-memory-utilization", type=float, default=0.9)
    parser.add_argument("--max-model-len", type=positive_number, default=LONGEST_CONTEXT)
    parser.add_argument("--max-num-seqs", type=positive_number, default=1024)
    parser.add_argument("--tensor-parallel-size", "-tp", type=positive_number, default=1)
    parser.add_argument("--dtype", choices=("auto", "bfloat16", "float16", "half", *_WIDE_TYPES), default="auto")
    parser.add_argument("--quantization", "-q", choices=tuple(_WEIGHT_BYTES))
    parser.add_argument("--kv-cache-dtype", choices=("auto", "fp8", "fp8_e4m3", "fp8_e5m2"), default="auto")
    parser.add_argument("--enable-prefix-caching", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--enforce-eager", action=argparse.BooleanOptionalAction, default=False)
    # These change nothing that the lab shows.
    for name in ("trust-remote-code", "disable-uvicorn-access-log", "disable-log-requests"):
        parser.add_argument(f"--{name}", action=argparse.BooleanOptionalAction)
    parser.add_argument("--enable-chunked-prefill", action="store_true")
    parser.add_argument("--seed", type=int)
    return parser


def parse(spec: ContainerSpec) -> argparse.Namespace:
    """As in vLLM, an option's name may have underscores for its hyphens."""
    words = (re.sub(r"^--[^=]+", lambda name: name[0].replace("_", "-"), word) for word in arguments(spec) or ())
    options = _parser().read(list(words))
    options.model = options.model_tag or options.model
    return options


def size_of(options: argparse.Namespace) -> Size:
    """A model's name gives its size, as in `llama-8b-instruct`. One that gives none has a billion parameters."""
    named = re.findall(r"(?<![\d.])(\d{1,4}(?:\.\d+)?)b(?![a-z])", options.model.lower())
    billions = max(float(named[-1]), 0.1) if named else 1
    layers, head = _SHAPES[min(_SHAPES, key=lambda known: abs(known - billions))]
    plain = 4 if options.dtype in _WIDE_TYPES else 2
    cached = plain if options.kv_cache_dtype == "auto" else 1
    weights = billions * 1e9 * _WEIGHT_BYTES.get(options.quantization, plain)
    return Size(billions * 1e9, weights, 2 * layers * KV_HEADS * head * cached, layers)
