"""Writes the pages that follow from the code. Run it as `python docs/generate.py`."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from gpudrill.content import schemas
from gpudrill.schema.effects import EFFECT_FIELDS
from gpudrill.schema.facts import FIELDS, STATE_FIELDS
from gpudrill.sim.parameters import PARAMETERS, Parameter

DOCS = Path(__file__).resolve().parent

CAUSES = """\
<!-- Written by `python docs/generate.py`. Edit that, or the tables in sim/ and schema/. -->
# Causes and fields

The names that scenarios and runbooks may use. [formats.md](formats.md) says where each goes.

## Causes that can be injected

A `set` step gives one of these a target and, if it has a range, a value. A node as the target stands for all its GPUs
or ports, and a rack for all its nodes. "Cleared by" is the mildest remedy that works. Faults in Kubernetes objects
need no parameter: use a `run` or a `patch` step.

{parameters}

## Fact fields

What a command's result can show. Use them in `shows`, `rules_out`, `verify`, `unless_seen` and `checks`.

{facts}

## State fields

What the lab is like 30 minutes after submit. Use them in an outcome's `when`.

{states}

## Effect fields

What a `patch`, `set` or `create` effect changed. Use them in `fix`, `forbidden` and `careless`.

{effects}
"""


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _parameter(name: str, parameter: Parameter) -> list[str]:
    span = f"{parameter.limits[0]:g} to {parameter.limits[1]:g}" if parameter.limits else "no value"
    backends = ", ".join(parameter.backends)
    return [f"`{name}`", parameter.target, span, parameter.cleared_by, backends, parameter.description]


def _fields(fields: Mapping[str, str]) -> str:
    return _table(("Field", "Meaning"), ((f"`{name}`", meaning) for name, meaning in fields.items()))


def pages() -> dict[Path, str]:
    parameters = _table(
        ("Parameter", "Target", "Range", "Cleared by", "Backends", "What it does"),
        (_parameter(name, parameter) for name, parameter in PARAMETERS.items()),
    )
    causes = CAUSES.format(
        parameters=parameters, facts=_fields(FIELDS), states=_fields(STATE_FIELDS), effects=_fields(EFFECT_FIELDS)
    )
    return {DOCS / "causes.md": causes, DOCS / "scenario.schema.json": schemas.as_text("scenario")}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
