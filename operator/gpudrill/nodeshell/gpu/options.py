"""Command lines and failures, as these tools share them.

Each tool lists the flags that it models and the further ones that the real program has. The latter raise
`NotModelled`; anything else is the real program's usage error, which the tool words itself.
"""

import getopt
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gpudrill.nodeshell.tool import Call, Line, NotModelled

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
    unmodelled: str
    unknown: Callable[[str], Failure]
    missing: Callable[[str], Failure]

    def parse(self, args: Sequence[str]) -> dict[str, str]:
        entries = {name: entry for entry in self.modelled for name in entry.rstrip("=?").split()}
        found, rest = {}, list(args)
        while rest:
            word = rest.pop(0)
            name, attached, value = word.partition("=")
            if name in self.unmodelled.split():
                raise NotModelled(" ".join([*self.command.split()[1:], name]))
            entry = entries.get(name)
            if entry is None or (attached and entry[-1] not in "=?"):
                raise self.unknown(word)
            follows = rest and (entry[-1] == "=" or (entry[-1] == "?" and not rest[0].startswith("-")))
            if follows and not attached:
                value = rest.pop(0)
            if entry[-1] == "=" and not value:
                raise self.missing(name)
            found[entry.rstrip("=?").split()[0]] = value
        return found


def getopts(
    command: str, args: Sequence[str], modelled: str, unmodelled: str, status: int, names: str = ""
) -> tuple[list[tuple[str, str]], list[str]]:
    """Parse as GNU getopt does, and fail in its words.

    `modelled` and `unmodelled` are option strings. `names` lists long options as `size=s`, by the letter that each
    stands for. One without a letter is bare if it is not modelled, and ends in `!` if it is.
    """
    letters = modelled + unmodelled
    long = {name.rstrip("!"): letter for name, _, letter in (entry.partition("=") for entry in names.split())}
    for word in args:
        if word.startswith("--") and (name := word[2:].partition("=")[0]) in names.split():
            raise NotModelled(f"--{name}")
    try:
        pairs, words = getopt.gnu_getopt(
            list(args), letters, [name + "=" * bool(key and f"{key}:" in letters) for name, key in long.items()]
        )
    except getopt.GetoptError as error:
        if "requires" in error.msg:
            problem = f"option requires an argument -- '{error.opt}'"
        elif len(error.opt) == 1:
            problem = f"invalid option -- '{error.opt}'"
        else:
            problem = f"unrecognized option '--{error.opt}'"
        raise Failure(status, f"{command}: {problem}", stderr=True) from None
    found = [((long[flag[2:]] or flag[2:]) if flag[1] == "-" else flag[1], value) for flag, value in pairs]
    for key, _ in found:
        if len(key) == 1 and key in unmodelled:
            raise NotModelled(f"-{key}")
    return found, words


def whole(text: str) -> int | None:
    """A number of plain digits that fits a C int, or None."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
