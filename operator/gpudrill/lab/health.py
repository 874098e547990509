"""Checks that this machine can run a lab."""

import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gpudrill.lab import binaries
from gpudrill.lab.home import Home, cache_folder
from gpudrill.schema.errors import GpudrillError, UsageError

MEMORY_NEEDED = 2**30
DISK_NEEDED = 2**30


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


def check_machine(bin_dir: Path | None) -> list[Check]:
    checks: dict[str, Callable[[], str]] = {
        "platform": _platform,
        "memory": _memory,
        "home": lambda: _room(Home().root, "GPUDRILL_HOME"),
        "cache": lambda: _room(cache_folder(), "GPUDRILL_CACHE"),
        "bash": _bash,
        "programs": lambda: _programs(bin_dir),
    }
    found = []
    for name, check in checks.items():
        try:
            found.append(Check(name, True, check()))
        except (GpudrillError, OSError, subprocess.SubprocessError) as error:
            found.append(Check(name, False, str(error)))
    return found


def _platform() -> str:
    binaries.check_platform()
    return "Linux on x86-64"


def _memory() -> str:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if total < 2 * MEMORY_NEEDED:
        raise UsageError(f"A lab takes up to 1 GB, and this machine has {total / 2**30:.1f} GB in all.")
    return f"{total / 2**30:.0f} GB"


def _room(folder: Path, variable: str) -> str:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise UsageError(f"{existing} cannot be written. Set {variable} to a folder that can.")
    if (free := shutil.disk_usage(existing).free) < DISK_NEEDED:
        raise UsageError(f"{folder} has {free / 2**20:.0f} MB free, and needs 1 GB. Make room, or set {variable}.")
    return f"{folder}, {free / 2**30:.0f} GB free"


def _bash() -> str:
    if (path := shutil.which("bash")) is None:
        raise UsageError("The runbooks' commands are written for bash. Install it.")
    return path


def _programs(bin_dir: Path | None) -> str:
    if bin_dir is None and (absent := binaries.missing()):
        size = sum(package.size for package in absent) / 1e6
        return f"not downloaded yet ({size:.0f} MB); the first start does it, or `gpudrill doctor --prepare`"
    for name, path in binaries.locate(bin_dir).items():
        subprocess.run(
            [path, *(["version", "--client"] if name == "kubectl" else ["--version"])],
            capture_output=True,
            check=True,
            timeout=30,
        )
    return "etcd, Kubernetes and Prometheus are installed and run"
