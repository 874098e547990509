"""Brings a lab up in the background, and takes it down."""

import contextlib
import dataclasses
import functools
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from gpudrill.lab import binaries, exam_rules
from gpudrill.lab.api import Lab
from gpudrill.lab.home import Home
from gpudrill.lab.request import Request
from gpudrill.schema.errors import GpudrillError, LabError, UsageError, choose

if TYPE_CHECKING:
    from gpudrill.lab.kind.image import Sources

BACKENDS = ("embedded", "kind")
LARGEST_SEED = 2**63 - 1
MOST_KIND_NODES = 8
STOP_SECONDS = 10
LONGEST_PAST_SECONDS = 170 * 60  # Prometheus takes samples up to three hours old
_MARK = ".gpudrill"  # a lab folder without this is someone else's, and is never removed


@dataclasses.dataclass(frozen=True)
class Options:
    """`healthy` asks for a lab with no drill. Without a `scenario` one is drawn, from `page` if that is given."""

    scenario: str | None = None
    page: str | None = None
    healthy: bool = False
    guided: bool = False
    seed: int | None = None
    nodes: int = 6
    backend: str | None = None  # embedded where that can run, and kind elsewhere
    content: Path | None = None
    bin_dir: Path | None = None
    mirror: str | None = None
    past_minutes: int = 75  # how far back logs and metrics go
    difficulty: str = "normal"
    node_image: str | None = None  # these three are for kind
    base_image: str | None = None
    prometheus_image: str | None = None
    mix: str | None = None  # how a blind drill is drawn; with no seed either, by what the learner needs
    exam_seconds: float | None = None  # makes it an exam's drill: blind, with no help, and ended after this long

    @property
    def chosen_backend(self) -> str:
        if self.backend is not None:
            return choose("backend in this release", self.backend, BACKENDS)
        own_builds = self.bin_dir and sys.platform == "linux"
        return "embedded" if own_builds or binaries.has_builds() else "kind"

    @property
    def sources(self) -> "Sources":
        from gpudrill.lab.kind.image import NODE_IMAGE, Sources

        return Sources(self.node_image or NODE_IMAGE, self.base_image, self.prometheus_image)


def start(
    options: Options,
    home: Home | None = None,
    progress: Callable[[str], None] | None = None,
    downloading: binaries.Progress | None = None,
) -> Lab:
    """Start a lab in place of any that has no open drill. Nothing is touched until the options have proved sound."""
    home = home or Home()
    request = _request(options, home)
    if options.exam_seconds is None:
        exam_rules.refuse_another_lab(home)
    refuse_during_a_drill(home)
    home.create()
    with home.lock("start") as held:
        if held is None:
            raise UsageError("A lab is starting in this home already. Wait for it, or set another GPUDRILL_HOME.")
        launch = _launcher(home, options, request.backend)
        programs = binaries.locate(options.bin_dir, options.mirror, downloading, request.backend)
        refuse_during_a_drill(home)
        end(home)
        try:
            home.lab.mkdir(mode=0o700)
            (home.lab / _MARK).touch()
            launch(dataclasses.replace(request, programs=programs), progress or (lambda _text: None))
        except BaseException as error:
            if isinstance(error, LabError) and request.backend == "embedded":
                _keep_logs(home)
            end(home)
            raise
    return Lab(home)


def _launcher(home: Home, options: Options, backend: str) -> Callable[[Request, Callable[[str], None]], None]:
    if backend == "embedded":
        return functools.partial(_launch, home)
    from gpudrill.lab.kind import launcher as kind

    engine = kind.check(home)
    return lambda request, progress: kind.launch(home, request, engine, options.sources, progress)


def _request(options: Options, home: Home) -> Request:
    from gpudrill.assessment import choosing
    from gpudrill.content import library
    from gpudrill.content.scenario import ADDITIONS, PAST_SECONDS
    from gpudrill.sim.fleet import plan_fleet

    backend = options.chosen_backend
    plan_fleet(options.nodes)
    if backend == "kind" and options.nodes > MOST_KIND_NODES:
        raise UsageError(f"On kind a fleet has at most {MOST_KIND_NODES} nodes. The embedded backend takes more.")
    seed = secrets.randbelow(1_000_000) if options.seed is None else options.seed
    if not 0 <= seed <= LARGEST_SEED:
        raise UsageError(f"A seed is a whole number from 0 to {LARGEST_SEED}.")
    if not PAST_SECONDS <= options.past_minutes * 60 <= LONGEST_PAST_SECONDS:
        raise UsageError(f"The past is from {PAST_SECONDS // 60} to {LONGEST_PAST_SECONDS // 60} minutes long.")
    content = library.load(options.content)
    name = None
    if options.scenario is not None:
        name, scenario = content.scenario(options.scenario)
        if options.page and content.runbook(options.page).rules.page != scenario.page:
            raise UsageError(f"{name} belongs to the page {scenario.page}. Give a scenario or --page, not both.")
        if options.mix:
            raise UsageError("--mix draws a blind drill. Give a scenario or --mix, not both.")
        if backend not in (allowed := library.backends(scenario)):
            raise UsageError(f"{name} does not run on {backend}. Use --backend {allowed[0]}, or another scenario.")
    elif not options.healthy:
        name, seed = choosing.draw(content.on(backend), options.seed, options.page, options.mix, home.attempts)
    folder = str(options.content.absolute()) if options.content else None
    return Request(
        name,
        seed,
        options.nodes,
        "guided" if options.guided else "named" if options.scenario and not options.exam_seconds else "blind",
        folder,
        options.past_minutes * 60,
        {},
        backend,
        difficulty=choose("difficulty", options.difficulty, ADDITIONS),
        exam_seconds=options.exam_seconds,
    )


