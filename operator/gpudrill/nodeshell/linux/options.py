"""GNU-style options. A flag that a tool does not declare is not modelled."""

import getopt
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpudrill.nodeshell.tool import BadUsage, NotModelled


@dataclass(frozen=True, slots=True)
class Options:
    given: list[tuple[str, str]]
    rest: list[str]

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def all(self, name: str) -> list[str]:
        return [value for key, value in self.given if key == name]

    def get(self, name: str) -> str | None:
        return next(reversed(self.all(name)), None)

    def number(self, name: str, default: float) -> float:
        value = self.get(name)
        return default if value is None else number(value)

    def without_operands(self) -> "Options":
        if self.rest:
            raise NotModelled(f"the argument '{self.rest[0]}'")
        return self


def parse(args: Sequence[str], *spec: str, stop_at_operand: bool = False) -> Options:
    """Each of `spec` lists one option's names, and ends in `=` if it takes a value. Its first name is its key."""
    keys, short, long = {}, "", []
    for option in spec:
        names, valued = option.removesuffix("=").split(), option.endswith("=")
        for name in names:
            keys[("-" if len(name) == 1 else "--") + name] = names[0]
            short += name + ":" * valued if len(name) == 1 else ""
            long += [name + "=" * valued] if len(name) > 1 else []
    try:
        given, rest = (getopt.getopt if stop_at_operand else getopt.gnu_getopt)(list(args), short, long)
    except getopt.GetoptError as error:
        flag = ("-" if len(error.opt) == 1 else "--") + error.opt
        if "requires argument" in error.msg:
            short_form = f"option requires an argument -- '{error.opt}'"
            raise BadUsage(short_form if len(error.opt) == 1 else f"option '{flag}' requires an argument") from None
        raise NotModelled(flag) from None
    return Options([(keys[flag], value) for flag, value in given], rest)


def number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]*)?|\.[0-9]+", text):
        raise BadUsage(f"failed to parse argument: '{text}'")
    return float(text)


def repeats(words: Sequence[str]) -> tuple[float, float]:
    """The INTERVAL and COUNT that the *stat tools take."""
    numbers = [int(number(word)) for word in words]
    if len(numbers) > 2 or 0 in numbers:
        raise BadUsage("the interval and the count must be whole numbers above zero")
    return (numbers[0], numbers[1] if numbers[1:] else math.inf) if numbers else (0, 1)


def pattern(text: str, *, ignore_case: bool) -> re.Pattern[str]:
    """A learner's regular expression. It runs in the lab's own process, so it must not backtrack for long."""
    text = text.removeprefix(".*").removesuffix(".*") if not text.endswith("\\.*") else text
    branches = [text] if "(" in text else text.split("|")
    costly = any(len(re.findall(r"[*+{]", branch)) > 2 or len(re.findall(r"[?(]", branch)) > 4 for branch in branches)
    if costly or len(text) > 300 or re.search(r"\)[*+{]|\\[1-9]|\[[\[:]", text):
        raise NotModelled("a pattern this complex (pipe to grep)")
    try:
        return re.compile(text, re.IGNORECASE if ignore_case else 0)
    except (re.error, OverflowError) as error:
        raise BadUsage(f"regex error: {error}") from None
