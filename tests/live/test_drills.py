"""Every scenario, played on a live lab. `make verify` plays the remaining cases, over more seeds."""

import pytest

import labs
from gpudrill.content import library

CONTENT = library.load()


@pytest.mark.parametrize("page", CONTENT.runbooks)
def test_the_reference_solutions_pass_and_wrong_answers_and_idleness_fail(tmp_path, page):
    names = [name for name, scenario in CONTENT.scenarios.items() if scenario.page == page]
    result = labs.Cli(tmp_path).json(
        "scenario", "verify", *names, "--only", "reference", "--only", "untouched", status=None
    )
    assert [check for check in result["checks"] if not check["ok"]] == []
    for name, twin in (names, names[::-1]):
        assert {check["claim"] for check in result["checks"] if check["scenario"] == name} >= {
            f"the page {page} fires",
            "giving no diagnosis fails",
            f"naming {CONTENT.scenarios[twin].cause} fails",
            "leaving the fault as it was fails",
            f"only real evidence tells it from {twin}",
        }
