"""What a training run computes."""

import math
import re
from collections.abc import Iterator
from statistics import median

from gpudrill.evidence.field import Amount, Flag, Series
from gpudrill.evidence.sources import STAMP, TRAINERS, Log, Readers, Surroundings, seconds
from gpudrill.evidence.subjects import Gpu, Workload
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import Object

reads = Readers()

_EXCESS = "METRIC{} / ignoring (rank, gpu) group_left () quantile without (rank, gpu) (0.5, METRIC)"
_NUMBER = r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan|inf)"
_LINE = re.compile(rf"^(?:\S+ )?{STAMP} INFO (.*)$", re.MULTILINE)
_LOSS = re.compile(rf"step \d+ \| loss {_NUMBER}")
_PROGRESS = re.compile(
    rf"\| loss {_NUMBER} \(reference {_NUMBER}\) \| lr {_NUMBER} \| grad_norm {_NUMBER} \| loss_scale {_NUMBER}"
)
_VALIDATION = re.compile(rf"\| recall@1 {_NUMBER} \(reference {_NUMBER}\) \| val_loss {_NUMBER} \| epoch {_NUMBER}")
_GRADIENTS = re.compile(rf"\| zeros {_NUMBER}% \| image {_NUMBER} \| text {_NUMBER} \| peak by rank (.+)")
_ACCURACY = re.compile(rf"validation at step \d+ \| accuracy {_NUMBER}")
_COST = re.compile(rf"reached the target after {_NUMBER} GPU-hours; full fine-tuning took {_NUMBER}")

LOSS = Amount[Workload]("loss", "a run's training loss", drifts=True, series=[Series("training_loss", "pod")])
LOSS_FINITE = Flag[Workload](
    "loss.finite",
    "whether a run's loss is a finite number",
    series=[Series("training_loss", "pod", "METRIC{} < bool Inf")],
)
LOSS_RATIO = Amount[Workload](
    "loss.ratio",
    "a run's training loss over the reference run's at the same step; 1 is normal",
    computed=True,
    series=[Series("training_loss", "pod", "METRIC{} / training_reference_loss")],
)
LOSS_SCALE = Amount[Workload](
    "loss.scale",
    "what a run multiplies its loss by before the backward pass",
    series=[Series("training_loss_scale", "pod")],
)
LOSS_SCALING = Flag[Workload]("loss.scaling", "whether a run's arguments turn loss scaling on")
VALIDATION_LOSS = Amount[Workload](
    "validation.loss", "a run's validation loss", drifts=True, series=[Series("training_validation_loss", "pod")]
)
VALIDATION_SCORE = Amount[Workload](
    "validation.score", "a run's validation score", drifts=True, series=[Series("training_validation_score", "pod")]
)
VALIDATION_GAP = Amount[Workload](
    "validation.gap",
    "how far a run's validation score is below the reference run's at the same step; 0 is normal",
    computed=True,
    series=[Series("training_validation_score", "pod", "training_reference_score - METRIC{}")],
)
LEARNING_RATE = Amount[Workload](
    "learning.rate", "a run's learning rate", series=[Series("training_learning_rate", "pod")]
)
GRAD_NORM = Amount[Workload](
    "grad.norm",
    "the norm of a run's gradient, or of one tower's or one rank's, before clipping",
    series=[Series("training_grad_norm training_tower_grad_norm training_rank_grad_norm", "pod")],
)
GRAD_ZEROS = Amount[Workload](
    "grad.zeros",
    "the share of a run's activation gradients that are exactly zero",
    "0 to 1",
    series=[Series("training_grad_zero_ratio", "pod")],
)
GRAD_BALANCE = Amount[Workload](
    "grad.balance",
    "the norm of the image tower's gradient over the text tower's",
    computed=True,
    series=[
        Series(
            "training_tower_grad_norm",
            "pod",
            "(METRIC{} and METRIC{tower='image'}) / ignoring (tower) METRIC{tower='text'}",
        )
    ],
)
GRAD_EXCESS = Amount[Gpu | Workload](
    "grad.excess",
    "the peak gradient norm of one GPU, or of any in a run, over the median of the run's GPUs",
    computed=True,
    series=[Series("training_rank_grad_norm", "gpu", _EXCESS), Series("training_rank_grad_norm", "pod", _EXCESS)],
)
IMAGE_WEIGHT = Amount[Workload]("image.weight", "the weight of the image-to-text term in a run's loss")
DATA_FRACTION = Amount[Workload]("data.fraction", "the share of its data set that a run trains on")
EPOCHS = Amount[Workload](
    "epochs",
    "how many passes over its data a run's steps come to",
    drifts=True,
    series=[Series("training_epoch", "pod")],
)
ACCURACY = Amount[Workload](
    "accuracy",
    "a fine-tune's validation accuracy",
    "0 to 1",
    drifts=True,
    series=[Series("finetune_validation_accuracy", "pod", "METRIC{} and METRIC{run='this'}")],
)
COST_RATIO = Amount[Workload](
    "cost.ratio",
    "a fine-tune's GPU-hours, in all or until it met its target, over those of full fine-tuning",
    computed=True,
    drifts=True,
    series=[
        Series(
            "finetune_gpu_hours finetune_gpu_hours_to_target",
            "pod",
            "(METRIC{} and METRIC{run='this'})"
            " / ignoring (run, method) group_left () METRIC{run='earlier', method='full'}",
        )
    ],
)
_OF_FLAG = {"lr": LEARNING_RATE, "image-weight": IMAGE_WEIGHT, "data-fraction": DATA_FRACTION}


