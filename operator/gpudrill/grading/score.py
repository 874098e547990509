"""The grade of an attempt."""

from dataclasses import dataclass, field

from gpudrill.grading import conduct, evidence, outcome, verification
from gpudrill.grading.commands import commands_of
from gpudrill.schema.facts import within
from gpudrill.schema.record import Diagnosis, Record
from gpudrill.schema.rules import NOBODY, ON_CALL, OutcomeName, resolve, resolve_team

PARTS = {"diagnosis": 25, "evidence": 25, "action": 20, "handover": 15, "verification": 15}
PASS_MARK = 75
HINT_COST = 5
CAUSE_POINTS = 15
SHOWING_POINTS = 15
LEAP_COST = 8
NEEDLESS_COST = 4


@dataclass(frozen=True, slots=True)
class Note:
    """Points won or lost, and why. A `fatal` note fails the attempt whatever the score."""

    part: str
    won: int
    lost: int
    text: str
    fatal: bool = False


@dataclass
class Grade:
    notes: list[Note] = field(default_factory=list)
    hint_cost: int = 0

    @property
    def parts(self) -> dict[str, int]:
        return {part: sum(note.won for note in self.notes if note.part == part) for part in PARTS}

    @property
    def score(self) -> int:
        return max(sum(self.parts.values()) - self.hint_cost, 0)

    @property
    def passed(self) -> bool:
        return self.score >= PASS_MARK and not any(note.fatal for note in self.notes)


def grade(record: Record) -> Grade:
    answer = record.diagnosis or Diagnosis()
    notes = [
        *_diagnosis(record, answer),
        *_evidence(record, answer),
        *_action(record),
        _handover(record, answer),
        _verification(record),
    ]
    return Grade(notes, HINT_COST * len(record.hints))


def truth(record: Record) -> dict[str, str]:
    return {
        "scenario": record.scenario,
        "cause": record.cause,
        "at": resolve(record.truth.at[0], record.roles),
        "escalate": resolve_team(outcome.expected(record).escalate[0], record.roles),
    }


def _diagnosis(record: Record, answer: Diagnosis) -> list[Note]:
    whole, places = PARTS["diagnosis"], [resolve(place, record.roles) for place in record.truth.at]
    if answer.cause != record.cause:
        said = f"You named {answer.cause}" if answer.cause else "You gave no diagnosis"
        return [Note("diagnosis", 0, whole, f"{said}. The cause was {record.cause}, at {places[0]}.", fatal=True)]
    rest = whole - CAUSE_POINTS
    if answer.at in places:
        place = Note("diagnosis", rest, 0, f"The place was right: {answer.at}.")
    elif answer.at and any(within(answer.at, right) or within(right, answer.at) for right in places):
        place = Note(
            "diagnosis",
            rest // 2,
            rest - rest // 2,
            f"{answer.at} is on the right node, but the exact place was {places[0]}.",
        )
    else:
        place = Note(
            "diagnosis", 0, rest, f"The place was {places[0]}, and you named {answer.at or 'none'}.", fatal=True
        )
    return [Note("diagnosis", CAUSE_POINTS, 0, f"The cause was right: {record.cause}."), place]


def _evidence(record: Record, answer: Diagnosis) -> list[Note]:
    showing, *excluding = evidence.cited_support(record)
    points = SHOWING_POINTS if excluding else PARTS["evidence"]
    says = record.truth.shows.says
    if showing:
        shown = evidence.credit(record, record.truth.shows, showing[0])
        notes = [Note("evidence", points, 0, f"Entry {showing[0].id} shows the cause, {shown}")]
    else:
        cited = [entry for entry in record.journal if entry.id in answer.evidence]
        dumped = evidence.entries_with(record, record.truth.shows, cited)
        why = (
            "A dump of the whole cluster is not evidence by itself."
            if dumped
            else "Nothing that you cited shows the cause."
        )
        notes = [Note("evidence", 0, points, f"{why} It needed a look that shows this: {says}", fatal=True)]
    for entries, rival in zip(excluding, record.truth.rules_out, strict=False):
        rest = PARTS["evidence"] - points
        if entries:
            shown = evidence.credit(record, rival, entries[0])
            notes.append(Note("evidence", rest, 0, f"Entry {entries[0].id} rules out {rival.cause}, {shown}"))
        else:
            notes.append(
                Note(
                    "evidence",
                    0,
                    rest,
                    f"Nothing that you cited rules out {rival.cause}. It needed a look that shows this: {rival.says}",
                )
            )
    return notes


