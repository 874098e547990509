"""The trainer's own series."""

from typing import TYPE_CHECKING

from gpudrill.schema.snapshot import Sample

if TYPE_CHECKING:
    from gpudrill.programs.trainer import Trainer


def samples(trainer: "Trainer") -> tuple[Sample, ...]:
    run = trainer.run
    if run is None or not trainer.training:
        return ()
    rate = run.model.samples * run.gpus / run.step_seconds
    return (
        Sample("training_step", "gauge", "The step that the run has reached.", int(run.step)),
        Sample("training_step_seconds", "gauge", "Duration of the latest step.", round(run.step_seconds, 4)),
        Sample(
            "training_step_baseline_seconds",
            "gauge",
            "Duration of a step in the reference run.",
            round(trainer.model.step_seconds, 4),
        ),
        Sample(
            "training_data_wait_seconds",
            "gauge",
            "Time that the latest step waited for input.",
            round(trainer.member.data_wait, 4),
        ),
        Sample("training_samples_per_second", "gauge", "Throughput of the whole run.", round(rate, 2)),
        Sample("training_batch_size", "gauge", "Samples that each GPU takes in a step.", run.model.samples),
        Sample("training_loss", "gauge", "Training loss at the latest step.", round(trainer.log.loss(run.step), 4)),
        Sample("training_unsaved_seconds", "gauge", "Time since the last checkpoint.", round(trainer.unsaved_seconds)),
    )
