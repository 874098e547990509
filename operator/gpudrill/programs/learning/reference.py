"""The reference run: the same model, trained with the default recipe on another order of the data."""

import functools
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from gpudrill.programs.learning.towers import Recipe, Towers

VALIDATION_STEPS = 5
TOLERANCE = 0.15  # how far a run's score may fall behind; manifests/monitoring/TrainingOffReference.yaml agrees
SMOOTHING = 3  # validations


@dataclass(frozen=True, slots=True)
class Expected:
    loss: float
    score: float


class _Curve:
    """Trained only as far as it is asked about. It depends on no seed, so every world shares one."""

    def __init__(self) -> None:
        self._towers = Towers(Recipe(), np.random.default_rng(0))
        self._points: list[Expected] = []

    def at(self, step: int) -> Expected:
        count = max(step // VALIDATION_STEPS, 1)
        while len(self._points) < count:
            loss = fmean([self._towers.step().loss for _ in range(VALIDATION_STEPS)])
            self._points.append(Expected(loss, self._towers.validate().recall))
        recent = self._points[max(count - SMOOTHING, 0) : count]
        return Expected(fmean(point.loss for point in recent), fmean(point.score for point in recent))


_curve = functools.cache(_Curve)


def expected(step: int) -> Expected:
    return _curve().at(step)


def is_behind(step: int, score: float) -> bool:
    return expected(step).score - score > TOLERANCE
