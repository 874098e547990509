"""What an attempt has shown and done for one fault, and what it still owes.

The grade, the debrief and the guide all ask here, so that none can hold what another denies.
"""

from dataclasses import dataclass
from typing import Literal

from gpudrill.grading import evidence, lapses, outcome, verification
from gpudrill.grading.case import Case
from gpudrill.grading.lapses import Lapse
from gpudrill.schema.facts import Fact
from gpudrill.schema.record import Entry
from gpudrill.schema.rules import OutcomeName, Route

Debt = Literal["look", "fix", "verification", "cause", "place", "citation", "team"]


@dataclass(frozen=True, slots=True)
class Standing:
    case: Case
    shown: list[list[Entry]]  # for each scored finding, the entries that make it
    cited: list[list[Entry]]  # the same, of the entries that the diagnosis cites
    ending: OutcomeName  # the outcome that was reached, or else the nearest
    shortfalls: list[str]  # what keeps the lab from it
    lapses: list[Lapse]
    verified: tuple[Entry, Fact] | None
    teams: list[str]  # that may take the hand-over, the best first

    @property
    def reached(self) -> OutcomeName | None:
        return None if self.shortfalls else self.ending

    @property
    def route(self) -> Route:
        """The runbook's way to the ending, or else its reference route."""
        routes = self.case.key.routes
        return next((route for route in routes if route.outcome == self.ending), routes[0])

    @property
    def owed(self) -> list[Debt]:
        """In the order of the work. An attempt that owes nothing, and has no lapse, has full marks."""
        answer = self.case.answer
        paid: dict[Debt, object] = {
            "look": all(self.shown),
            "fix": self.reached,
            "verification": self.verified,
            "cause": answer.cause == self.case.truth.cause,
            "place": self.case.aim == "right",
            "citation": all(self.cited),
            "team": answer.escalate in self.teams,
        }
        return [debt for debt, holds in paid.items() if not holds]


def standing(case: Case) -> Standing:
    """The record must have the lab's state, as it would be if the attempt ended now."""
    ending = outcome.nearest(case)
    shortfalls = outcome.shortfalls(case, ending)
    return Standing(
        case,
        evidence.support(case, case.journal),
        evidence.support(case, evidence.cited(case)),
        ending,
        shortfalls,
        lapses.lapses(case, ending),
        None if shortfalls else verification.verified(case, ending),
        outcome.teams(case, ending),
    )
