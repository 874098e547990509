"""Finds the look in which the learner saw, after their last change, that it had worked.

It has to show one of the fault's signs back at health, or a reading that the runbook adds to those, at a time when the
work was really running.
"""

from collections.abc import Iterator

from gpudrill.grading import conduct, evidence, outcome
from gpudrill.grading.case import Case
from gpudrill.schema.facts import Fact, within
from gpudrill.schema.record import Entry
from gpudrill.schema.rules import OutcomeName, Verification, resolve


def verified(case: Case, name: OutcomeName) -> tuple[Entry, Fact] | None:
    """The last entry that verifies the outcome, and the reading in it that does."""
    ending, since = case.key.outcomes[name], conduct.last_change(case)
    concerned = case.named(predicate.subject for predicate in (*ending.when, *ending.verify))
    signs = [sign for sign in case.truth.signs if not _is_set_aside(case, sign.subject)]
    found = [
        (entry, fact)
        for check in (*ending.verify, *signs)
        for entry, fact in _passes(case, check, since)
        if all(_runs(case, subject, max(entry.at, fact.at or 0)) for subject in (fact.subject, *concerned))
    ]
    return max(found, key=lambda pair: (pair[0].id, not pair[1].implied), default=None)


def _is_set_aside(case: Case, subject: str) -> bool:
    """A node that was emptied with its fault still in it reads as well, and that proves nothing."""
    node = subject.partition("/")[0]
    return case.afterwards(node, "healthy") is False and case.afterwards(node, "workloads") == 0


def _runs(case: Case, subject: str, at: float) -> bool:
    """Whether a workload was at work then, or was one that may be slow or stopped and was. Anything else passes."""
    if not (changes := case.record.activity.get(subject)):
        return True
    doing = next((activity for since, activity in reversed(changes) if since <= at), changes[0][1])
    return doing == "working" or (doing != "idle" and subject in outcome.may_stop(case))


def _passes(case: Case, check: Verification, since: float) -> Iterator[tuple[Entry, Fact]]:
    looks = [entry for entry in case.journal if any(fact.field == check.field for fact in entry.facts)]
    if check.every:
        looks = list(_with_none_left_out(case, check, since))
    for entry, fact in evidence.sightings(case, [check], looks, implied=True) if looks else ():
        latest = _latest(entry, fact.subject, fact.field, since).get(fact.pod or fact.subject)
        if latest and (latest.at or entry.at) == (fact.at or entry.at):
            yield entry, fact


def _with_none_left_out(case: Case, check: Verification, since: float) -> Iterator[Entry]:
    """The entries by which each replica had passed, in one look or several, and in which no part failed."""
    place, everything = resolve(check.subject, case.roles), case.seen()
    passed: dict[str, bool] = {}
    for entry in case.journal:
        latest = _latest(entry, place, check.field, since)
        passed |= {part: evidence.matches(check, fact, case.roles, everything) for part, fact in latest.items()}
        replicas = [fact.pod for fact in entry.facts if (fact.subject, fact.field) == (place, "replica") and fact.pod]
        if latest and all(passed.get(part) for part in replicas or latest):
            yield entry


def _latest(entry: Entry, place: str, field: str, since: float) -> dict[str, Fact]:
    """An entry's newest reading from each pod or part of a place."""
    readings = [fact for fact in entry.facts if fact.field == field and within(fact.subject, place)]
    readings.sort(key=lambda fact: fact.at or entry.at)
    return {fact.pod or fact.subject: fact for fact in readings if (fact.at or entry.at) >= since}
