"""Puts readings and states into words."""

from gpudrill.evidence.catalogue import FIELDS
from gpudrill.grading import evidence
from gpudrill.grading.case import Case
from gpudrill.schema.facts import Fact
from gpudrill.schema.record import Entry
from gpudrill.schema.rules import Finding


def reading(fact: Fact) -> str:
    value = f"{fact.value:g}" if isinstance(fact.value, float) else str(fact.value).lower()
    return f"{fact.subject} {fact.field} = {value}"


def describe_fact(fact: Fact) -> str:
    meaning = f" ({FIELDS[fact.field].meaning})" if fact.field in FIELDS else ""
    return reading(fact) + meaning


def credit(case: Case, finding: Finding, entry: Entry) -> str:
    """A finding can be made in several ways, so this gives the entry's own reading before the runbook's sentence."""
    facts = [fact for _, fact in evidence.sightings(case, finding.any, [entry], implied=True)]
    return f"with {reading(min(facts, key=lambda fact: fact.implied))}. The whole picture: {finding.says}"


def describe_state(fact: Fact) -> str:
    subject, value = fact.subject, fact.value
    match fact.field:
        case "speed":
            return (
                f"{subject} runs at {float(value):.0%} of its normal speed" if value else f"{subject} is doing no work"
            )
        case "cordoned":
            return f"{subject} is {'closed' if value else 'open'} to new pods"
        case "workloads":
            return f"{subject} has {float(value):g} workload{'' if value == 1 else 's'} on it"
        case "gpus.allocatable":
            return f"{subject} offers {float(value):g} GPUs"
        case "off.reference":
            return f"{subject} is {'training outside' if value else 'not outside'} its reference run's range"
        case "healthy":
            return f"{subject} {'is sound' if value else 'still has its fault'}"
        case _:
            return f"{subject} has {fact.field} {value}"
