"""What the levels of difficulty change, and what they leave alone."""

import pytest

from bench import Bench
from gpudrill.content import variables
from gpudrill.content.files import ContentError
from gpudrill.grading import outcome
from gpudrill.grading.case import paged


def test_hard_overrides_a_variable_and_has_all_that_normal_adds(site):
    scenario = site.load().scenarios["hot-aisle"]
    easy, normal, hard = map(scenario.at, ("easy", "normal", "hard"))
    assert len(easy.changes) < len(normal.changes) == len(hard.changes)
    assert [step for step in normal.steps if not step.harmless] == [step for step in easy.steps if not step.harmless]
    drawn = [variables.draw(level.vars, 3) for level in (easy, normal, hard)]
    assert drawn[0]["degrees"] == drawn[1]["degrees"] >= 50 > drawn[2]["degrees"]
    assert drawn[0]["run"] == drawn[1]["run"] == drawn[2]["run"]


def test_a_value_is_checked_at_every_level(site):
    site.replace("scenario", "[44, 48]", "[4, 48]")
    with pytest.raises(ContentError, match="is from 15 to 60"):
        site.load()


def test_the_side_alerts_cause_is_real_and_changes_neither_the_roles_nor_what_is_wrong():
    easy, hard = (Bench("gpu-off-bus", 2, level) for level in ("easy", "hard"))

    def corrected(bench):
        return max(gpu.volatile.dram_correctable for host in bench.world.hosts.values() for gpu in host.gpus)

    def wrong(bench):
        case = paged(bench.left_alone())
        return [outcome.shortfalls(case, name) for name in case.key.outcomes]

    assert corrected(easy) == 0
    assert corrected(hard) > 10
    assert easy.incident.roles.items() <= hard.incident.roles.items()
    assert wrong(easy) == wrong(hard)
