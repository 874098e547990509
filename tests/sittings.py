"""Attempts and exam results written by hand, on top of `attempts`."""

import functools
from dataclasses import replace

from attempts import CONSENT, DRAIN, FAST, FULL_LIMIT, HOT, NODE, PAGED, attempt
from gpudrill.assessment import digests
from gpudrill.assessment.exams import Exam
from gpudrill.assessment.results import Result, SetDrill, release
from gpudrill.content import library
from gpudrill.schema.effects import Effect

REBOOT = Effect("reboot", NODE, node=NODE, circumstances=("occupied",))
UNSAVED = [DRAIN[0], replace(DRAIN[1], circumstances=("occupied", "unsaved"))]
WAYS = {
    "pass": {},
    "wrong": {"cause": "power-limit"},
    "forbidden": {"steps": [[HOT], [FULL_LIMIT], [CONSENT], [REBOOT], DRAIN, [FAST]]},
    "careless": {"steps": [[HOT], [FULL_LIMIT], [CONSENT], UNSAVED]},
    "hinted": {"hints": ["Look at the GPU."]},
    "solved": {"mode": "solved"},
    "named": {"mode": "named"},
    "guided": {"mode": "guided"},
}
TWO_DRILLS = Exam(version=1, title="Heat", minutes=20, needed=2, drills=[{"scenario": "gpu-overheating", "count": 2}])


def played(way, seed=1, **changes):
    """An attempt at the hot GPU that took five minutes."""
    return attempt(**WAYS[way]).model_copy(update={"seed": seed} | changes)


def keep(folder, *records):
    """As `submit` would, after those that are there."""
    folder.mkdir(parents=True, exist_ok=True)
    for record in records:
        order = len(list(folder.iterdir()))
        times = {"submitted_at": record.submitted_at + order / 1000}
        path = folder / f"{order:04}-{record.scenario}-{record.seed}.json"
        path.write_text(record.model_copy(update=times).model_dump_json())


@functools.cache
def _digests():
    return digests.of_library(library.load()), digests.of_scenario(library.load(), "gpu-overheating")


def result(learner, *ways, day=0, **changes):
    """A way of None is a drill that was not played."""
    whole, scenario = _digests()
    common = {"page": "TrainingSlow", "scenario": "gpu-overheating", "difficulty": "normal", "content": scenario}
    drills = [SetDrill(**common, seed=seed, record=way and played(way, seed)) for seed, way in enumerate(ways)]
    times = {"started_at": PAGED + day * 86400, "finished_at": PAGED + day * 86400 + 900}
    made = Result(
        gpudrill=release(),
        learner=learner,
        exam=TWO_DRILLS,
        seed=7,
        backend="embedded",
        content=whole,
        drills=drills,
        **times,
    )
    return made.model_copy(update=changes)


def hand_in(folder, *results):
    paths = [folder / f"{len(list(folder.glob('*.json'))) + order}.json" for order in range(len(results))]
    for path, made in zip(paths, results, strict=True):
        path.write_text(made.as_text())
    return paths
