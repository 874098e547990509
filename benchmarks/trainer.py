"""Runs the real workloads on this machine's first GPU, healthy and starved, and prints what they and nvidia-smi report.

It changes no setting of the GPU. Run it where nothing else is using that GPU. With --device=cpu it measures the input
pipeline on any Linux machine.
"""

import argparse
import contextlib
import os
import re
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from gpudrill.trainer import facts

T = TypeVar("T")
SETTLE_SECONDS = 5
GPU_FIELDS = {"utilization.gpu": "%", "power.draw": "W", "clocks.sm": "MHz", "memory.used": "MiB"}


class Process:
    def __init__(self, child: "subprocess.Popen[bytes]", output: Path) -> None:
        self.child = child
        self._output = output

    def log(self, start: int = 0) -> str:
        return self._output.read_text()[start:]

    def wait_for(self, read: Callable[[str], T | None]) -> T:
        deadline = time.monotonic() + 120
        while not (found := read(self.log())):
            if self.child.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self.child.args!r} failed:\n{self.log()}")
            time.sleep(0.05)
        return found

    def cpu_seconds(self) -> float:
        times = Path(f"/proc/{self.child.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def running(command: list[str], **environment: str) -> Iterator[Process]:
    with tempfile.NamedTemporaryFile() as output:
        child = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output)
        try:
            yield Process(child, Path(output.name))
        finally:
            child.terminate()
            child.wait()


def workload(*arguments: str, **environment: str) -> contextlib.AbstractContextManager[Process]:
    command = [sys.executable, "-m", "gpudrill.trainer", *arguments]
    return running(command, CLIENT_NAME=arguments[0], **environment)


def show(name: str, values: Iterable[float], unit: str = "") -> None:
    if seen := list(values):
        print(f"  {name:18}{statistics.fmean(seen):10.3f} {unit:6}{min(seen):g} to {max(seen):g}, {len(seen)} readings")


def gpu_readings(seconds: float) -> list[list[str]]:
    if not shutil.which("nvidia-smi"):
        time.sleep(seconds)
        return []
    query = [f"--query-gpu={','.join(GPU_FIELDS)}", "--format=csv,noheader,nounits"]
    with running(["nvidia-smi", "--id=0", "--loop-ms=100", *query]) as smi:
        time.sleep(seconds)
        rows = [line.split(", ") for line in smi.log().splitlines()[:-1]]
    return [row for row in rows if len(row) == len(GPU_FIELDS)]


def watch(title: str, seconds: float, processes: dict[str, Process]) -> None:
    time.sleep(SETTLE_SECONDS)
    before = {name: (len(process.log()), process.cpu_seconds()) for name, process in processes.items()}
    rows = gpu_readings(seconds)
    logs = {name: process.log(before[name][0]) for name, process in processes.items()}
    steps, loading = facts.steps(logs["train"]), facts.loading(logs["load"])
    print(title)
    show("step_time", (step.step_time for step in steps), "s")
    show("data_wait", (step.data_wait for step in steps), "s")
    show("loss", (step.loss for step in steps))
    show("read_latency", (line.latency for line in loading if line.latency is not None), "ms")
    show("workers_busy", (line.busy for line in loading))
    for client in ("load", "export"):
        show(f"{client} read", (line.rate for line in facts.served(logs["serve"]) if line.client == client), "MB/s")
    for column, (field, unit) in enumerate(GPU_FIELDS.items()):
        show(field, (float(row[column]) for row in rows if re.fullmatch(r"[\d.]+", row[column])), unit)
    cores = {name: (process.cpu_seconds() - before[name][1]) / seconds for name, process in processes.items()}
    print("  cores:", ", ".join(f"{name} {used:.2f}" for name, used in cores.items()), flush=True)


@contextlib.contextmanager
def training(batches: str, device: str, calibration: str) -> Iterator[Process]:
    began = time.monotonic()
    with workload("train", batches, f"--device={device}", CALIBRATION=calibration) as trainer:
        trainer.wait_for(facts.steps)
        print(f"The first report came after {time.monotonic() - began:.1f} s:\n{trainer.log()}", end="")
        yield trainer


def measure(seconds: float, device: str, cgroup: Path | None, batches: str, server: Process) -> None:
    address = f"--server=127.0.0.1:{server.wait_for(lambda log: re.search(r'port ([0-9]+)', log))[1]}"
    with workload("load", address, batches) as loader, training(batches, device, "") as trainer:
        watch("Healthy, after calibrating", seconds, {"serve": server, "load": loader, "train": trainer})
        calibration = trainer.wait_for(facts.calibration)
    with contextlib.ExitStack() as stack:
        with workload("load", address, batches) as loader:
            trainer = stack.enter_context(training(batches, device, calibration))
            job = {"serve": server, "load": loader, "train": trainer}
            watch("Healthy, with CALIBRATION", seconds, job)
            for limit in (2, 0):
                with workload("export", address, f"--bwlimit={limit}") as export:
                    watch(f"export --bwlimit={limit}", seconds, job | {"export": export})
            if cgroup:
                (cgroup / "cgroup.procs").write_text(str(loader.child.pid))
                watch(f"The loader in {cgroup}", seconds, job)
        with workload("load", address, batches, "--workers=1") as loader:
            watch("load --workers=1", seconds, job | {"load": loader})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="how long to watch each case")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--cgroup", type=Path, help="a cgroup with a CPU limit, to move the loader into for one case")
    flags = parser.parse_args()
    if flags.cgroup and not os.access(flags.cgroup / "cgroup.procs", os.W_OK):
        parser.error(f"{flags.cgroup} is not a cgroup that you can move a process into")
    os.environ |= {"DATASETS_TOKEN": secrets.token_hex(), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, workload("serve", "--port=0") as server:
        measure(flags.seconds, flags.device, flags.cgroup, f"--batches={folder}", server)


if __name__ == "__main__":
    main()
