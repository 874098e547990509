"""What an attempt has to teach, and the hand-over ticket that it supports."""

import time
from dataclasses import dataclass

from gpudrill.grading import conduct, evidence, outcome, score
from gpudrill.grading.commands import commands_of
from gpudrill.schema.facts import FIELDS, Fact
from gpudrill.schema.record import Entry, Moment, Record


@dataclass(frozen=True, slots=True)
class Debrief:
    title: str
    timeline: list[Moment]
    missed: list[str]  # clues that were on screen and not cited
    rivals: dict[str, str]  # each other cause, and why it is excluded
    shortest_route: list[str]
    own_route: list[str]
    minutes: float
    gpu_hours_lost: float
    basis: str
    ticket: str


def debrief(record: Record) -> Debrief:
    own = [_change(entry) for entry in record.journal if entry.effects]
    ends = [
        Moment(at=record.paged_at, text=f"{record.page.alert} paged you."),
        Moment(at=record.submitted_at, text="You submitted."),
    ]
    return Debrief(
        title=record.title,
        timeline=sorted([*record.timeline, *own, *ends], key=lambda moment: moment.at),
        missed=_missed(record),
        rivals=_rivals(record),
        shortest_route=shortest_route(record),
        own_route=[f"{entry.id}. {entry.command}" for entry in record.journal],
        minutes=round(record.seconds / 60, 1),
        gpu_hours_lost=round(record.gpu_hours_lost, 1),
        basis=record.basis,
        ticket=ticket(record),
    )


def shortest_route(record: Record) -> list[str]:
    return min((commands_of(record, *route.look, *route.fix, *route.verify) for route in record.truth.routes), key=len)


def describe_fact(fact: Fact) -> str:
    meaning = f" ({FIELDS[fact.field]})" if fact.field in FIELDS else ""
    return evidence.reading(fact) + meaning


def _change(entry: Entry) -> Moment:
    kind = "change" if entry.could_harm else "harmless change"
    return Moment(at=entry.acted_at, text=f"You made a {kind} in entry {entry.id} ({entry.command}).")


def _missed(record: Record) -> list[str]:
    missed: dict[str, list[str]] = {}  # one reading can make both findings
    right = record.diagnosis is not None and record.diagnosis.cause == record.cause
    for finding, cited in zip(evidence.scored_findings(record), evidence.cited_support(record), strict=True):
        seen = sorted(
            evidence.sightings(record, finding.any, record.journal),
            key=lambda pair: (pair[0].broad, pair[0].id, -(pair[1].at or pair[0].at)),
        )
        if seen and not (cited and right):
            entry, fact = seen[0]
            missed.setdefault(f"Entry {entry.id} ({entry.command}) had {describe_fact(fact)}.", []).append(finding.says)
    return [" ".join([reading, *findings]) for reading, findings in missed.items()]


def _rivals(record: Record) -> dict[str, str]:
    stated = {exclusion.cause: exclusion.says for exclusion in record.truth.rules_out}
    return {
        rival.cause: stated.get(rival.cause, f"It would have shown this, which was not so: {rival.shows.says}")
        for rival in record.rules.causes
        if rival.cause != record.cause
    }


def ticket(record: Record) -> str:
    """The hand-over in the learner's own terms. It claims no more than their journal supports."""
    answer = record.diagnosis
    if answer is None or not answer.cause:
        return "No diagnosis was given, so there is nothing to hand over."
    titles = {cause.cause: cause.title for cause in record.rules.causes}
    findings = evidence.scored_findings(record)
    lines = [
        f"To: {answer.escalate or 'not decided'}",
        f"Subject: {titles.get(answer.cause, answer.cause)} ({answer.at or 'place not given'})",
        f"Paged: {_clock(record.paged_at)}, {record.page.alert}: {record.page.summary}",
        "Evidence:",
    ]
    for entry in (entry for entry in record.journal if entry.id in answer.evidence):
        made = [finding.says for finding in findings if evidence.entries_with(record, finding, [entry])]
        lines += [
            f"  $ {entry.command}",
            *(f"    {says}" for says in made or ["(neither shows the cause nor rules out its rival)"]),
        ]
    lines += ["  none"] * (not answer.evidence)
    done = dict.fromkeys(f"  {_clock(deed.entry.at)}  {deed.effect.describe()}" for deed in conduct.deeds(record))
    lines += ["Done:", *(list(done)[:20] or ["  nothing was changed"])]
    reached = outcome.reached(record)
    verified = score.verified_by(record, reached) if reached else None
    lines.append(f"State: {reached}, checked in entry {verified}" if verified else "State: not verified")
    return "\n".join(lines)


def _clock(at: float) -> str:
    return time.strftime("%H:%M UTC", time.gmtime(at))
