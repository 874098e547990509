"""Containers that run a command of their own, as the pods that a learner writes do."""

import re
from collections.abc import Sequence

from gpudrill.sim.process import Process, Program

SHELLS = ("sh", "bash", "ash", "dash")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SIZES = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}


class Sleep(Program):
    def __init__(self, process: Process, seconds: float) -> None:
        super().__init__(process)
        self._seconds = seconds

    def tick(self, seconds: float) -> None:
        if self.process.age >= self._seconds:
            self.process.end(0)

    def answers(self, port: int, path: str | None) -> int | None:
        return None


class Prompt(Sleep):
    """A shell with its input open, which waits for someone to attach."""

    def __init__(self, process: Process) -> None:
        super().__init__(process, float("inf"))


class Script(Sleep):
    """A command that needs a shell. Whoever runs containers feeds it to the node shell and ends the process."""

    def __init__(self, process: Process, argv: Sequence[str]) -> None:
        super().__init__(process, float("inf"))
        self.argv = tuple(argv)


class Stress(Sleep):
    """`stress --vm N --vm-bytes SIZE --cpu N`, the usual way to try out limits."""

    def __init__(self, process: Process, argv: Sequence[str]) -> None:
        super().__init__(process, float("inf"))
        line = " ".join(argv).lower()
        hogs, cpus = (
            int(found[1]) if (found := re.search(rf"--{flag}[ =](\d{{1,4}})\b", line)) else 0 for flag in ("vm", "cpu")
        )
        size = re.search(r"--vm-bytes[ =](\d{1,15})([kmg]?)", line)
        process.memory_bytes += hogs * (int(size[1]) * _SIZES[size[2]] if size else 2**28)
        process.cpu_wanted += cpus
        process.log(f"stress: info: [1] dispatching hogs: {cpus} cpu, 0 io, {hogs} vm, 0 hdd")


def command_program(process: Process, argv: Sequence[str]) -> Program:
    if process.spec.stdin and list(argv[:2]) == ["chroot", "/host"]:
        argv = argv[2:] or ["sh"]
    name = argv[0].rsplit("/", 1)[-1]
    if name == "stress":
        return Stress(process, argv)
    if name in SHELLS and len(argv) == 1:
        return Prompt(process) if process.spec.stdin else Sleep(process, 0)  # with nothing to read it ends at once
    line = argv[2] if name in SHELLS and len(argv) == 3 and argv[1] == "-c" else " ".join([name, *argv[1:]])
    if line.strip() in ("sleep infinity", "sleep inf", "tail -f /dev/null"):
        return Sleep(process, float("inf"))
    if found := re.fullmatch(r"sleep (\d+(?:\.\d+)?)([smhd]?)", line.strip()):
        return Sleep(process, float(found[1]) * _UNITS[found[2]])
    return Script(process, argv)
