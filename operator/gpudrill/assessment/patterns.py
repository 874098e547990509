"""What goes wrong again and again, in one learner's attempts or in a class's."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gpudrill.grading import conduct, outcome, score
from gpudrill.schema.record import Record

LEAPT = "A change came before any look had shown the cause."
NEEDLESS = "Something was changed that the fix did not need."
DID_NOT_HOLD = "The cluster was changed, and the incident was still not over half an hour later."
UNVERIFIED = "Nothing was run after the last change to see that it had worked."


@dataclass(frozen=True, slots=True)
class Confusion:
    page: str
    cause: str
    named: str  # what was diagnosed in its place
    times: int
    tell: str  # what sets the cause apart, from the runbook


@dataclass(frozen=True, slots=True)
class Habit:
    text: str
    forbidden: bool  # whether it fails an attempt by itself
    times: int  # in how many attempts
    last_at: float


def confusions(records: Iterable[Record]) -> list[Confusion]:
    """The commonest first."""
    counts: Counter[tuple[str, str, str]] = Counter()
    tells = {}
    for record in records:
        if record.diagnosis and record.diagnosis.cause not in ("", record.cause):
            key = record.rules.page, record.cause, record.diagnosis.cause
            counts[key] += 1
            stated = [found.says for found in record.truth.rules_out if found.cause == record.diagnosis.cause]
            tells[key] = " ".join([record.truth.shows.says, *stated[:1]])
    return [Confusion(*key, times, tells[key]) for key, times in counts.most_common()]


def habits(records: Iterable[Record]) -> list[Habit]:
    """Forbidden actions first, and then the commonest."""
    seen: dict[tuple[str, bool], list[float]] = {}
    for record in records:
        for lapse in dict.fromkeys(_lapses(record)):
            seen.setdefault(lapse, []).append(record.submitted_at)
    found = [Habit(text, forbidden, len(times), max(times)) for (text, forbidden), times in seen.items()]
    return sorted(found, key=lambda habit: (not habit.forbidden, -habit.times))


def forbidden_actions(record: Record) -> list[str]:
    return [rule.why for rule, _ in conduct.breaches(record, [*record.truth.forbidden, *record.rules.forbidden])]


def _lapses(record: Record) -> Iterator[tuple[str, bool]]:
    if not conduct.deeds(record):
        return
    forbidden = forbidden_actions(record)
    careless = conduct.breaches(record, [*record.truth.careless, *record.rules.careless])
    yield from ((why, True) for why in forbidden)
    yield from ((rule.why, False) for rule, _ in careless)
    if conduct.leapt(record):
        yield LEAPT, False
    charged = {deed.effect.target for _, deed in careless}
    if not forbidden and any(deed.effect.target not in charged for deed in conduct.unneeded(record)):
        yield NEEDLESS, False
    if (reached := outcome.reached(record)) is None:
        yield DID_NOT_HOLD, False
    elif score.verified_by(record, reached) is None:
        yield UNVERIFIED, False
