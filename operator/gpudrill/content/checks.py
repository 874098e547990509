"""Finds the mistakes in content that its shape alone does not show, and names each by file and line."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from gpudrill.content import variables
from gpudrill.content.files import Document, Location
from gpudrill.content.runbook import Runbook
from gpudrill.content.scenario import EARLIEST_STEP, Layer, Scenario, Setting, Workload, number
from gpudrill.schema import objects
from gpudrill.schema.effects import EFFECT_FIELDS
from gpudrill.schema.errors import suggest
from gpudrill.schema.facts import FIELDS, STATE_FIELDS
from gpudrill.schema.objects import Object
from gpudrill.schema.rules import NOBODY
from gpudrill.sim.fleet import GPUS_PER_NODE, VOLUMES, plan_fleet
from gpudrill.sim.parameters import PARAMETERS

_ROLE_SOURCES = {
    "gpu_of": ("workload", "node"),
    "node_of": ("workload", "gpu", "port"),
    "port_of": ("node",),
    "rack_of": ("node",),
}


def walk(data: Any, location: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Every string in nested data, with where it stands."""
    if isinstance(data, str):
        yield location, data
    elif isinstance(data, dict | list | tuple):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from walk(value, (*location, key))


def _require(document: Document, location: Location, kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        document.fail(location, f"there is no {kind} {name!r}. {suggest(name, known)}")


def check_runbook(runbook: Runbook) -> None:
    """What can be checked without a scenario: the names of blocks, rivals and fields."""
    rules = runbook.rules
    for name, document in runbook.sources.items():
        data = rules.of(name).model_dump() if name else rules.model_dump(include={"checks", "forbidden", "careless"})
        for location, text in walk(data):
            keys = [part for part in location if isinstance(part, str)]
            if keys[0] == "checks":
                _require(document, location[:2], "command block", keys[1], rules.blocks)
                _require(document, location, "field", text, FIELDS)
            elif keys[0] == "routes" and keys[-1] != "outcome":
                _require(document, location, "command block", text, rules.blocks)
            elif keys == ["rules_out", "cause"]:
                _require(document, location, "other cause", text, {cause.cause for cause in rules.causes} - {name})
            elif keys[-1] == "field":
                of_effect = keys[-2] in ("fix", "forbidden", "careless")
                _require(
                    document,
                    location,
                    "field",
                    text,
                    EFFECT_FIELDS if of_effect else STATE_FIELDS if "when" in keys else FIELDS,
                )


class ScenarioCheck:
    """Checks each layer of one scenario, and the runbook that grades it, against the whole scenario."""

    def __init__(
        self, name: str, scenario: Scenario, manifests: Mapping[str, Object], daemons: Collection[str]
    ) -> None:
        self._name = name
        self._scenario = scenario
        self._manifests = manifests
        self._nodes = [plan.name for plan in plan_fleet()]
        used: list[Workload] = [*scenario.workloads, *(step.run for step in scenario.steps if step.run)]
        self._workloads = {*daemons} | {
            f"{manifests[entry.manifest]['metadata']['namespace']}/{(entry.name or entry.manifest).lower()}"
            for entry in used
            if entry.manifest in manifests
        }

    def layer(self, document: Document, layer: Layer) -> None:
        names = {*self._scenario.vars, *self._scenario.roles}
        for location, text in walk(layer.model_dump(exclude={"title", "basis"})):
            for reference in variables.references(text):
                _require(document, location, "variable or role", reference, names)
            if location[-1] == "manifest":
                _require(document, location, "workload manifest", text, self._manifests)
            elif location[-1] == "team":
                _require(document, location, "team", text, self._scenario.teams)
            elif location[-1] == "about" or location == ("paged_for",):
                self._kind(document, location, text)
        for name, role in layer.roles.items():
            location = ("roles", name, role.how)
            if name in self._scenario.vars:
                document.fail(location, f"{name!r} is both a role and a variable.")
            if role.workload:
                chosen = self._scenario.vars.get(role.workload.removeprefix("$"))
                for workload in chosen.one_of if chosen and chosen.one_of else [role.workload]:
                    _require(document, location, "workload", str(workload), self._workloads)
            elif role.volume:
                _require(document, location, "volume", role.volume, VOLUMES)
            elif (
                role.how in _ROLE_SOURCES
                and (kind := self._kind(document, location, role.source)) not in _ROLE_SOURCES[role.how]
            ):
                document.fail(
                    location,
                    f"{role.how} takes a {' or '.join(_ROLE_SOURCES[role.how])}, and {role.source} is a {kind}.",
                )
            self._check_no_cycle(document, name)
        for index, change in enumerate(layer.changes):
            self._bounds(document, ("changes", index, "ago"), change.ago)
        for index, step in enumerate(layer.steps):
            low, high = self._bounds(document, ("steps", index, "ago"), step.ago)
            if low < 0 or high > EARLIEST_STEP:
                document.fail(("steps", index, "ago"), f"a step is from 0 to {EARLIEST_STEP // 60}m before the page.")
            if step.set:
                self._check_setting(document, ("steps", index, "set"), step.set)

    def runbook(self, runbook: Runbook) -> None:
        rules, needs = runbook.rules, f" (for the scenario {self._name})"
        for name in ("", self._scenario.cause) if "" in runbook.sources else (self._scenario.cause,):
            document = runbook.sources[name]
            data = rules.of(name).model_dump() if name else rules.model_dump(include={"forbidden", "careless"})
            for location, text in walk(data):
                keys = [part for part in location if isinstance(part, str)]
                if keys[-1] == "escalate" and not text.startswith("$"):
                    _require(document, location, "team", text, {*self._scenario.teams, NOBODY})
                elif keys[-1] in ("subject", "target", "node", "at", "may_stop", "escalate"):
                    self._kind(document, location, text, needs)

    def _kind(self, document: Document, location: Location, place: str, context: str = "") -> str:
        """What kind of thing a role or a literal place is."""
        head, _, part = place.partition("/")
        if head.startswith("$"):
            _require(document, location, f"role{context}", head, [f"${role}" for role in self._scenario.roles])
            kind = self._scenario.roles[head[1:]].kind
        elif place in self._workloads or place in VOLUMES or place in {plan.rack for plan in plan_fleet()}:
            return "workload" if part else "volume" if place in VOLUMES else "rack"
        else:
            _require(
                document,
                location,
                "node, workload or volume",
                head if head in self._nodes else place,
                [*self._nodes, *self._workloads, *VOLUMES],
            )
            kind = "node"
        if not part:
            return kind
        found = re.fullmatch(r"(gpu|mlx5_)(\d{1,6})", part)
        if kind != "node" or not found or int(found[2]) >= GPUS_PER_NODE:
            last = GPUS_PER_NODE - 1
            document.fail(location, f"{head} has no {part}. A node has gpu0 to gpu{last} and mlx5_0 to mlx5_{last}.")
        return "gpu" if found[1] == "gpu" else "port"

    def _check_no_cycle(self, document: Document, name: str) -> None:
        roles, current = self._scenario.roles, name
        for _ in roles:
            source = roles[current].source.partition("/")[0]
            if not source.startswith("$") or source[1:] not in roles:
                return
            current = source[1:]
        document.fail(("roles", name), f"the role {name!r} is defined in a circle.")

    def _bounds(self, document: Document, location: Location, amount: float | str) -> tuple[float, float]:
        if not isinstance(amount, str):
            return amount, amount
        _require(document, location, "variable", amount, [f"${name}" for name in self._scenario.vars])
        variable = self._scenario.vars[amount[1:]]
        try:
            values = [number(value) for value in variable.between or variable.one_of or ()]
        except ValueError as error:
            document.fail(location, f"{amount} must be a number here, and {error}.")
        return min(values), max(values)

    def _check_setting(self, document: Document, location: Location, setting: Setting) -> None:
        _require(document, (*location, "parameter"), "parameter", setting.parameter, PARAMETERS)
        parameter = PARAMETERS[setting.parameter]
        kind = self._kind(document, (*location, "target"), setting.target)
        if kind != parameter.target and not (kind in ("node", "rack") and parameter.target != "volume"):
            document.fail(
                (*location, "target"),
                f"{setting.parameter} is set on a {parameter.target}, and {setting.target} is a {kind}.",
            )
        if (setting.value is None) != (parameter.limits is None):
            document.fail(location, f"{setting.parameter} {'needs a' if parameter.limits else 'takes no'} value.")
        if parameter.limits and setting.value is not None:
            low, high = self._bounds(document, (*location, "value"), setting.value)
            if low < parameter.limits[0] or high > parameter.limits[1]:
                document.fail(
                    (*location, "value"),
                    f"{setting.parameter} is from {parameter.limits[0]:g} to {parameter.limits[1]:g}.",
                )


def check_manifest(document: Document, namespaces: Collection[str]) -> None:
    data = document.data
    if data.get("kind") not in ("Job", "Deployment"):
        document.fail(("kind",), "a workload manifest is a Job or a Deployment.")
    try:
        objects.key(data), objects.pods_wanted(data), objects.gpus_of(data["spec"]["template"]["spec"])
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        document.fail((), f"this is not a whole {data['kind']}: check {error}.")
    _require(
        document, ("metadata", "namespace"), "tenant namespace", str(data["metadata"].get("namespace")), namespaces
    )
