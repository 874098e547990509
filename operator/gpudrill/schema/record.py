"""An attempt's record: everything that its grade and debrief are computed from, the rules included."""

import json
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from gpudrill.schema.effects import Effect
from gpudrill.schema.errors import UsageError
from gpudrill.schema.facts import Fact
from gpudrill.schema.model import Model
from gpudrill.schema.rules import Cause, Rules

RECORD_VERSION = 1
LARGEST_RECORD = 256 * 2**20

# Only a blind attempt says anything about the learner. In the others the answer was known or shown.
Mode = Literal["blind", "named", "guided", "solved"]


class Entry(Model):
    """One command in the journal. A `broad` one dumped the cluster, and is not evidence by itself."""

    id: int
    at: float
    command: str
    facts: list[Fact] = []
    effects: list[Effect] = []
    changed_at: float | None = None  # when its last effect took place
    broad: bool = False

    @property
    def acted_at(self) -> float:
        return self.changed_at or self.at

    @property
    def could_harm(self) -> bool:
        return any(not effect.harmless for effect in self.effects)


class Diagnosis(Model):
    """A part that the learner has not given yet is empty."""

    cause: str = ""
    at: str = ""
    evidence: list[int] = []
    escalate: str = ""


class Page(Model):
    alert: str
    summary: str


class Moment(Model):
    at: float
    text: str


class Record(Model):
    version: Literal[1] = 1
    scenario: str
    title: str
    basis: str
    cause: str
    seed: int
    difficulty: Literal["easy", "normal", "hard"] = "normal"
    backend: str
    nodes: int
    content: str | None = None  # the site's own content folder, if one was given
    page: Page
    roles: dict[str, str]
    rules: Rules
    timeline: list[Moment]
    paged_at: float
    mode: Mode
    journal: list[Entry] = []
    diagnosis: Diagnosis | None = None
    hints: list[str] = []
    submitted_at: float = 0
    asleep_seconds: float = 0  # of the time from the page to the submit, those for which the machine slept
    state: list[Fact] = []  # the lab, 30 minutes after submit
    gpu_hours_lost: float = 0

    @property
    def seconds(self) -> float:
        """The time that the learner took."""
        return max(self.submitted_at - self.paged_at - self.asleep_seconds, 0)

    @property
    def truth(self) -> Cause:
        return self.rules.of(self.cause)


def read_record(path: Path) -> Record:
    try:
        if path.stat().st_size > LARGEST_RECORD:
            raise UsageError(f"{path} is too large to be an attempt record.")
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not an attempt record: it is not valid JSON ({error}).") from None
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > RECORD_VERSION:
        raise UsageError(f"{path} has record format {version}, which is newer than this gpudrill. Upgrade gpudrill.")
    try:
        record = Record.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise UsageError(
            f"{path} is not an attempt record: {'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    if record.cause not in (cause.cause for cause in record.rules.causes):
        raise UsageError(f"{path} is damaged: its rules have no cause {record.cause!r}.")
    return record
