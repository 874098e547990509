"""The scenario format.

A drill is put together from three layers of the same shape: the site (`_site.yaml`), the page (`_page.yaml`) and
the scenario. What look-alike scenarios share lives in the page's layer, so nothing but the fault tells them apart.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gpudrill.schema.model import Folded, Model, Name

SCENARIO_VERSION = 1
PAST_SECONDS = 75 * 60
EARLIEST_STEP = 45 * 60  # which leaves a healthy half hour
OLDEST_CHANGE = 365 * 86400
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DECIMAL = r"[0-9]{1,15}(?:\.[0-9]{1,15})?"
_SPAN = re.compile(rf"({_DECIMAL}) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?) *")


def number(value: object) -> float:
    """A number, or a duration such as `20m` or `1h30m` in seconds."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    text = value.strip().lower() if isinstance(value, str) else ""
    if re.fullmatch(f"-?{_DECIMAL}", text):
        return float(text)
    if not text or _SPAN.sub("", text):
        raise ValueError(f"{value!r} is not a number or a duration such as 20m")
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in _SPAN.findall(text))


def _amount(value: object) -> float | str:
    if isinstance(value, str) and value.strip().startswith("$"):
        return "$" + value.strip().lower()[1:].removeprefix("{").removesuffix("}")
    return number(value)


def _version(value: object) -> int:
    found = re.fullmatch(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})?)", str(value).strip().lower())
    given = float(found[1]) if found else 0
    if given > SCENARIO_VERSION:
        raise ValueError(f"format {given:g} is newer than this gpudrill, which reads {SCENARIO_VERSION}. Upgrade it")
    if given != SCENARIO_VERSION:
        raise ValueError(f"it should be {SCENARIO_VERSION}")
    return SCENARIO_VERSION


Number = Annotated[float | str, BeforeValidator(number)]
Amount = Annotated[float | str, BeforeValidator(_amount)]  # a number, a duration or a $variable
Version = Annotated[Literal[1], BeforeValidator(_version)]  # of scenarios and runbooks alike


def _exactly_one(model: Model, keys: tuple[str, ...]) -> str:
    given = [key for key in keys if getattr(model, key) is not None]
    if len(given) != 1:
        raise ValueError(f"give exactly one of {', '.join(keys)}")
    return given[0]


class Variable(Model):
    """A value that the seed picks."""

    between: tuple[Number, Number] | None = Field(default=None, description="Whole bounds give a whole number.")
    one_of: list[int | float | str] | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(self, ("between", "one_of"))
        if self.between and float(self.between[0]) > float(self.between[1]):
            raise ValueError("write the lower bound first")
        return self


class Role(Model):
    """A part in the incident. The seed picks who plays it, once the pods are placed."""

    workload: Name | None = Field(default=None, description="NAMESPACE/NAME")
    gpu_of: Name | None = Field(default=None, description="One of the GPUs of a workload or a node.")
    node_of: Name | None = Field(default=None, description="The node of a GPU, or one of a workload's nodes.")
    port_of: Name | None = Field(default=None, description="One of a node's InfiniBand ports.")
    rack_of: Name | None = Field(default=None, description="A node's rack.")
    node_in: Folded[Literal["training", "general"]] | None = Field(default=None, description="Any node of a pool.")
    emptiest_in: Folded[Literal["training", "general"]] | None = Field(
        default=None, description="A pool's least used node."
    )
    volume: Name | None = None

    @property
    def how(self) -> str:
        return _exactly_one(self, tuple(type(self).model_fields))

    @property
    def source(self) -> str:
        return str(getattr(self, self.how))

    @property
    def kind(self) -> str:
        return "node" if self.how.endswith("_in") else self.how.removesuffix("_of")

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(self, tuple(type(self).model_fields))
        return self


class Workload(Model):
    manifest: Name = Field(description="The name of an object in manifests/workloads.")
    name: Name | None = Field(default=None, description="Another name for it, which may hold variables.")
    edit: dict[str, Any] = Field(
        default={}, description="Merged into the object; lists merge by `name`, and null removes."
    )


class Resident(Workload):
    """A workload that has been running since before the incident."""

    placement: Folded[Literal["spread", "pack"]] = "spread"
    fills_pool: bool = Field(default=False, description="Grow with --nodes, leaving two training nodes spare.")


class Setting(Model):
    parameter: Name
    target: Name
    value: Amount | None = None


class Patch(Model):
    kind: Folded[Literal["node", "job", "deployment", "daemonset", "configmap"]]
    name: Name = Field(description="NODE, NAMESPACE/NAME or a role.")
    merge: dict[str, Any] = Field(description="A strategic merge patch.")


class Step(Model):
    ago: Amount = Field(description="How long before the page, at most 45m.")
    note: str = Field(description="What happened, for the debrief's timeline.")
    set: Setting | None = None
    patch: Patch | None = None
    run: Workload | None = Field(default=None, description="Start a workload, replacing one of the same name.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        _exactly_one(self, ("set", "patch", "run"))
        return self


class Change(Model):
    """A line of the change log. With `about` and `tag` it gives the fact `change`."""

    ago: Amount
    team: Name
    text: str
    about: Name | None = None
    tag: Name | None = None


class Answer(Model):
    """What a team says when asked. With `about` and `consent` it gives the fact `consent`."""

    team: Name
    text: str
    about: Name | None = None
    consent: Name | None = None


class Layer(Model):
    version: Version
    page: str | None = Field(default=None, description="The alert that pages the learner.")
    paged_for: Name | None = Field(default=None, description="The role of the workload or node that the alert names.")
    teams: dict[Name, str] = {}
    vars: dict[Name, Variable] = {}
    workloads: list[Resident] = []
    roles: dict[Name, Role] = {}
    steps: list[Step] = []
    changes: list[Change] = []
    answers: list[Answer] = []

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_sections(cls, data: Any) -> Any:
        """A section whose entries are all commented out is as good as absent."""
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class Scenario(Layer):
    page: str = Field(description="The alert that pages the learner.")
    cause: Name = Field(description="The cause's id in the page's runbook.")
    title: str
    basis: str = Field(default="", description="The public incident or documentation behind the case.")

    def over(self, *layers: Layer) -> "Scenario":
        """This scenario on top of its page's and site's layers. Of two things with one name, the upper one stays."""
        stack = [*layers, self]
        merged: dict[str, Any] = {
            "paged_for": next((layer.paged_for for layer in reversed(stack) if layer.paged_for), None)
        }
        for key in ("teams", "vars", "roles"):
            merged[key] = {name: value for layer in stack for name, value in getattr(layer, key).items()}
        for key in ("steps", "changes", "answers"):
            merged[key] = []
            for layer in stack:  # a site's layer may be an edited copy of the shipped one
                merged[key] += [item for item in getattr(layer, key) if item not in merged[key]]
        merged["workloads"] = list(
            {item.name or item.manifest: item for layer in stack for item in layer.workloads}.values()
        )
        return self.model_copy(update=merged)
