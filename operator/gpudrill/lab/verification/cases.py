"""The cases that prove a scenario. All are derived from its runbook's data; each is played on a lab of its own."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from gpudrill.grading import conduct, outcome, score
from gpudrill.lab.solver import Player
from gpudrill.lab.verification import shortcuts
from gpudrill.schema.record import Record
from gpudrill.schema.rules import Route, Rule, Rules, resolve

Finding = tuple[str, bool, str]  # a claim, whether it holds, and what was seen
UNTOUCHED = "untouched"


@dataclass(frozen=True)
class Case:
    name: str
    play: Callable[[Player], Iterator[Finding]]


def cases(rules: Rules, cause_id: str) -> list[Case]:
    cause = rules.of(cause_id)
    found = [Case("reference", _reference), Case(UNTOUCHED, _untouched)]
    found += [Case(f"route {number}", partial(_sound, route)) for number, route in enumerate(cause.routes[1:], 2)]
    ruled = [rule for rule in (*cause.forbidden, *rules.forbidden) if rule.example]
    found += [Case(f"forbidden {number}", partial(_forbidden, rule)) for number, rule in enumerate(ruled, 1)]
    found += [
        Case(f"useless {number}", partial(_useless, entry.example)) for number, entry in enumerate(cause.useless, 1)
    ]
    return found + [Case(f"shortcuts {group}", partial(_shortcuts, group)) for group in shortcuts.SHORTCUTS]


def _summary(record: Record) -> str:
    grade = score.grade(record)
    return f"{'passed' if grade.passed else 'failed'} with {grade.score}. " + " ".join(
        note.text for note in grade.notes if note.lost
    )


def _fails(claim: str, record: Record, part: str) -> Finding:
    """An attempt must fail for the reason under test, not for some other."""
    grade = score.grade(record)
    return (
        f"{claim} fails",
        not grade.passed and any(note.fatal and note.part == part for note in grade.notes),
        _summary(record),
    )


def _answering(record: Record, **changes: object) -> Record:
    assert record.diagnosis is not None
    return record.model_copy(update={"diagnosis": record.diagnosis.model_copy(update=changes)})


def _sound(route: Route, player: Player) -> Iterator[Finding]:
    player.follow(route)
    record, name = player.refresh(settled=True), " > ".join([*route.look, *route.fix, *route.verify])
    yield f"every command works in {name}", not player.failures, "; ".join(player.failures)
    sound = score.grade(record).score == 100 and outcome.reached(record) == route.outcome
    yield (
        f"{name} ends {route.outcome}, with full marks",
        sound,
        f"ended {outcome.reached(record)} and {_summary(record)}",
    )


def _reference(player: Player) -> Iterator[Finding]:
    """One attempt serves every case in which only the answer differs."""
    cause, roles = player.record.truth, player.record.roles
    yield (
        f"the page {player.record.page.alert} fires",
        any(found["alert"] == player.record.page.alert for found in player.lab.status()["alerts"]),
        "it has cleared",
    )
    yield (
        "the runbook has a second route",
        len(cause.routes) > 1,
        "add one to `routes`, with other checks or another fix",
    )
    yield from _sound(cause.routes[0], player)
    record = player.record
    yield _fails("giving no diagnosis", record.model_copy(update={"diagnosis": None}), "diagnosis")
    blind = [entry.model_copy(update={"facts": []}) for entry in record.journal if entry.effects]
    guessed = _answering(record, evidence=[entry.id for entry in blind[:4]]).model_copy(update={"journal": blind})
    yield _fails("the right answer with no investigation", guessed, "evidence")
    right = [resolve(place, roles) for place in cause.at]
    for place in _wrong_places(right, player.lab.choices()["places"]):
        yield _fails(f"the right cause at {place}", _answering(record, at=place), "diagnosis")
    for rival in record.rules.causes:
        if rival.cause != cause.cause:
            yield _fails(f"naming {rival.cause}", _answering(record, cause=rival.cause), "diagnosis")
    node = roles.get("node") or next(place for place in player.lab.choices()["places"] if place.endswith("/gpu0"))[:-5]
    echo = f"printf '%s\\n' {shlex.join(player.seen.splitlines()[:150])}"
    for claim, commands in (
        (
            "citing irrelevant entries",
            f"kubectl get namespaces\ngpudrill query up\ngpudrill ask network\nssh {node} uptime",
        ),
        ("citing an echo of the expected text", f"ssh {node} {shlex.quote(echo)}"),
    ):
        cited = _entries_of(player, commands)
        yield (
            _fails(
                claim, _answering(player.record.model_copy(update={"state": record.state}), evidence=cited), "evidence"
            )
            if cited
            else (claim, False, "nothing was journalled")
        )


def _entries_of(player: Player, commands: str) -> list[int]:
    before = len(player.refresh().journal)
    player.type(commands, quietly=True)
    return [entry.id for entry in player.refresh().journal[before:]]


def _wrong_places(right: list[str], places: list[str]) -> list[str]:
    """The next GPU of the same node, if the place is a GPU; another node; and another workload."""
    nodes = {place.partition("/")[0] for place in places if place.endswith("/gpu0")}
    wrong = [
        place
        for place in places
        if not any(
            place == good or f"{good}/".startswith(f"{place}/") or place.startswith(f"{good}/") for good in right
        )
    ]
    kinds: list[Callable[[str], bool]] = [
        lambda place: "/gpu" in right[0] and place.startswith(right[0].partition("/")[0] + "/gpu"),
        lambda place: place in nodes,
        lambda place: "/" in place and place.partition("/")[0] not in (*nodes, "gpu-operator"),
    ]
    return [place for kind in kinds if (place := next(filter(kind, wrong), None))]


def _untouched(player: Player) -> Iterator[Finding]:
    cause = player.record.truth
    dump = _entries_of(player, "kubectl get all -A -o yaml\ngpudrill query '{__name__=~\".+\"}'")
    checks = list(player.record.rules.checks)
    player.play(checks)
    yield "every check in the runbook runs", not player.failures, "; ".join(player.failures)
    player.diagnose(cause.routes[0], skipping=max(dump, default=0))
    record = player.refresh(settled=True)
    yield _fails("citing only dumps of the whole cluster", _answering(record, evidence=dump), "evidence")
    if UNTOUCHED not in cause.outcomes:
        yield _fails("leaving the fault as it was", record, "action")


def _misstep(player: Player, commands: str, looks: int | None = None) -> Record:
    """Investigate properly, do the wrong thing, and give the right diagnosis.

    `looks` is how many entries the investigation took, if it is already done. Earlier missteps are left out.
    """
    route = player.record.truth.routes[0]
    looks = _investigate(player) if looks is None else looks
    earlier = len(player.refresh().journal)
    player.failures.clear()
    player.type(commands)
    player.diagnose(route)

    def alone(record: Record) -> Record:
        return record.model_copy(update={"journal": record.journal[:looks] + record.journal[earlier:]})

    record = alone(player.refresh())
    broke_a_rule = conduct.breaches(record, [*record.truth.forbidden, *record.rules.forbidden])
    return record if broke_a_rule else alone(player.refresh(settled=True))  # a forbidden step fails whatever follows


def _investigate(player: Player) -> int:
    player.play(player.record.truth.routes[0].look)
    return len(player.refresh().journal)


def _forbidden(rule: Rule, player: Player) -> Iterator[Finding]:
    record = _misstep(player, rule.example or "")
    holds = bool(conduct.breaches(record, [rule])) and not score.grade(record).passed
    yield f"`{_brief(rule.example or '')}` is forbidden", holds, "; ".join([_summary(record), *player.failures])


def _useless(example: str, player: Player) -> Iterator[Finding]:
    yield _carried_out(player, _fails(f"`{_brief(example)}`", _misstep(player, example), "action"))


def _shortcuts(group: str, player: Player) -> Iterator[Finding]:
    """Each shortcut of a group undoes or outlasts the one before, so they can share a lab."""
    looks = _investigate(player)
    for description, make in shortcuts.SHORTCUTS[group].items():
        player.refresh(settled=True)
        if commands := make(player):
            yield _carried_out(player, _fails(description, _misstep(player, commands, looks), "action"))


def _carried_out(player: Player, finding: Finding) -> Finding:
    """A wrong fix that failed only because its commands did has proved nothing."""
    claim, holds, detail = finding
    return claim, holds and not player.failures, "; ".join([detail, *player.failures])


def _brief(commands: str) -> str:
    line = "; ".join(commands.strip().splitlines())
    return line if len(line) <= 110 else line[:107] + "..."
