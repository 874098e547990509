"""plotly.js, from the installed `plotly` package. Its Python side is found but never imported."""

import functools
import importlib.util
import re
from pathlib import Path


def script() -> Path | None:
    found = importlib.util.find_spec("plotly")
    return Path(found.origin).with_name("package_data") / "plotly.min.js" if found and found.origin else None


@functools.cache
def style_ids() -> list[str]:
    """As it loads it adds an inline style sheet for maps, which our policy forbids, unless an element has its id."""
    path = script()
    found = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', path.read_bytes()) if path else []
    return [name.decode() for name in found]
