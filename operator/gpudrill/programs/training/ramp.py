"""`--batch-ramp=STEP:SAMPLES`: from that step on, each GPU takes more samples a step.

The further samples go through in further passes, so a step takes longer and needs no more memory.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gpudrill.programs.training_run import Run

if TYPE_CHECKING:
    from gpudrill.programs.trainer import Trainer

MOST_SAMPLES = 4096


@dataclass(frozen=True, slots=True)
class Ramp:
    step: int
    samples: int


def ramp(text: str) -> Ramp:
    step, samples = map(int, text.split(":"))
    if step < 0 or not 0 < samples <= MOST_SAMPLES:
        raise ValueError(text)
    return Ramp(step, samples)


def follow(trainer: "Trainer", run: Run, seconds: float) -> float:
    """Give the run the batch that its step calls for, which can change part of the way through the seconds just past.

    Returns those of them that are still to be trained.
    """
    plan: Ramp | None = trainer.options.batch_ramp
    model = run.model
    if plan is None or model.samples == plan.samples:
        return seconds
    steps_left = plan.step - 1 - run.step
    if steps_left > 0:
        needed = steps_left * run.step_seconds
        if not 0 < needed <= run.working(seconds):
            return seconds
        trainer.train(run, needed)
        run.step, seconds = plan.step - 1, seconds - needed
    run.behind = seconds if trainer.training else 0
    when = "from" if trainer.training else "since"  # a run that resumes beyond the step begins with the larger batch
    trainer.tell_all(f"batch ramp: {model.samples} to {plan.samples} samples per GPU {when} step {plan.step}")
    run.behind, run.batch_from = 0, plan.step
    growth = plan.samples / model.samples
    run.model = replace(
        model,
        samples=plan.samples,
        compute_seconds=model.compute_seconds * growth,
        input_bytes=model.input_bytes * growth,
        input_cpu_seconds=model.input_cpu_seconds * growth,
    )
    return seconds