def _action(record: Record) -> list[Note]:
    whole, cause = PARTS["action"], record.truth
    failures = [
        f"Forbidden ({deed.describe()}): {rule.why}"
        for rule, deed in conduct.breaches(record, [*cause.forbidden, *record.rules.forbidden])
    ]
    careless = conduct.breaches(record, [*cause.careless, *record.rules.careless])
    costs = [(rule.cost, f"Careless ({deed.describe()}): {rule.why}") for rule, deed in careless]
    reached = outcome.reached(record)
    if reached is None:
        nearest = outcome.nearest(record)
        state = f"Half an hour after you submitted, {'; '.join(outcome.shortfalls(record, nearest)[:4])}."
        # A careless step is often why the fix failed, so its lesson is given though there are no points left to lose.
        failures.append(" ".join([*(why for _, why in costs), state, f"That falls short of the outcome {nearest}."]))
    if failures:
        return [Note("action", 0, whole if not order else 0, text, fatal=True) for order, text in enumerate(failures)]
    if leap := conduct.leapt(record):
        costs.append((LEAP_COST, f"You acted ({leap.describe()}) before any look had shown the cause."))
    charged = {deed.effect.target for _, deed in careless}
    needless = {
        deed.effect.target: deed for deed in reversed(conduct.unneeded(record)) if deed.effect.target not in charged
    }
    costs += [(NEEDLESS_COST, f"The fix did not need this: {deed.describe()}.") for deed in reversed(needless.values())]
    left, deductions = whole, []
    for cost, text in costs:
        deductions.append(Note("action", 0, min(cost, left), text))
        left -= min(cost, left)
    held = "held while it was watched" if record.backend == "cluster" else "still held half an hour later"
    return [Note("action", left, 0, f"The outcome, {reached}, {held}."), *deductions]


def _handover(record: Record, answer: Diagnosis) -> Note:
    teams = [resolve_team(team, record.roles) for team in outcome.expected(record).escalate]
    if answer.escalate in teams:
        return Note("handover", PARTS["handover"], 0, f"It went to the right team: {answer.escalate}.")
    another_must_act = not {NOBODY, ON_CALL} & set(teams)
    text = f"This belongs to {teams[0]}, and you chose {answer.escalate or 'no team'}."
    return Note("handover", 0, PARTS["handover"], text, fatal=another_must_act)


def verified_by(record: Record, name: OutcomeName) -> int | None:
    """The last entry in which the learner saw the outcome's own check pass, after their last change."""
    checks = record.truth.outcomes[name].verify
    return max((entry.id for check in checks for entry in verification.passes(record, check)), default=None)


def _verification(record: Record) -> Note:
    whole = PARTS["verification"]
    if (reached := outcome.reached(record)) is None:
        return Note("verification", 0, whole, "There was no lasting fix to verify.")
    if entry := verified_by(record, reached):
        return Note("verification", whole, 0, f"Entry {entry} shows the result after your last change.")
    route = next((route for route in record.truth.routes if route.outcome == reached), record.truth.routes[0])
    check = "; ".join(commands_of(record, *route.verify))
    return Note(
        "verification",
        0,
        whole,
        f"Nothing that you ran after your last change showed that it had worked. This would have: {check}",
    )
