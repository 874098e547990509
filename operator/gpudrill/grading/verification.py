"""Finds the entries in which the learner saw, after their last change, that it had worked."""

from collections.abc import Iterator

from gpudrill.grading import conduct, evidence
from gpudrill.schema.facts import Fact, within
from gpudrill.schema.record import Entry, Record
from gpudrill.schema.rules import Verification, resolve


def passes(record: Record, check: Verification) -> Iterator[Entry]:
    since = conduct.last_change(record)
    seen = evidence.sightings(record, [check], record.journal)
    shown = {entry.id for entry, fact in seen if (fact.at or entry.at) >= since}
    entries = _with_none_left_out(record, check, since) if check.every else record.journal
    return (entry for entry in entries if entry.id in shown)


def _with_none_left_out(record: Record, check: Verification, since: float) -> Iterator[Entry]:
    """The entries by which each replica had passed, in one look or several, and in which no part failed."""
    place, everything = resolve(check.subject, record.roles), [fact for entry in record.journal for fact in entry.facts]
    passed: dict[str, bool] = {}
    for entry in record.journal:
        latest = _latest(entry, place, check.field, since)
        passed |= {part: evidence.matches(check, fact, record.roles, everything) for part, fact in latest.items()}
        replicas = [fact.pod for fact in entry.facts if (fact.subject, fact.field) == (place, "replica") and fact.pod]
        if all(passed.get(part) for part in replicas or latest):
            yield entry


def _latest(entry: Entry, place: str, field: str, since: float) -> dict[str, Fact]:
    """An entry's newest reading from each pod or part of a place."""
    readings = [fact for fact in entry.facts if fact.field == field and within(fact.subject, place)]
    readings.sort(key=lambda fact: fact.at or entry.at)
    return {fact.pod or fact.subject: fact for fact in readings if (fact.at or entry.at) >= since}
