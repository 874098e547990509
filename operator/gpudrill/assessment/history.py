"""A learner's attempts so far, and where they leave each cause."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpudrill.grading import score
from gpudrill.grading.case import cases
from gpudrill.schema.errors import UsageError
from gpudrill.schema.record import Record, read_record

# `confused` is a cause that was last named in error, for another.
Standing = Literal["mastered", "missed", "confused", "unmet"]
# What the grader raises on a record that has the right shape and impossible values.
UNGRADABLE = (ArithmeticError, LookupError, StopIteration, TypeError, ValueError)


@dataclass
class History:
    pages: list[str] = field(default_factory=list)  # of every attempt, oldest first
    counted: list[tuple[Record, score.Grade]] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)  # what is wrong with each file that could not be used

    def standings(self, page: str) -> dict[str, Standing]:
        """A cause is mastered while its latest attempt is a pass with no hint. Causes never met are left out."""
        found: dict[str, Standing] = {}
        for record, grade in self.counted:
            for case in (case for case in cases(record) if case.rules.page == page):
                cause, named = case.truth.cause, case.answer.cause
                found[cause] = "mastered" if grade.passed and not record.hints else "missed"
                if named and found.get(named) != "missed" and named != cause:
                    found[named] = "confused"
        return found


def read_history(folder: Path) -> History:
    """Only blind attempts count, and not those at an incident whose answer an earlier debrief had given."""
    history, graded = History(), []
    for path in sorted(folder.glob("*.json")):
        try:
            record = read_record(path)
            graded.append((record, score.grade(record)))
        except UsageError as error:
            history.damaged.append(str(error))
        except UNGRADABLE:
            history.damaged.append(f"{path} is damaged: it cannot be graded.")
    met = set()
    for record, grade in sorted(graded, key=lambda pair: pair[0].submitted_at):
        history.pages.append(record.page.alert)
        if record.mode == "blind" and (record.scenario, record.seed) not in met:
            history.counted.append((record, grade))
        met.add((record.scenario, record.seed))
    return history
