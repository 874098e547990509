"""Checkpoints that hold the weights, so that a run resumed from damaged ones stays damaged."""

from gpudrill.programs.learning import reference
from gpudrill.programs.learning.towers import Towers
from gpudrill.programs.options import BadArguments
from gpudrill.programs.trainer import Trainer
from gpudrill.programs.training.checkpoints import Checkpoints
from gpudrill.programs.training_run import Run
from gpudrill.sim.storage import Checkpoint


class WeightCheckpoints(Checkpoints):
    kept = 360

    def __init__(self, trainer: Trainer, towers: Towers) -> None:
        super().__init__(trainer)
        self._towers = towers
        self._own: list[Checkpoint] = []

    def choose(self, present: dict[int, Checkpoint]) -> int | None:
        wanted = self.trainer.options.resume_from
        steps = sorted(step for step, checkpoint in present.items() if checkpoint.weights is not None)
        if wanted == "latest":
            return max(steps, key=lambda step: present[step].at, default=None)
        if wanted == "best":
            return max(steps, key=lambda step: present[step].score, default=None)
        named = wanted.removeprefix(self.directory).removesuffix("state.pt").strip("/")
        for step in steps:
            if f"step-{step}" == named:
                return step
        raise BadArguments(f"train.py: error: argument --resume-from: no checkpoint {wanted!r} in {self.directory}")

    def load(self, checkpoint: Checkpoint) -> None:
        if checkpoint.weights is not None:
            self._towers.weights, self._towers.steps = checkpoint.weights, checkpoint.step

    def capture(self, run: Run) -> Checkpoint:
        checkpoint = super().capture(run)
        checkpoint.weights, checkpoint.score = self._towers.weights, self._towers.validate().recall
        checkpoint.damaged = self.trainer.ruined or reference.is_behind(checkpoint.step, checkpoint.score)
        self._own.append(checkpoint)
        return checkpoint

    def condemn(self) -> None:
        """Count every checkpoint of this run as damaged, though the damage did not show in the first ones."""
        for checkpoint in self._own:
            checkpoint.damaged = True
