"""The trainer's command line, and what it says about the work."""

import argparse
from collections.abc import Iterable

from gpudrill.programs.options import Parser, count, positive
from gpudrill.programs.training import shards
from gpudrill.programs.training.ramp import ramp
from gpudrill.programs.volumes import storage_path
from gpudrill.schema.report import ContainerSpec


def parser(models: Iterable[str]) -> Parser:
    parser = Parser("train.py")
    parser.add_argument("--model", choices=sorted(models), required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--workers", type=count, default=4)
    parser.add_argument("--checkpoint-dir", default="/workspace/checkpoints")
    parser.add_argument("--checkpoint-minutes", type=count, default=30)
    parser.add_argument("--nnodes", type=count, default=1)
    parser.add_argument("--run-name")
    parser.add_argument("--micro-batch-size", type=positive)
    parser.add_argument("--max-seq-len", type=positive)
    parser.add_argument("--activation-checkpointing", action="store_true")
    parser.add_argument("--index", choices=("array", "list"), default="array")
    parser.add_argument("--cache-dir")
    parser.add_argument("--batch-ramp", type=ramp)
    shards.add_arguments(parser)
    return parser


def work_key(spec: ContainerSpec, options: argparse.Namespace) -> str:
    """A run that has no name is known by its checkpoint folder."""
    run = options.run_name or storage_path(spec, options.checkpoint_dir) or "unsaved"
    return f"{spec.namespace} train {options.model} {run}"
