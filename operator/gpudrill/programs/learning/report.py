"""What the contrastive trainer logs and exports, beyond what every trainer does."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from gpudrill.programs.learning import pairs, reference
from gpudrill.programs.learning.towers import Recipe, Step
from gpudrill.schema.snapshot import Sample

if TYPE_CHECKING:
    from gpudrill.programs.learning.contrastive import ContrastiveTrainer


def settings(recipe: Recipe) -> str:
    return "recipe: " + " ".join(f"--{name.replace('_', '-')}={value}" for name, value in asdict(recipe).items())


def progress(step: Step) -> str:
    return (
        f"loss {step.loss:.3f} (reference {reference.expected(step.number).loss:.3f}) | lr {step.lr:.3g} | "
        f"grad_norm {step.grad_norm:.3g} | loss_scale {step.loss_scale:g}{'' if step.applied else ' (step skipped)'}"
    )


def gradients(trainer: "ContrastiveTrainer") -> str:
    step = trainer.recent[-1]
    image, text = step.tower_norms
    return (
        f"gradients at step {step.number} | zeros {step.zeros:.1%} | image {image:.3g} | text {text:.3g} | "
        f"peak by rank {' '.join(f'{norm:.3g}' for norm in _peaks(trainer))}"
    )


def validation(trainer: "ContrastiveTrainer") -> str:
    score, step = trainer.score, trainer.scored_step
    return (
        f"validation at step {step} | recall@1 {score.recall:.3f} (reference {reference.expected(step).score:.3f}) | "
        f"val_loss {score.loss:.3f} | epoch {_epoch(trainer):.1f}"
    )


def _epoch(trainer: "ContrastiveTrainer") -> float:
    return trainer.towers.steps * pairs.BATCH / pairs.size(trainer.towers.recipe.data_fraction)


def _peaks(trainer: "ContrastiveTrainer") -> list[float]:
    """Each rank's largest recent gradient norm."""
    norms, ranks = np.max([step.shard_norms for step in trainer.recent], axis=0), len(trainer.process.spec.gpus)
    return [float(norms[rank::ranks].max()) for rank in range(min(ranks, len(norms)))]


def samples(trainer: "ContrastiveTrainer") -> Iterator[Sample]:
    step, process = trainer.recent[-1], trainer.process
    loss, score = reference.expected(step.number).loss, reference.expected(trainer.scored_step).score
    for name, value, meaning in (
        ("reference_loss", loss, "Training loss of the reference run at this step."),
        ("validation_loss", trainer.score.loss, "Image-to-text loss at the latest validation."),
        ("validation_score", trainer.score.recall, "Image-to-text recall@1 at the latest validation."),
        ("reference_score", score, "Validation score of the reference run at the same step."),
        ("epoch", _epoch(trainer), "The steps so far, as passes over the data in use."),
        ("learning_rate", step.lr, "Learning rate at the latest step."),
        ("loss_scale", step.loss_scale, "Loss scale at the latest step."),
        ("grad_norm", step.grad_norm, "Gradient norm at the latest step, before clipping."),
        ("grad_zero_ratio", step.zeros, "Share of the activation gradients that were exactly zero."),
    ):
        yield _gauge(name, meaning, value)
    for tower, norm in zip(("image", "text"), step.tower_norms, strict=True):
        yield _gauge("tower_grad_norm", "Gradient norm of one tower at the latest step.", norm, tower=tower)
    meaning = "Largest recent gradient norm of one rank, before the all-reduce."
    for rank, (gpu, norm) in enumerate(zip(process.spec.gpus, _peaks(trainer), strict=False)):
        yield _gauge("rank_grad_norm", meaning, norm, Hostname=process.host.name, gpu=str(gpu), rank=str(rank))


def _gauge(name: str, meaning: str, value: float, **labels: str) -> Sample:
    return Sample(f"training_{name}", "gauge", meaning, float(f"{value:.6g}"), tuple(labels.items()))
