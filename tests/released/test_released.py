"""Files as a release wrote them. They must never be edited: they stand for what users have on disk."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import gpudrill
import labs
from gpudrill.assessment import results, verdicts
from gpudrill.content import library
from gpudrill.schema.record import read_record

FILES = Path(__file__).with_name("f26c713")
RECORDS = sorted((FILES / "records").glob("*.json"))


def holds(whole, part):
    """Whether all that `part` says is in `whole`, which may say more."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_a_record_of_version_1_opens_whole_and_keeps_its_grade(path, tmp_path):
    old, new = json.loads(path.read_text()), read_record(path).model_dump(mode="json")
    (truth,), (diagnosis,) = new["truths"], new["diagnoses"]
    assert holds(new | truth | {"diagnosis": diagnosis, "version": 1}, old)
    (tmp_path / "again.json").write_text(json.dumps(new))
    for stored in (path, tmp_path / "again.json"):
        assert labs.Cli(tmp_path).json("debrief", stored)["score"] == 100


def test_records_of_version_1_count_as_progress(tmp_path):
    shutil.copytree(FILES / "records", tmp_path / "attempts")
    progress = gpudrill.progress(home=tmp_path)
    assert (progress.attempts + progress.not_counted, progress.damaged) == (len(RECORDS), [])


def test_a_result_of_version_1_is_still_ready():
    (row,) = gpudrill.report(FILES / "result.json", exam=FILES / "exam.yaml").sittings
    assert (row.verdict, row.score, row.changed) == ("ready", 100, False)


def test_a_result_stays_ready_when_a_later_release_changes_its_drills_but_not_when_the_trainer_does(monkeypatch):
    result, shipped = results.read_result(FILES / "result.json")[0], library.load()
    later = replace(
        shipped,
        scenarios={name: found.model_copy(update={"paged_for": "other"}) for name, found in shipped.scenarios.items()},
    )
    standard = verdicts.Standard(later, "")
    assert verdicts.judge(result, standard)[0].verdict == "check"
    monkeypatch.setattr(library, "_shipped_library", lambda edition: later)
    assert verdicts.judge(result, standard)[0].verdict == "ready"


@pytest.mark.parametrize("options", [["content"], ["content-real-nodes", "--backend", "cluster"]])
def test_a_sites_content_still_loads(tmp_path, options):
    labs.Cli(tmp_path).run("scenario", "validate", FILES / options[0], *options[1:])
