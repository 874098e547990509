"""A small content folder that uses every part of the formats, and ways to spoil it."""

from pathlib import Path

import pytest

from gpudrill.cli.main import main
from gpudrill.content import library

SAMPLES = Path(__file__).parent / "samples"
PATHS = {
    "scenario": "fault_scenarios/TrainingSlow/hot-aisle.yaml",
    "runbook": "runbooks/TrainingSlow.md",
    "manifest": "workloads/probe.yaml",
}


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.clean = {kind: (SAMPLES / Path(path).name).read_text() for kind, path in PATHS.items()}
        self.reset()

    def reset(self):
        for kind, text in self.clean.items():
            self.write(kind, text)

    def path(self, kind):
        return self.folder / PATHS.get(kind, kind)

    def write(self, kind, text):
        self.path(kind).parent.mkdir(parents=True, exist_ok=True)
        self.path(kind).write_bytes(text if isinstance(text, bytes) else text.encode())

    def replace(self, kind, old, new):
        """Replace the first `old`, and return the number of the line where the new text ends."""
        before, found, after = self.clean[kind].partition(old)
        assert found, f"the sample has no {old!r}"
        self.write(kind, before + new + after)
        return (before + new).count("\n") + 1

    def load(self):
        return library.load(self.folder)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "drills")


@pytest.fixture
def gpudrill(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GPUDRILL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("GPUDRILL_CONTENT", raising=False)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["gpudrill", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run
