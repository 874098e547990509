"""Draws a scenario's variables from a seed, and puts variables and roles into text."""

import random
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpudrill.content.scenario import Variable

Values = Mapping[str, int | float | str]
_REFERENCE = re.compile(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))")


def chance(seed: int, purpose: str) -> random.Random:
    """A generator for one choice. No choice depends on another, so look-alike scenarios agree for one seed."""
    return random.Random(f"{seed} {purpose}")


def draw(variables: Mapping[str, Variable], seed: int) -> dict[str, int | float | str]:
    values: dict[str, int | float | str] = {}
    for name, variable in variables.items():
        rng = chance(seed, f"variable {name}")
        if variable.between:
            low, high = map(float, variable.between)
            if low.is_integer() and high.is_integer():
                values[name] = rng.randint(int(low), int(high))
            else:
                values[name] = min(max(round(rng.uniform(low, high), 2), low), high)
        else:
            values[name] = rng.choice(variable.one_of or [])
    return values


def extremes(variable: Variable) -> list[int | float | str]:
    """Every choice, or both bounds."""
    bounds = [float(bound) for bound in variable.between or ()]
    whole = all(bound.is_integer() for bound in bounds)
    return variable.one_of or [int(bound) if whole else bound for bound in bounds]


def references(text: str) -> Iterator[str]:
    return ((found[1] or found[2]).lower() for found in _REFERENCE.finditer(text))


def fill(template: Any, values: Values) -> Any:
    """Replace `$name` throughout nested data. A string that is only a reference takes the value's own type."""
    if isinstance(template, dict):
        return {key: fill(value, values) for key, value in template.items()}
    if isinstance(template, list):
        return [fill(item, values) for item in template]
    if not isinstance(template, str):
        return template
    if _REFERENCE.fullmatch(template):
        return values.get(next(references(template)), template)
    return _REFERENCE.sub(lambda found: str(values.get((found[1] or found[2]).lower(), found[0])), template)


def shell_variables(roles: Mapping[str, str]) -> dict[str, str]:
    """The variables that a runbook's commands use: `$JOB` and `$JOB_NS`, `$NODE`, `$GPU` (an index) and so on."""
    found = {}
    for role, subject in roles.items():
        outer, slash, inner = subject.partition("/")
        name = role.upper()
        if not slash:
            found[name] = subject
        elif re.fullmatch(r"gpu\d+|mlx5_\d+", inner):
            found |= {name: inner.removeprefix("gpu"), f"{name}_NODE": outer}
        else:
            found |= {name: inner, f"{name}_NS": outer}
    return found
