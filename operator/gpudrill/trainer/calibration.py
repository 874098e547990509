"""How large a step is and how long it takes on a healthy GPU, as one word that a later run can be given."""

import re
from typing import NamedTuple

PATTERN = r"v1-([1-9][0-9]{0,8})-([1-9][0-9]{0,8})ms"


class Calibration(NamedTuple):
    size: int
    baseline: float  # seconds

    def __str__(self) -> str:
        return f"v1-{self.size}-{max(round(self.baseline * 1000), 1)}ms"


def parse(text: str) -> Calibration | None:
    found = re.fullmatch(PATTERN, text.strip())
    return Calibration(int(found[1]), int(found[2]) / 1000) if found else None
