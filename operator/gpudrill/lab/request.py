"""What the launcher asks of the lab's process."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Request:
    scenario: str | None  # None for a healthy lab
    seed: int
    nodes: int
    mode: Literal["blind", "named", "guided"]
    content: str | None
    past_seconds: int
    programs: dict[str, str]