def refuse_during_a_drill(home: Home) -> None:
    with contextlib.suppress(LabError):
        if home.is_up() and home.address.exists() and Lab(home).status()["state"] == "paged":
            raise UsageError(
                "A drill is in progress. Go back to it with `gpudrill shell`, finish it with `gpudrill submit`, "
                "or give it up with `gpudrill down`."
            )


def _launch(home: Home, request: Request, progress: Callable[[str], None]) -> None:
    home.logs.mkdir()
    home.private.mkdir(mode=0o700)
    with _lab_lock(home) as lock, (home.logs / "lab.log").open("wb") as log:
        daemon = subprocess.Popen(
            [sys.executable, "-P", "-m", "gpudrill.lab.daemon", str(home.root)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=home.private,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            pass_fds=[lock],  # it holds the lock for as long as it lives
            start_new_session=True,
        )
        os.ftruncate(lock, 0)
        os.write(lock, str(daemon.pid).encode())
    threading.Thread(target=daemon.wait, daemon=True).start()  # so that it never lingers as our zombie
    assert daemon.stdin is not None and daemon.stdout is not None
    with daemon.stdin:
        daemon.stdin.write(json.dumps(dataclasses.asdict(request)).encode())
    with daemon.stdout:
        for line in daemon.stdout:
            message = json.loads(line)
            if "error" in message:
                kind: type[GpudrillError] = UsageError if message["exit_status"] == UsageError.exit_status else LabError
                raise kind(message["error"] + (f"\nThe logs are in {home.failure_log}." if kind is LabError else ""))
            if "ready" in message:
                return
            progress(message["progress"])
    raise LabError(f"The lab stopped while it was starting. The logs are in {home.failure_log}.")


@contextlib.contextmanager
def _lab_lock(home: Home) -> Iterator[int]:
    """Another command that is only looking holds the lock for an instant, so try for a moment."""
    for _ in range(100):
        with home.lock("lab") as lock:
            if lock is not None:
                yield lock
                return
        time.sleep(0.02)
    raise LabError("Another lab is running in this home. Stop it with `gpudrill down`.")


def _keep_logs(home: Home) -> None:
    with contextlib.suppress(OSError):
        tails = [
            f"==> {path.name}\n{path.read_text(errors='replace')[-20_000:]}" for path in sorted(home.logs.glob("*.log"))
        ]
        home.failure_log.write_text("\n".join(tails))


def stop(home: Home | None = None) -> bool:
    """Stop the lab, and remove its files and its kind cluster. Attempt records stay. Says whether any was running."""
    home = home or Home()
    exam_rules.refuse_to_stop(home)
    if not home.kind.exists():
        return end(home)
    from gpudrill.lab.kind.cluster import KindCluster

    cluster, running = KindCluster.of(home), end(home)
    if cluster:
        cluster.remove()
    return running or cluster is not None


def end(home: Home) -> bool:
    """Stop the lab and remove its files, but keep a kind cluster for the next drill."""
    pid = home.running_pid()
    if home.kind.exists():
        from gpudrill.lab.kind.launcher import end_drill

        end_drill(home)
    for number in (signal.SIGTERM, signal.SIGKILL):
        if pid and home.running_pid() == pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
            deadline = time.monotonic() + STOP_SECONDS
            while home.running_pid() == pid and time.monotonic() < deadline:
                time.sleep(0.01)
    if home.lab.exists():
        if not (home.lab / _MARK).exists() and any(home.lab.iterdir()):
            raise UsageError(
                f"{home.lab} was not made by gpudrill, so it is left alone. Set GPUDRILL_HOME to another folder."
            )
        for entry in home.lab.iterdir():
            if entry.name != _MARK:
                shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
        shutil.rmtree(home.lab)
    return bool(pid)
