"""Every scenario's facts and outcome, on the bench.

`GPUDRILL_BENCH_SEEDS=4` tries more seeds, at every difficulty, and `GPUDRILL_BENCH_NODES=40` a large fleet.
"""

import os
import zlib
from types import SimpleNamespace

import pytest

from bench import CONTENT, Bench
from gpudrill.controller import steps
from gpudrill.controller.incident import Incident
from gpudrill.controller.simulated import ModelHardware
from gpudrill.evidence.catalogue import READINGS
from gpudrill.grading import evidence, outcome
from gpudrill.grading.case import paged
from gpudrill.sim.fleet import plan_fleet

SEEDS = int(os.environ.get("GPUDRILL_BENCH_SEEDS", "0"))
NODES = int(os.environ.get("GPUDRILL_BENCH_NODES", "6"))
LEVELS = ("easy", "normal", "hard")
# The bench has no Prometheus and no scheduler, and makes no events.
UNREAD = {"blocked.by", *(reading.field for readings in READINGS.values() for reading in readings)}


def plays():
    """By default each scenario is played once, at its mildest, on a seed that follows from its name."""
    for name in CONTENT.scenarios:
        if SEEDS:
            yield from ((name, seed, level) for seed in range(SEEDS) for level in LEVELS)
        else:
            yield name, zlib.crc32(name.encode()) % 100, "hard"


def is_seen(record, finding):
    return bool(evidence.entries_with(record, finding, record.journal))


def needs_a_live_lab(record, finding):
    read = {fact.field for entry in record.journal for fact in entry.facts}
    return any(predicate.field in UNREAD - read for predicate in finding.any)


@pytest.mark.parametrize(("name", "seed", "level"), list(plays()))
def test_work_is_healthy_until_the_fault_which_lasts_and_shows_itself_and_no_other(name, seed, level):
    bench = Bench(name, seed, level, nodes=NODES)
    assert min(bench.healthy_speeds.values()) > 0.95, bench.healthy_speeds

    left = paged(bench.left_alone())
    assert outcome.reached(left) == ("untouched" if "untouched" in left.key.outcomes else None), [
        outcome.shortfalls(left, name) for name in left.key.outcomes
    ]

    record = paged(bench.look())
    for finding in evidence.scored_findings(record):
        assert is_seen(record, finding) or needs_a_live_lab(record, finding), finding.says
    # A rival's sign may be there, as a hot rack has a hot GPU, if something else rules that rival out.
    excluded = {
        found.cause for found in record.key.rules_out if is_seen(record, found) or needs_a_live_lab(record, found)
    }
    for rival in record.rules.causes:
        if rival.cause not in (record.truth.cause, *excluded):
            assert not list(evidence.sightings(record, rival.shows.any, record.journal)), rival.shows.says


@pytest.mark.parametrize("name", CONTENT.scenarios if SEEDS else ["rdma-library-missing"])
def test_the_roles_do_not_depend_on_how_the_scheduler_breaks_ties(name):
    assert Bench(name, tie=0).incident.roles == Bench(name, tie=-1).incident.roles


@pytest.mark.parametrize(
    ("name", "edit", "pods"),
    [
        ("kernel-reads-out-of-bounds", None, 6),
        ("kernel-reads-out-of-bounds", {"spec": {"parallelism": 1}}, 1),
        ("rdma-library-missing", None, 2),
    ],
)
def test_a_job_that_filled_its_pool_is_as_large_when_it_is_submitted_again(name, edit, pods):
    world = SimpleNamespace(hosts={plan.name: SimpleNamespace(plan=plan) for plan in plan_fleet(10)})
    stage = SimpleNamespace(hardware=ModelHardware(world, None))
    incident = Incident.begin(stage, name, CONTENT.scenarios[name], 1)
    (run,) = (step.run for step in incident.scenario.steps if step.run)
    manifest = steps.manifest_of(incident, run.model_copy(update={"edit": edit or run.edit}), CONTENT.workloads)
    assert manifest["spec"]["parallelism"] == pods
