"""The shell on a real node, which has only what a measured snapshot supports. Nothing there is made up."""

import re
from collections.abc import Iterable
from dataclasses import replace

from gpudrill.nodeshell.tool import Call, Tool

NOT_AVAILABLE = "is not available on real nodes"
_XIDS_ONLY = "gpudrill: on real nodes this shows only Xid lines, from when the lab began to watch"
_GPU_ONLY = "gpudrill: on real nodes this sees only the processes that use a GPU"
_FEW_FILES = "gpudrill: on real nodes this lists only the files that `help` names, and your own"
FILES = "/proc/PID/{cgroup,cmdline,comm} of the GPU processes, /proc/version, and what you write in /root and /tmp"

_AS_THEY_ARE = "chroot help id kill nproc nsenter reboot shutdown sleep su tail timeout uname uptime watch which"
# What else is offered: its flags, where they are fewer than in the simulation, and the note that goes with it.
_NARROWED = {
    "nvidia-smi": (
        "-L, -i, -q [-d SECTIONS | -x], --query-gpu, --query-compute-apps, -l, dmon, -pl, -lgc, -rgc, -c, -r",
        "",
    ),
    "hostname": ("no options", ""),
    "dmesg": ("", _XIDS_ONLY),
    "journalctl": ("-k [-f -r] [-n LINES] [--since TIME] [--until TIME] [-g PATTERN] [-o FORMAT]", _XIDS_ONLY),
    **dict.fromkeys(("ps", "pgrep", "pkill"), ("", _GPU_ONLY)),
    "ls": ("", _FEW_FILES),
}
_MISSING_COMMAND = re.compile(rb"^(?:[\w./-]+: line \d+|bash): (.{1,200}?): command not found(?:\. .*)?$", re.M)
_MISSING_FILE = re.compile(
    rb"^.{1,60}?[ '](/(?!root/|tmp/)[^\s':]{1,300})'?[^\n:]{0,20}: No such file or directory$", re.M
)


def offered(tools: Iterable[Tool]) -> list[Tool]:
    return [_narrowed(tool) for tool in tools if tool.name in _NARROWED or tool.name in _AS_THEY_ARE.split()]


def _narrowed(tool: Tool) -> Tool:
    summary, note = _NARROWED.get(tool.name, ("", ""))

    async def run(call: Call) -> int:
        await call.error(*[note] * bool(note))
        return await tool.run(call)

    return replace(tool, summary=summary or tool.summary, run=run)


def explain_missing(output: bytes) -> bytes:
    """The real node may well have the command or the file, so the shell must not say that it has not."""
    for words, missing in ((b"command not found", _MISSING_COMMAND), (b"No such file", _MISSING_FILE)):
        if words in output:
            output = missing.sub(rb"gpudrill: \1 " + NOT_AVAILABLE.encode() + b"; `help` lists what is", output)
    return output
