"""Checks that this machine can run a lab, and fetches what one needs."""

import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpudrill.lab import binaries, room
from gpudrill.lab.home import Home, cache_folder
from gpudrill.lab.kind import engine, image
from gpudrill.lab.launcher import Options
from gpudrill.schema.errors import GpudrillError, UsageError

MEMORY_NEEDED = 2**30
KIND_MEMORY_NEEDED = 5.5 * 2**30
DISK_NEEDED = 2**30


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def prepare(options: Options, progress: Callable[[str], None], downloading: binaries.Progress) -> None:
    binaries.locate(options.bin_dir, options.mirror, downloading, options.chosen_backend)
    if options.chosen_backend == "kind":
        from gpudrill.lab.kind import launcher

        launcher.prepare(launcher.check(Home()), options.sources, progress)


def check_machine(options: Options) -> list[Check]:
    backend = options.chosen_backend
    checks: dict[str, Callable[[], str]] = {
        "platform": lambda: _platform(backend),
        "memory": _memory,
        "home": lambda: _room(Home().root, "GPUDRILL_HOME"),
        "cache": lambda: _room(cache_folder(), "GPUDRILL_CACHE"),
        "bash": _bash,
        "programs": lambda: _programs(options.bin_dir, backend),
    }
    if backend == "kind":
        checks |= {"engine": _engine, "kind": engine.check_kind, "images": lambda: _images(options.sources)}
    found = []
    for name, check in checks.items():
        try:
            found.append(Check(name, True, check()))
        except (GpudrillError, OSError, subprocess.SubprocessError) as error:
            found.append(Check(name, False, str(error)))
    return found


def _platform(backend: str) -> str:
    binaries.packages(backend)
    return f"{platform.system()} on {platform.machine().replace('_', '-')}, for the {backend} backend"


def _engine() -> str:
    """On macOS the engine is a virtual machine, with less memory than the laptop."""
    found = engine.find()
    field = "{{.Host.MemTotal}}" if found.name == "podman" else "{{.MemTotal}}"
    said = found.run("ask the engine for its memory", "info", "--format", field).strip()
    if not said.isdecimal():
        return found.name
    memory = int(said)
    if memory < KIND_MEMORY_NEEDED:
        raise UsageError(f"{found.name} has {memory / 2**30:.1f} GB of memory. Give it 6 GB or more in its settings.")
    return f"{found.name}, with {memory / 2**30:.0f} GB"


def _images(sources: image.Sources) -> str:
    try:
        found = engine.find()
    except UsageError:
        raise UsageError("They need the engine.") from None
    if found.succeeds("image", "inspect", sources.node) and image.is_built(found, image.version(sources)):
        return f"{sources.node} and the lab's own are present"
    return "not pulled and built yet; the first start does it, or `gpudrill doctor --prepare --backend kind`"


def _memory() -> str:
    total = room.memory()
    if total < 2 * MEMORY_NEEDED:
        raise UsageError(f"A lab takes up to 1 GB, and this machine has {total / 2**30:.1f} GB in all.")
    return f"{total / 2**30:.0f} GB"


def _room(folder: Path, variable: str) -> str:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"{existing} cannot be written. Set {variable} to a folder that can.")
    if (free := room.free_disk(folder)) < DISK_NEEDED:
        raise UsageError(f"{folder} has {free / 2**20:.0f} MB free, and needs 1 GB. Make room, or set {variable}.")
    return f"{folder}, {free / 2**30:.0f} GB free"


def _bash() -> str:
    if (path := shutil.which("bash")) is None:
        raise UsageError("The runbooks' commands are written for bash. Install it.")
    return path


def _programs(bin_dir: Path | None, backend: str) -> str:
    if bin_dir is None and (absent := binaries.missing(backend)):
        size = sum(package.size for package in absent) / 1e6
        return f"not downloaded yet ({size:.0f} MB); the first start does it, or `gpudrill doctor --prepare`"
    for name, path in binaries.locate(bin_dir, backend=backend).items():
        subprocess.run(
            [path, *(["version", "--client"] if name == "kubectl" else ["--version"])],
            capture_output=True,
            check=True,
            timeout=30,
        )
    return "etcd, Kubernetes and Prometheus are installed and run" if backend == "embedded" else "kubectl runs"
