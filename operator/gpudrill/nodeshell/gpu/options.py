"""Command lines and failures, as these tools share them.

Each tool lists the flags that it models. The real program may well have any other, so that raises `NotModelled`. Only
the misuse of a modelled flag gets the real program's usage error.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gpudrill.nodeshell.linux.options import parse
from gpudrill.nodeshell.tool import BadUsage, Call, Line, NotModelled

Run = Callable[[Call], Awaitable[int]]


class Failure(Exception):
    """Ends a tool with this status and these lines. NVIDIA's tools write their errors to standard output."""

    def __init__(self, status: int, *lines: str | Line, stderr: bool = False) -> None:
        super().__init__(status, *lines)
        self.status = status
        self.lines = lines
        self.stderr = stderr


def reporting(run: Run) -> Run:
    """`run`, with a `Failure` turned into its output and exit status."""

    async def reported(call: Call) -> int:
        try:
            return await run(call)
        except Failure as failure:
            await (call.error if failure.stderr else call.print)(*failure.lines)
            return failure.status

    return reported


@dataclass(frozen=True, slots=True)
class Flags:
    """Flags that are whole words, such as `-pl`, and never bundled.

    An entry of `modelled` lists a flag's spellings, of which the first is its key in the result. It ends in `=`
    if the flag takes a value, and in `?` if it may take one.
    """

    command: str
    modelled: tuple[str, ...]
    missing: Callable[[str], Failure]

    def parse(self, args: Sequence[str]) -> dict[str, str]:
        entries = {name: entry for entry in self.modelled for name in entry.rstrip("=?").split()}
        found, rest = {}, list(args)
        while rest:
            word = rest.pop(0)
            name, attached, value = word.partition("=")
            entry = entries.get(name)
            if entry is None or (attached and entry[-1] not in "=?"):
                raise NotModelled(" ".join([*self.command.split()[1:], word if entry else name]))
            follows = rest and (entry[-1] == "=" or (entry[-1] == "?" and not rest[0].startswith("-")))
            if follows and not attached:
                value = rest.pop(0)
            if entry[-1] == "=" and not value:
                raise self.missing(name)
            found[entry.rstrip("=?").split()[0]] = value
        return found


def getopts(command: str, args: Sequence[str], status: int, *spec: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The options and the operands. `spec` is as for the Linux tools, and `status` is that of a usage error."""
    try:
        options = parse(args, *spec)
    except BadUsage as error:
        raise Failure(status, f"{command}: {error}", stderr=True) from None
    return options.given, options.rest


def whole(text: str) -> int | None:
    """A number of plain digits that fits a C int, or None."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
