"""Decides which journal entries show what a runbook asks for."""

from collections.abc import Iterable, Iterator, Sequence

from gpudrill.schema.facts import Fact, within
from gpudrill.schema.record import Entry, Record
from gpudrill.schema.rules import Finding, Predicate, Roles, resolve

MOST_CITED = 4
PEER_MARGIN = 0.1


def matches(predicate: Predicate, fact: Fact, roles: Roles, others: Iterable[Fact] = ()) -> bool:
    """`others` are the facts among which peers are sought: the same field of any other subject."""
    if fact.field != predicate.field or not within(fact.subject, place := resolve(predicate.subject, roles)):
        return False
    expected = resolve(predicate.equals.lower(), roles) if isinstance(predicate.equals, str) else predicate.equals
    if expected is not None and (fact.value.lower() if isinstance(fact.value, str) else fact.value) != expected:
        return False
    for bound, sign in ((predicate.above, 1), (predicate.below, -1)):
        if bound is None:
            continue
        limit = _peer_limit(others, predicate.field, place, sign) if isinstance(bound, str) else bound
        if limit is None or isinstance(fact.value, str) or sign * (fact.value - limit) <= 0:
            return False
    return True


def _peer_limit(facts: Iterable[Fact], field: str, place: str, sign: int) -> float | None:
    """A tenth beyond the peers' upper quartile. The median would be an idle GPU's reading on a half-empty fleet."""
    values = sorted(
        fact.value
        for fact in facts
        if fact.field == field and not within(fact.subject, place) and not isinstance(fact.value, str)
    )
    return values[len(values) * 3 // 4] * (1 + sign * PEER_MARGIN) if values else None


def sightings(
    record: Record, predicates: Sequence[Predicate], entries: Iterable[Entry], *, implied: bool = False
) -> Iterator[tuple[Entry, Fact]]:
    """Each fact in `entries` that satisfies one of the predicates."""
    seen = [fact for entry in record.journal for fact in entry.facts]
    for entry in entries:
        for fact in entry.facts:
            if (implied or not fact.implied) and any(matches(found, fact, record.roles, seen) for found in predicates):
                yield entry, fact


def entries_with(record: Record, finding: Finding, entries: Iterable[Entry]) -> list[Entry]:
    """The entries that make a finding, well-aimed ones first. What a look filtered out can exclude a rival."""
    found = sightings(record, finding.any, entries, implied=finding is not record.truth.shows)
    return sorted({entry.id: entry for entry, _ in found}.values(), key=lambda entry: entry.broad)


def reading(fact: Fact) -> str:
    value = f"{fact.value:g}" if isinstance(fact.value, float) else str(fact.value).lower()
    return f"{fact.subject} {fact.field} = {value}"


def credit(record: Record, finding: Finding, entry: Entry) -> str:
    """A finding can be made in several ways, so this gives the entry's own reading before the runbook's sentence."""
    facts = [fact for _, fact in sightings(record, finding.any, [entry], implied=True)]
    return f"with {reading(min(facts, key=lambda fact: fact.implied))}. The whole picture: {finding.says}"


def scored_findings(record: Record) -> list[Finding]:
    """What shows the cause, and what rules out its nearest rival."""
    return [record.truth.shows, *record.truth.rules_out[:1]]


def cited_support(record: Record) -> list[list[Entry]]:
    """For each scored finding, the cited entries that make it. Dumps count only beside a well-aimed entry that does."""
    ids = record.diagnosis.evidence[:MOST_CITED] if record.diagnosis else []
    cited = [entry for entry in record.journal if entry.id in ids]
    support = [entries_with(record, finding, cited) for finding in scored_findings(record)]
    aimed = any(not entry.broad for entries in support for entry in entries)
    return support if aimed else [[] for _ in support]


def best_citation(record: Record, entries: Sequence[Entry]) -> list[int]:
    """Those of `entries` that it would be best to cite."""
    support = [entries_with(record, finding, entries) for finding in scored_findings(record)]
    return sorted({made[0].id for made in support if made})
