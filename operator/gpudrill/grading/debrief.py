"""What an attempt has to teach, and the hand-over ticket that it supports."""

import time
from dataclasses import dataclass

from gpudrill.grading import conduct, evidence
from gpudrill.grading.case import Case, paged
from gpudrill.grading.commands import commands_of
from gpudrill.grading.standing import standing
from gpudrill.grading.wording import describe_fact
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
    case = paged(record)
    own = [_change(entry) for entry in case.journal if entry.effects]
    ends = [
        Moment(at=case.record.paged_at, text=f"{case.record.page.alert} paged you."),
        Moment(at=case.record.submitted_at, text="You submitted."),
    ]
    return Debrief(
        title=case.record.title,
        timeline=sorted([*case.record.timeline, *own, *ends], key=lambda moment: moment.at),
        missed=_missed(case),
        rivals=_rivals(case),
        shortest_route=shortest_route(case),
        own_route=[f"{entry.id}. {entry.command}" for entry in case.journal],
        minutes=round(case.record.seconds / 60, 1),
        gpu_hours_lost=round(case.record.gpu_hours_lost, 1),
        basis=case.record.basis,
        ticket=ticket(case),
    )


def shortest_route(case: Case) -> list[str]:
    return min((commands_of(case, *route.look, *route.fix, *route.verify) for route in case.key.routes), key=len)


def _change(entry: Entry) -> Moment:
    kind = "change" if entry.could_harm else "harmless change"
    return Moment(at=entry.acted_at, text=f"You made a {kind} in entry {entry.id} ({entry.command}).")


def _missed(case: Case) -> list[str]:
    missed: dict[str, list[str]] = {}  # one reading can make both findings
    right = case.answer.cause == case.truth.cause
    for finding, cited in zip(evidence.scored_findings(case), standing(case).cited, strict=True):
        seen = sorted(
            evidence.sightings(case, finding.any, case.journal),
            key=lambda pair: (pair[0].broad, pair[0].id, -(pair[1].at or pair[0].at)),
        )
        if seen and not (cited and right):
            entry, fact = seen[0]
            missed.setdefault(f"Entry {entry.id} ({entry.command}) had {describe_fact(fact)}.", []).append(finding.says)
    return [" ".join([reading, *findings]) for reading, findings in missed.items()]


def _rivals(case: Case) -> dict[str, str]:
    stated = {exclusion.cause: exclusion.says for exclusion in case.key.rules_out}
    return {
        rival.cause: stated.get(rival.cause, f"It would have shown this, which was not so: {rival.shows.says}")
        for rival in case.rules.causes
        if rival.cause != case.truth.cause
    }


def ticket(case: Case) -> str:
    """The hand-over in the learner's own terms. It claims no more than their journal supports."""
    answer = case.answer
    if not answer.cause:
        return "No diagnosis was given, so there is nothing to hand over."
    titles = {cause.cause: cause.title for cause in case.rules.causes}
    findings = evidence.scored_findings(case)
    lines = [
        f"To: {answer.escalate or 'not decided'}",
        f"Subject: {titles.get(answer.cause, answer.cause)} ({answer.at or 'place not given'})",
        f"Paged: {_clock(case.record.paged_at)}, {case.record.page.alert}: {case.record.page.summary}",
        "Evidence:",
    ]
    for entry in (entry for entry in case.journal if entry.id in answer.evidence):
        made = [finding.says for finding in findings if evidence.entries_with(case, finding, [entry])]
        lines += [
            f"  $ {entry.command}",
            *(f"    {says}" for says in made or ["(neither shows the cause nor rules out its rival)"]),
        ]
    lines += ["  none"] * (not answer.evidence)
    done = dict.fromkeys(f"  {_clock(deed.entry.at)}  {deed.effect.describe()}" for deed in conduct.deeds(case))
    lines += ["Done:", *(list(done)[:20] or ["  nothing was changed"])]
    stands = standing(case)
    checked = stands.verified and f"{stands.ending}, checked in entry {stands.verified[0].id}"
    lines.append(f"State: {checked or 'not verified'}")
    return "\n".join(lines)


def _clock(at: float) -> str:
    return time.strftime("%H:%M UTC", time.gmtime(at))
