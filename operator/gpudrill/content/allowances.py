"""What an owner lets the on-call engineer change in a workload: the `allows` of an answer."""

import re
from collections.abc import Sequence

from gpudrill.schema.errors import suggest
from gpudrill.schema.record import DELETED

ANYTHING = "anything"  # any change short of deleting it
LIMITS = "resources"
PROBES = ("startupProbe", "livenessProbe", "readinessProbe")
ENDINGS = ("activeDeadlineSeconds", "podFailurePolicy", "successPolicy")  # each can end a run before its time
TIMING = ".timing"  # after a probe's name: its delays and thresholds, and not what it checks
_WORDS = (
    ANYTHING,
    DELETED,
    LIMITS,
    "image",
    "command",
    "lifecycle",
    "backoffLimit",
    *ENDINGS,
    *PROBES,
    *(probe + TIMING for probe in PROBES),
)
_OPEN_NAME = re.compile(r"--?\w[\w.-]*|[A-Z_][A-Z0-9_]*|/\S*")  # a flag, a variable or a mount's path


def read(text: str) -> str:
    """`NAME` or `NAME=VALUE`, with one of our own words spelt as we spell it."""
    name, equals, value = (part.strip() for part in text.partition("="))
    known = next((word for word in _WORDS if word.lower() == name.lower()), None)
    if not (known or _OPEN_NAME.fullmatch(name)):
        raise ValueError(f"{name!r} is not a --flag, a VARIABLE, a /mount or a part of a spec. {suggest(name, _WORDS)}")
    return (known or name) + equals + value


def permits(allowances: Sequence[str], setting: str, was: str | None, now: str | None) -> bool:
    """A probe comes with its timing. A number may also stop short of the one allowed."""
    for name, equals, value in (allowance.partition("=") for allowance in allowances):
        if name == ANYTHING and setting != DELETED:
            return True
        if name in (setting, setting.removesuffix(TIMING)) and (
            not equals or now == value or _between(was, now, value)
        ):
            return True
    return False


def _between(*texts: str | None) -> bool:
    try:
        was, now, limit = (float(text or "") for text in texts)
    except ValueError:
        return False
    return min(was, limit) <= now <= max(was, limit)


def wording(allowances: Sequence[str]) -> str:
    """The sentence that the owner adds to their answer, so that what is allowed is always what the learner read."""
    parts = [allowance.partition("=") for allowance in allowances]
    names = [_in_words(name) for name, equals, _ in parts if not equals and name != DELETED]
    acts = [f"change {_listed(names)}"] if names else []
    acts += [f"set {name} to {value}" for name, equals, value in parts if equals]
    acts += ["delete it"] * (DELETED in allowances)
    return f"In its spec you may {', and '.join(acts)}." if acts else ""


def _in_words(name: str) -> str:
    return f"the timing of its {name.removesuffix(TIMING)}" if name.endswith(TIMING) else name


def _listed(words: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
