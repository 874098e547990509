"""The GPU-hours that an incident cost count work that was done and is of no use."""

import pytest

from bench import Bench


def hours_since_the_fault(bench):
    incident = bench.incident
    return incident.work[incident.roles["job"]].gpus * (bench.world.now - incident.onset) / 3600


def test_a_run_that_trained_on_nan_lost_all_of_that_time():
    bench = Bench("bf16-model-in-fp16", 51012, "hard")
    assert hours_since_the_fault(bench) > 5
    assert bench.incident.gpu_hours_lost() == pytest.approx(hours_since_the_fault(bench), abs=0.7)


def test_a_spike_that_passed_does_not_make_the_run_useless():
    bench = Bench("one-bad-shard")
    assert bench.incident.gpu_hours_lost() < hours_since_the_fault(bench) / 10


def test_a_run_that_is_stopped_loses_what_it_had_not_saved():
    bench = Bench("batch-size-raised")
    pods = [process for process in bench.world.running() if process.spec.workload == bench.incident.roles["job"]]
    unsaved = sum(len(process.spec.gpus) * process.program.unsaved_seconds for process in pods) / 3600
    assert (bench.incident.gpu_hours_lost(), unsaved > 1) == (0, True)
    for process in pods:
        process.end(137)
    assert bench.incident.gpu_hours_lost() == pytest.approx(unsaved, rel=0.1)
