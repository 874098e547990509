import importlib.util
import os
import re
import subprocess
import sys

import pytest

import labs

TOKEN = "a token with spaces"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(labs.ROOT / "operator"), "DATASETS_TOKEN": TOKEN, "CALIBRATION": ""}
# -S hides every installed library, PyTorch included.
STANDARD_LIBRARY_ONLY = (sys.executable, "-S", "-m", "gpudrill.trainer")


class Workload:
    def __init__(self, command, environment, output):
        self._output = output
        with output.open("w") as file:
            self.process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)

    @property
    def log(self):
        return self._output.read_text()

    def until(self, read, seconds=60):
        """What `read` finds in the log, once it finds something."""

        def look():
            ended = self.process.poll() is not None
            if not (found := read(self.log)) and ended:
                pytest.fail(f"it ended with {self.process.returncode}:\n{self.log}")
            return found

        return labs.eventually(look, seconds)

    @property
    def port(self):
        return int(self.until(lambda log: re.search(r"serving .* port (\d+)", log))[1])

    @property
    def flag(self):
        return f"--server=127.0.0.1:{self.port}"


@pytest.fixture
def start(tmp_path):
    """Starts one of the commands, which reports often."""
    started = []

    def start(command, *flags, program=STANDARD_LIBRARY_ONLY, **environment):
        arguments = [*program, command, "--log-seconds=0.3", *flags]
        started.append(Workload(arguments, ENVIRONMENT | environment, tmp_path / f"{len(started)}.log"))
        return started[-1]

    yield start
    for workload in started:
        workload.process.kill()
        workload.process.wait()


@pytest.fixture
def server(start):
    return start("serve", "--port=0")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "batches").mkdir()
    return tmp_path / "batches"


@pytest.fixture
def pytorch():
    if not importlib.util.find_spec("torch") and not os.environ.get("CI"):
        pytest.skip("PyTorch is a large download. To run this test: pip install '.[trainer]'")


@pytest.fixture
def as_in_a_pod(tmp_path):
    """A command's prefix: it runs as pid 1, as a user who has no name, and can write only the test's folder."""
    script = """
        mount --bind "$0" "$0"
        for folder in / /tmp /var/tmp; do ! mountpoint -q $folder || mount -o remount,bind,ro $folder; done
        exec env -u USER -u LOGNAME unshare --map-user=54321 "$@"
    """
    prefix = ("unshare", "--map-root-user", "--mount", "--pid", "--kill-child", "sh", "-ec", script, tmp_path)
    if not os.environ.get("CI") and subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("this needs util-linux's unshare, and leave to make user namespaces")
    return prefix
