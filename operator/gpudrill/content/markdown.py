"""Finds the headings and fenced blocks of a Markdown file. A fence may be indented, as it is in a list."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_FENCE = re.compile(r"\s*(?P<marks>`{3,}+|~{3,}+)(?P<info>[^`]*)")
_HEADING = re.compile(r" {0,3}#{1,6}\s+(.*)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})")


@dataclass(frozen=True, slots=True)
class Heading:
    start: int  # the index of its line
    text: str


@dataclass(frozen=True, slots=True)
class Fence:
    start: int
    end: int | None  # the index of the line after it; None if it is never closed
    info: list[str]  # the words after the opening marks, in lower case
    body: str


def parts(lines: Sequence[str], start: int = 0) -> Iterator[Heading | Fence]:
    index = start
    while index < len(lines):
        line, following = lines[index], index + 1
        if opening := _FENCE.fullmatch(line):
            fence = _fence(lines, index, opening["marks"], opening["info"])
            following = fence.end or len(lines)
            yield fence
        elif heading := _HEADING.fullmatch(line):
            bare = heading[1].rstrip("#")
            yield Heading(index, bare.strip() if bare.endswith(" ") else heading[1])
        elif line and following < len(lines) and _UNDERLINE.fullmatch(lines[following]):
            yield Heading(index, line.strip())
        index = following


def _fence(lines: Sequence[str], start: int, marks: str, info: str) -> Fence:
    words = info.lower().split()
    for index in range(start + 1, len(lines)):
        if (found := _FENCE.fullmatch(lines[index])) and found["marks"].startswith(marks):
            if found["info"]:
                break  # the next block opens, so this one's end was forgotten
            return Fence(start, index + 1, words, textwrap.dedent("\n".join(lines[start + 1 : index]) + "\n"))
    return Fence(start, None, words, "")
