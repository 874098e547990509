"""A runbook's grading data. A subject here is a name, or a role such as `$gpu` that a drill binds to one."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from gpudrill.schema.effects import Circumstance, Verb
from gpudrill.schema.facts import Value
from gpudrill.schema.model import Folded, Model, Name, OneOrMore

Roles = Mapping[str, str]
OutcomeName = Literal["restored", "contained", "untouched"]
NOBODY = "nobody"
ON_CALL = "platform"


def resolve(reference: str, roles: Roles) -> str:
    head, slash, part = reference.partition("/")
    return roles.get(head[1:], head) + slash + part if head.startswith("$") else reference


def resolve_team(reference: str, roles: Roles) -> str:
    """A team's name. A workload stands for its owner, who goes by the name of its namespace."""
    return resolve(reference, roles).partition("/")[0]


class Predicate(Model):
    """Holds for a fact about the subject, or a part of it, whose value passes every comparison given."""

    subject: Name
    field: Name
    equals: Value | None = None
    above: float | Folded[Literal["peers"]] | None = None
    below: float | Folded[Literal["peers"]] | None = None


class Verification(Predicate):
    """A predicate that verifies an outcome."""

    every: bool = Field(default=False, description="It must hold of every replica, or of every GPU that a look showed.")


class Finding(Model):
    says: str = Field(description="What was found, as a sentence for the debrief and the ticket.")
    any: list[Predicate] = Field(min_length=1)


class Exclusion(Finding):
    cause: Name = Field(description="The rival that this finding excludes.")


class Match(Model):
    """Matches an effect. A key that is left out matches anything."""

    verb: OneOrMore[Folded[Verb]] = []
    target: Name | None = None
    node: Name | None = None
    field: OneOrMore[Name] = []
    value: Value | None = None
    circumstance: Folded[Circumstance] | None = Field(default=None, alias="while")


class Rule(Match):
    why: str
    unless_seen: list[Predicate] = Field(
        default=[], description="No breach if the learner had seen any of these first."
    )
    unneeded: bool = Field(default=False, description="Match only effects that are no part of the cause's fix.")
    more_than: int = Field(default=0, ge=0, description="How many different targets may match before it is a breach.")
    cost: int = Field(default=5, ge=0, le=20, description="The action points that a careless step costs.")
    example: str | None = Field(
        default=None, description="Commands that break the rule, which `scenario verify` plays."
    )


class Useless(Model):
    """A tempting fix that does not work. The model makes it fail; `scenario verify` plays it to prove so."""

    why: str
    example: str


class Outcome(Model):
    when: list[Predicate] = Field(default=[], description="The state, 30 minutes after submit. All must hold.")
    escalate: OneOrMore[Name] = Field(min_length=1)
    verify: list[Verification] = Field(min_length=1, description="Any of these, seen after the last change.")


class Route(Model):
    """A sound way through: names of the runbook's command blocks."""

    look: OneOrMore[Name]
    fix: OneOrMore[Name] = []
    verify: OneOrMore[Name]
    outcome: Folded[OutcomeName]


class Cause(Model):
    cause: Name
    title: str = ""
    at: OneOrMore[Name] = Field(min_length=1, description="The places that are right; the first is the best.")
    shows: Finding
    rules_out: list[Exclusion] = Field(
        default=[], description="The first is the nearest rival, which is the one scored."
    )
    outcomes: dict[Folded[OutcomeName], Outcome]
    fix: list[Match] = Field(default=[], description="The effects that a sound fix may have.")
    may_stop: list[Name] = Field(default=[], description="Workloads that need not be running afterwards.")
    forbidden: list[Rule] = []
    careless: list[Rule] = []
    useless: list[Useless] = []
    routes: list[Route] = Field(min_length=1, description="The first is the reference solution.")

    @field_validator("outcomes")
    @classmethod
    def _some_outcome(cls, outcomes: dict[OutcomeName, Outcome]) -> dict[OutcomeName, Outcome]:
        if not outcomes:
            raise ValueError("list at least one outcome")
        return outcomes

    @model_validator(mode="after")
    def _routes_end_in_outcomes(self) -> Self:
        for route in self.routes:
            if route.outcome not in self.outcomes:
                raise ValueError(f"a route ends in {route.outcome!r}, which is not among this cause's outcomes")
        return self


class Common(Model):
    """What holds for every cause on a page."""

    checks: dict[Name, OneOrMore[Name]] = Field(
        default={}, description="Each check's block, and the fields that it shows."
    )
    forbidden: list[Rule] = []
    careless: list[Rule] = []


class Block(Model):
    """A named block of commands, with the heading above it, the paragraph that leads to it and the prose after it."""

    title: str
    commands: str
    lead: str = ""
    reading: str = ""


class Rules(Common):
    page: str
    causes: list[Cause]
    blocks: dict[str, Block]

    def of(self, cause: str) -> Cause:
        return next(found for found in self.causes if found.cause == cause)
