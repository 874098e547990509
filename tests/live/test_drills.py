"""One scenario from each of six pages, on a live lab. `make verify` plays every case of every scenario."""

import zlib

import pytest

import labs
from gpudrill.content import library

CONTENT = library.load()
# Other tests play TrainingSlow, NodeGPUShortfall and, on kind, GPUUnderused.
PAGES = ("GPUXid", "JobNotStarted", "MultiNodeSlow", "ServingGPUMemoryHigh", "TrainingOffReference", "WorkersDying")
NOTHING_WRONG = "quota-used-up"


def scenario_of(page):
    names = [name for name, scenario in CONTENT.scenarios.items() if scenario.page == page]
    return min(names, key=lambda name: (name != NOTHING_WRONG, zlib.crc32(name.encode())))


@pytest.mark.parametrize("name", [scenario_of(page) for page in PAGES])
def test_the_reference_solution_passes_and_wrong_answers_fail(tmp_path, name):
    scenario = CONTENT.scenarios[name]
    only = ("--only", "times", "--only", "reference", "--only", "meddling")
    result = labs.Cli(tmp_path).json("scenario", "verify", name, *only, "--difficulty", "hard", status=None)
    assert [check for check in result["checks"] if not check["ok"]] == []
    rivals = {cause.cause for cause in CONTENT.runbooks[scenario.page].rules.causes} - {scenario.cause}
    assert {check["claim"] for check in result["checks"]} >= {
        f"the page {scenario.page} fires",
        "giving no diagnosis fails",
        "the objects' times agree with the logs",
        *(f"naming {rival} fails" for rival in rivals),
        *(["cordoning a node loses marks"] if name == NOTHING_WRONG else []),
    }
