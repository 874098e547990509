"""Judges what the learner changed: forbidden, careless and needless steps."""

from collections.abc import Iterable
from dataclasses import dataclass

from gpudrill.grading import evidence
from gpudrill.schema.effects import Effect
from gpudrill.schema.facts import within
from gpudrill.schema.record import Entry, Record
from gpudrill.schema.rules import Match, Roles, Rule, resolve


@dataclass(frozen=True, slots=True)
class Deed:
    entry: Entry
    effect: Effect

    def describe(self) -> str:
        return f"{self.effect.describe()}, entry {self.entry.id}"


def deeds(record: Record) -> list[Deed]:
    """The changes that matter, in order."""
    return [Deed(entry, effect) for entry in record.journal for effect in entry.effects if not effect.harmless]


def last_change(record: Record) -> float:
    return max((deed.entry.acted_at for deed in deeds(record)), default=record.paged_at)


def matches(match: Match, effect: Effect, roles: Roles) -> bool:
    return (
        (not match.verb or effect.verb in match.verb)
        and (match.target is None or within(effect.target, resolve(match.target, roles)))
        and (match.node is None or effect.node == resolve(match.node, roles))
        and (not match.field or effect.field in match.field)
        and (match.value is None or effect.value == match.value)
        and (match.circumstance is None or match.circumstance in effect.circumstances)
    )


def unneeded(record: Record) -> list[Deed]:
    fix = record.truth.fix
    return [deed for deed in deeds(record) if not any(matches(match, deed.effect, record.roles) for match in fix)]


def before(record: Record, deed: Deed) -> list[Entry]:
    """What the learner had run by then. One line of shell can both look and act, so its own entry counts."""
    return [entry for entry in record.journal if entry.id <= deed.entry.id]


def breaches(record: Record, rules: Iterable[Rule]) -> list[tuple[Rule, Deed]]:
    """Each rule that was broken, with the step that broke it."""
    found = []
    for rule in rules:
        by_target: dict[str, Deed] = {}
        for deed in unneeded(record) if rule.unneeded else deeds(record):
            if matches(rule, deed.effect, record.roles) and not any(
                evidence.sightings(record, rule.unless_seen, before(record, deed))
            ):
                by_target.setdefault(deed.effect.target, deed)
        if len(by_target) > rule.more_than:
            found.append((rule, list(by_target.values())[rule.more_than]))
    return found


def leapt(record: Record) -> Deed | None:
    """The first change, if it came before any sight of the cause. Cordoning first is always sound."""
    first = next((deed for deed in deeds(record) if deed.effect.verb != "cordon"), None)
    looked = first is None or evidence.entries_with(record, record.truth.shows, before(record, first))
    return None if looked else first
