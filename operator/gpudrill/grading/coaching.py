"""Help during a drill: graded hints, and the guided walk through the runbook. Both read the journal so far."""

import re
from dataclasses import dataclass

from gpudrill.grading import conduct, evidence, verification
from gpudrill.grading.case import Case, paged
from gpudrill.grading.commands import commands_of
from gpudrill.grading.wording import describe_fact
from gpudrill.schema.record import Entry, Record
from gpudrill.schema.rules import Finding, resolve, resolve_team

MOST_HINTS = 3


def next_hint(record: Record) -> str:
    """The first points at a check, the second at a place, and the third gives the cause. Each skips what is known."""
    case = paged(record)
    cause, level = case.key, len(case.record.hints)
    seen = next(evidence.sightings(case, cause.shows.any, case.journal), None)
    place, route = resolve(cause.at[0], case.roles), cause.routes[0]
    if level == 0 and seen:
        return f"The clue has already been on your screen. Read entry {seen[0].id} again: {seen[0].command}"
    if level == 0:
        telling = _check_for(case, cause.shows)
        first = next(
            (name for name in route.look if name in case.rules.checks and not _entries_for(case, name)), telling
        )
        return (
            "Nothing that you have seen so far shows the cause. "
            f'Try the runbook\'s check "{case.rules.blocks[first].title}".'
        )
    if level == 1 and seen:
        rival = next(
            (found for found in cause.rules_out[:1] if not evidence.entries_with(case, found, case.journal)), None
        )
        more = (
            f' To rule out its look-alike, use the check "{case.rules.blocks[_check_for(case, rival)].title}".'
            if rival
            else ""
        )
        return f"In entry {seen[0].id}, this is the reading that matters: {describe_fact(seen[1])}.{more}"
    if level == 1:
        return f"Look closely at {place}: {'; '.join(commands_of(case, _check_for(case, cause.shows)))}"
    team = resolve_team(cause.outcomes[route.outcome].escalate[0], case.roles)
    return (
        f'The cause is {cause.cause}, at {place}. {cause.shows.says} Follow "{cause.title}" in the runbook, '
        f"and hand over to {team}."
    )


def _check_for(case: Case, finding: Finding) -> str:
    """The block of the reference route that gives the finding."""
    looks = case.key.routes[0].look
    for predicate in finding.any:
        for name in looks:
            if predicate.field in case.rules.checks.get(name, ()):
                return name
    return looks[-1]


def _entries_for(case: Case, check: str) -> list[Entry]:
    """The entries that show what a check would show, about something in this incident."""
    fields, places = case.rules.checks[check], set(case.roles.values())
    return [
        entry
        for entry in case.journal
        if any(fact.field in fields and {fact.subject, fact.subject.partition("/")[0]} & places for fact in entry.facts)
    ]


@dataclass(frozen=True, slots=True)
class Guidance:
    confirmed: list[str]  # what the steps so far have established
    step: str
    commands: list[str]
    reading: str


def guide(record: Record) -> Guidance:
    """Where the learner stands on the reference route, and what to do next."""
    case = paged(record)
    cause, blocks = case.key, case.rules.blocks
    route, confirmed = cause.routes[0], list[str]()
    for name in (name for name in route.look if name in case.rules.checks):
        found = _findings_of(case, name)
        if not found:
            reading = re.sub(r"Set `[A-Z_]+`[^.]*\.\s*", "", blocks[name].reading)  # the commands come filled in
            return Guidance(confirmed, blocks[name].title, commands_of(case, name), reading)
        confirmed += found
    only_cordons = all(match.verb == ["cordon"] for match in cause.fix)
    done = [
        deed
        for deed in conduct.deeds(case)
        if conduct.needs([case.truth], deed) and (only_cordons or deed.effect.verb != "cordon")
    ]
    if route.fix and not done:
        step = f"The findings match this cause: {cause.title}. Now act."
        return Guidance(confirmed, step, commands_of(case, *route.fix), _explained(case, route.fix))
    confirmed += [f"Entry {deed.entry.id}: you applied the fix." for deed in done[-1:]]
    verified = verification.verified(case, route.outcome)
    if verified is None:
        step, reading = "Check that it worked. Pods can take half a minute.", blocks[route.verify[-1]].reading
        return Guidance(confirmed, step, commands_of(case, *route.verify), reading.split("\n\n")[0])
    confirmed.append(f"Entry {verified[0].id}: the runbook's verification passes.")
    if case.answer.cause:
        return Guidance(confirmed, "Submit for your grade and debrief.", ["gpudrill submit"], "")
    cited = ",".join(map(str, evidence.best_citation(case, case.journal)))
    place, team = (
        resolve(cause.at[0], case.roles),
        resolve_team(cause.outcomes[route.outcome].escalate[0], case.roles),
    )
    command = f"gpudrill diagnose --cause {cause.cause} --at {place} --evidence {cited} --escalate {team}"
    return Guidance(
        confirmed,
        "Say what you found.",
        [command],
        "Cite the entries whose results show the cause and rule out its rival.",
    )


def _findings_of(case: Case, check: str) -> list[str]:
    """What a check has established, or nothing if it has not been done in the right place."""
    entries = _entries_for(case, check)
    findings = [found for found in evidence.scored_findings(case) if _check_for(case, found) == check]
    support = [evidence.entries_with(case, finding, case.journal) for finding in findings]
    if not entries or not all(support):
        return []
    if findings:
        return [f"Entry {made[0].id}: {finding.says}" for finding, made in zip(findings, support, strict=True)]
    seen = [fact for fact in entries[0].facts if fact.field in case.rules.checks[check]]
    fact = max(seen, key=lambda fact: (not fact.implied, fact.subject in case.roles.values(), fact.at or 0))
    return [f"Entry {entries[0].id}: {describe_fact(fact)}."]


def _explained(case: Case, blocks: list[str]) -> str:
    """The paragraphs just before and after each block, as one."""
    found = [case.rules.blocks[name] for name in blocks]
    paragraphs = [text for block in found for text in (block.lead, block.reading.split("\n\n")[0])]
    return " ".join(
        dict.fromkeys(text.removeprefix("**Fix.** ").removesuffix(":").rstrip(".") + "." for text in paragraphs if text)
    )