@reads.logs(*TRAINERS, "real/train")
def _lines(log: Log) -> Iterator[Fact]:
    for stamp, line in _LINE.findall(log.text):
        yield from _of_line(log.workload, line, seconds(stamp))


@reads.objects("pods", "jobs")
def _arguments(item: Object, around: Surroundings) -> Iterator[Fact]:
    for launch in around.launches(item):
        if launch.program == "ml/clip-trainer":
            yield from _settings(Workload.of(item), launch.arguments, None)


def _settings(job: Workload, text: str, at: float | None) -> Iterator[Fact]:
    for flag, value in re.findall(rf"--({'|'.join(_OF_FLAG)})[= ]{_NUMBER}", text):
        yield _OF_FLAG[flag].of(job, float(value), at)
    yield from (LOSS_SCALING.of(job, value != "none", at) for value in re.findall(r"--loss-scale[= ](\S+)", text))


def _of_line(job: Workload, line: str, at: float) -> Iterator[Fact]:
    amounts: list[tuple[Amount[Workload], float]] = []
    if found := _LOSS.match(line):
        yield LOSS_FINITE.of(job, math.isfinite(float(found[1])), at)
        amounts.append((LOSS, float(found[1])))
    if found := _PROGRESS.search(line):
        loss, reference, rate, norm, scale = map(float, found.groups())
        amounts += [
            (LOSS_RATIO, _ratio(loss, reference)),
            (LEARNING_RATE, rate),
            (GRAD_NORM, norm),
            (LOSS_SCALE, scale),
        ]
    elif found := _VALIDATION.search(line):
        score, reference, loss, epochs = map(float, found.groups())
        amounts += [(VALIDATION_SCORE, score), (VALIDATION_GAP, reference - score)]
        amounts += [(VALIDATION_LOSS, loss), (EPOCHS, epochs)]
    elif found := _GRADIENTS.search(line):
        zeros, image, text = map(float, found.groups()[:3])
        ranks = [float(norm) for norm in re.findall(_NUMBER, found[4])] or [math.nan]
        amounts += [(GRAD_ZEROS, zeros / 100), (GRAD_BALANCE, _ratio(image, text))]
        amounts += [(GRAD_EXCESS, _ratio(max(ranks), median(ranks)))]
        amounts += [(GRAD_NORM, norm) for norm in (image, text, *ranks)]
    elif found := _ACCURACY.match(line):
        amounts += [(ACCURACY, float(found[1]))]
        amounts += [(COST_RATIO, _ratio(float(own), float(full))) for own, full in _COST.findall(line)]
    else:
        yield from _settings(job, line, at)
    yield from (field.of(job, value, at) for field, value in amounts)


def _ratio(value: float, base: float) -> float:
    return value / base if base else math.nan
