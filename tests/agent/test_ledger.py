"""The ledger of old settings, on the real pynvml and the stand-in driver."""

import json
import os
import subprocess
import sys

import pytest

from gpudrill.agent.real.processes import usage_in
from gpudrill.schema.holding import Usage
from nvml import stand_in

UNTOUCHED = {"power_limit": 700, "compute_mode": "Default", "locked_clock": None}
PRELUDE = """
import itertools, json, os, pathlib, signal, sys
from gpudrill.agent.real import ledger
from nvml import stand_in
folder, gpus = pathlib.Path(sys.argv[1]), stand_in.Host().gpus
first, second = (gpu.uuid for gpu in gpus)
"""
# Kills a process at each line of the ledger in turn, and has another restore what it left.
KILLS = """
def drill():
    book = ledger.Ledger(folder)
    book.change(first, "power_limit", 300)
    book.change(first, "power_limit", 250)
    book.change(second, "locked_clock", 900)
    book.change(second, "compute_mode", "Prohibited")
    book.restore()

def in_a_process(work, lines=None):
    def trace(frame, event, _):
        if frame.f_code.co_filename == ledger.__file__:
            if event == "line" and next(count) == lines:
                os.kill(os.getpid(), signal.SIGKILL)
            return trace
    if not (pid := os.fork()):
        count = itertools.count()
        sys.settrace(trace)
        work()
        os._exit(0)
    return os.waitpid(pid, 0)[1]

os.fsync = lambda file: None  # a killed process loses nothing that it has written
left = []
for lines in itertools.count():
    status = in_a_process(drill, lines)
    before = [gpu.settings for gpu in gpus]
    assert in_a_process(lambda: ledger.Ledger(folder).restore()) == 0
    left.append((before, [gpu.settings for gpu in gpus]))
    if status != signal.SIGKILL:
        break
print(json.dumps(left))
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stand_in.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def host(tmp_path):
    return stand_in.Host.create(tmp_path / "host", 2)


@pytest.fixture
def run(library, host, tmp_path):
    def run(program):
        environment = os.environ | {"LD_LIBRARY_PATH": str(library), "STAND_IN_DIR": str(host.folder)}
        environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [sys.executable, "-c", PRELUDE + program, tmp_path / "ledger"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


def test_a_kill_at_any_line_leaves_enough_to_restore_every_setting(run):
    left = json.loads(run(KILLS))
    assert len(left) > 150 and len({json.dumps(before) for before, _ in left}) >= 6
    assert all(after == [UNTOUCHED] * 2 for _, after in left)


def test_the_sites_own_limit_is_restored_and_never_passed(run, host):
    host.gpus[0].set(power_limit=500_000)
    said = run(
        "book = ledger.Ledger(folder); book.change(first, 'power_limit', 300); book.change(first, 'power_limit', 700)"
    )
    assert "the node's own limit is 500 W" in said and host.gpus[0].settings["power_limit"] == 300
    run("ledger.Ledger(folder).restore()")
    assert host.gpus[0].settings["power_limit"] == 500


def test_what_someone_else_has_set_since_is_left_and_reported(run, host):
    run("ledger.Ledger(folder).change(first, 'power_limit', 300)")
    host.gpus[0].set(power_limit=450_000)
    assert "someone else has set" in run("book = ledger.Ledger(folder); book.restore(); print(book.page.done)")
    assert host.gpus[0].settings["power_limit"] == 450


def test_a_lock_that_the_site_made_after_a_real_reboot_is_left(run, host):
    run("ledger.Ledger(folder).change(first, 'locked_clock', 900)")
    run("ledger.BOOT_ID = gpus[0].folder / 'serial'; ledger.Ledger(folder).restore()")
    assert host.gpus[0].settings["locked_clock"] == 900


def test_a_gpu_that_does_not_answer_stays_in_the_ledger_and_does_not_hold_up_the_rest(run, host):
    run("book = ledger.Ledger(folder); [book.change(gpu, 'power_limit', 300) for gpu in (first, second)]")
    host.gpus[0].lose()
    report = "from gpudrill.lab.cluster.restoring import restore_here; print(restore_here(folder).problems)"
    assert "is not back at 700" in run(report)
    assert [gpu.settings["power_limit"] for gpu in host.gpus] == [300, 700]
    host.gpus[0].mend()
    assert run(report) == "[]\n" and host.gpus[0].settings == UNTOUCHED


def test_nothing_is_changed_if_the_old_value_cannot_be_written_down(run, host, tmp_path):
    (tmp_path / "ledger/ledger.draft").mkdir(parents=True)
    assert "IsADirectoryError" in run("ledger.Ledger(folder).change(first, 'power_limit', 300)")
    assert not host.calls


def test_a_damaged_ledger_is_kept_and_a_second_agent_is_refused(run, tmp_path):
    assert "Another drill's agent" in run("first = ledger.Ledger(folder); ledger.Ledger(folder)")
    (tmp_path / "ledger/ledger.json").write_text('{"version": 2}')
    assert "newer gpudrill" in run("ledger.Ledger(folder)")
    assert (tmp_path / "ledger/ledger.json").read_text() == '{"version": 2}'


def test_usage_is_read_from_cgroup_v2_and_a_pipe_in_its_place_does_not_block(tmp_path):
    (tmp_path / "cpu.stat").write_text("usage_usec 2500000\nnr_periods 40\nnr_throttled 30\nthrottled_usec 1500000\n")
    (tmp_path / "memory.current").write_text("9000\n")
    os.mkfifo(tmp_path / "memory.stat")
    assert usage_in(tmp_path) == Usage(2.5, 40, 30, 1.5, 9000)
