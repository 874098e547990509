"""Sizes as coreutils reads and writes them."""

import math
import re

_LETTERS = "KMGTPE"


def parse_size(text: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,19}(?:\.[0-9]+)?)(?:([KMGTPE])(IB|B)?)?", text.upper())
    if not found:
        return None
    power = _LETTERS.index(found[2]) + 1 if found[2] else 0
    return int(float(found[1]) * (1000 if found[3] == "B" else 1024) ** power)


def human(size: float) -> str:
    """As `-h` gives it: rounded up, with a decimal below ten."""
    if size < 1024:
        return str(int(size))
    for letter in _LETTERS:
        size /= 1024
        if math.ceil(size * 10) < 100:
            return f"{math.ceil(size * 10) / 10:.1f}{letter}"
        if math.ceil(size) < 1024:
            break
    return f"{math.ceil(size)}{letter}"
