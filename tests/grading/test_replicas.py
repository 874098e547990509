"""A fix to a service is verified by all its replicas, and never by the one that was well all along."""

from dataclasses import replace

import pytest

import worlds
from bench import Bench
from gpudrill.gateway import api_request
from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.grading import verification
from gpudrill.grading.case import paged
from gpudrill.kube.client import path_of
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact


@pytest.fixture(scope="module")
def shared():
    return Bench("batch-work-on-shared-gpu")


@pytest.fixture
def bench(shared):
    """One of the two replicas shares its GPU. Gives their names as `slow` and `quick`."""
    shared.journal.entries.clear()
    pods = shared.cluster.pods_of("serving/chat-api")
    pods.sort(key=lambda pod: pod["spec"]["nodeName"] != shared.incident.roles["node"])
    shared.slow, shared.quick = map(objects.key, pods)
    return shared


def verified_by(bench, *looks):
    for facts in looks:
        bench.journal.add_facts(bench.journal.open("a look", at=worlds.START + 60), facts)
    found = verification.verified(paged(bench.record().model_copy(update={"paged_at": worlds.START - 60})), "restored")
    return found and found[0].id


def log_of(bench, name):
    (process,) = (found for found in bench.world.running() if f"{found.spec.namespace}/{found.spec.pod}" == name)
    asked = api_request.parse("GET", path_of("Pod", name) + "/log", {}, {})
    facts = ApiFacts(bench.cluster, bench.directory).of_log(asked, process.lines[-1][1])
    return [replace(fact, at=None) for fact in facts]  # vLLM's lines have no year, and the bench's is not this one


def pace(pod, seconds, ago=0, implied=False):
    return Fact(pod, "latency.token", seconds, worlds.START - ago, implied)


def test_the_log_of_the_replica_that_never_suffered_verifies_nothing(bench):
    quick, slow = log_of(bench, bench.quick), log_of(bench, bench.slow)
    assert next(fact.value for fact in quick if fact.field == "cache.usage") < 0.1
    assert verified_by(bench, quick, [*quick, *slow], slow) is None


def test_replicas_may_be_seen_one_at_a_time(bench):
    assert verified_by(bench, [pace(bench.quick, 0.008)]) is None
    assert verified_by(bench, [pace(bench.slow, 0.008)]) == 2


def test_a_replicas_newest_reading_counts(bench):
    assert verified_by(bench, [pace(bench.quick, 0.008), pace(bench.slow, 0.008, 30), pace(bench.slow, 0.04)]) is None
    assert verified_by(bench, [pace(bench.quick, 0.008), pace(bench.slow, 0.04, 30), pace(bench.slow, 0.008)]) == 2


def test_a_query_for_the_worst_replica_speaks_for_the_rest(bench):
    assert verified_by(bench, [pace(bench.slow, 0.009), pace(bench.quick, 0.008, implied=True)]) == 1


def test_a_gpu_with_one_tenant_does_not_speak_for_the_shared_one(bench):
    node = bench.incident.roles["node"]
    alone = Fact(f"{node}/gpu1", "gpu.tenants", 1.0)
    assert verified_by(bench, [alone, Fact(f"{node}/gpu0", "gpu.tenants", 2.0)]) is None
    assert verified_by(bench, [alone, Fact(f"{node}/gpu0", "gpu.tenants", 1.0)]) == 2
