"""Reads the text and YAML that people write, keeping line numbers so that every mistake can be named by its place."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from gpudrill.schema.errors import UsageError, suggest
from gpudrill.schema.model import fold

LARGEST_FILE = 512 * 1024
MOST_VALUES = 50_000  # with aliases expanded
DEEPEST = 40
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}

Location = Sequence[str | int]
Parsed = TypeVar("Parsed", bound=BaseModel)


class ContentError(UsageError):
    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ContentError(path, None, f"cannot be read: {error.strerror}.") from None
    if len(raw) > LARGEST_FILE:
        raise ContentError(path, None, f"is larger than the limit of {LARGEST_FILE // 1024} KiB.")
    encoding = next((name for bom, name in _BOMS if raw.startswith(bom)), "utf-8")
    if encoding == "utf-8" and raw[:2].count(0) == 1:
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        try:
            text = raw.decode("cp1252" if encoding == "utf-8" else encoding)  # Windows' "ANSI"
        except UnicodeDecodeError:
            raise ContentError(path, raw[: error.start].count(b"\n") + 1, "is not text. Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff").rstrip("\x1a")).replace("\u00a0", " ")


@dataclass
class Document:
    path: Path
    data: Any = None
    lines: dict[tuple[str | int, ...], int] = field(default_factory=dict)

    def line_of(self, location: Location) -> int:
        """The line of the value, or of the nearest one around it. Parts that the file lacks are passed over."""
        found: tuple[str | int, ...] = ()
        for part in map(fold, location):
            if (*found, part) in self.lines:
                found = (*found, part)
        return self.lines.get(found, 1)

    def fail(self, location: Location, problem: str) -> NoReturn:
        raise ContentError(self.path, self.line_of(location), problem)

    def parse(self, model: type[Parsed]) -> Parsed:
        if not isinstance(self.data, dict):
            self.fail((), "expected keys and values here.")
        try:
            return model.model_validate(self.data)
        except ValidationError as failure:
            # A misspelt key also makes the right one go missing; the misspelling is the one to report.
            error = min(failure.errors(), key=lambda found: found["type"] != "extra_forbidden")
            raise self._explain(model, error) from None

    def _explain(self, model: type[BaseModel], error: ErrorDetails) -> ContentError:
        location = error["loc"]
        name = next(
            (
                part
                for part in reversed(location)
                if isinstance(part, str) and part.isidentifier() and part not in _TYPE_NAMES
            ),
            "",
        )
        if error["type"] == "extra_forbidden":
            problem = f"unknown key {location[-1]!r}. {suggest(str(location[-1]), _keys(model))}"
        elif error["type"] == "missing":
            problem = f"the key {name!r} is missing."
        else:
            said = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            problem = f"{name}: {said}." if name else f"{said}."
        return ContentError(self.path, self.line_of(location), problem)


_TYPE_NAMES = ("float", "str", "bool", "int")


def _keys(model: type[BaseModel]) -> set[str]:
    schema = model.model_json_schema()
    return {key for part in (schema, *schema.get("$defs", {}).values()) for key in part.get("properties", {})}


def load_yaml(path: Path, text: str | None = None, first_line: int = 1) -> list[Document]:
    """Every document in a file that is not empty. `text` is for YAML that sits inside another kind of file."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    events = yaml.parse(read_text(path) if text is None else text, Loader=loader)
    try:
        found = [
            _Builder(path, events, first_line).build() for event in events if isinstance(event, yaml.DocumentStartEvent)
        ]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + first_line if error.problem_mark else None
        hint = " Indent with spaces, not tabs." if re.search("tab|cannot start any token", error.problem or "") else ""
        raise ContentError(path, line, f"this is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise ContentError(path, None, f"this is not valid YAML: {str(error).splitlines()[0]}.") from None
    return [document for document in found if document.data is not None]


def load_one(path: Path, text: str | None = None, first_line: int = 1) -> Document:
    documents = load_yaml(path, text, first_line)
    if len(documents) != 1:
        raise ContentError(path, first_line, f"expected one YAML document, and found {len(documents)}.")
    return documents[0]


class _Builder:
    """Builds values from parser events, so that depth and alias expansion are bounded before they cost anything."""

    def __init__(self, path: Path, events: Iterator[Any], first_line: int) -> None:
        self._document = Document(path)
        self._events = events
        self._first_line = first_line
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._values = 0

    def build(self) -> Document:
        self._document.data = self._value(next(self._events), ())
        return self._document

    def _fail(self, event: Any, problem: str) -> NoReturn:
        raise ContentError(self._document.path, event.start_mark.line + self._first_line, problem)

    def _value(self, event: Any, location: tuple[str | int, ...]) -> Any:
        self._document.lines.setdefault(location, event.start_mark.line + self._first_line)
        before, value = self._values, None
        self._values += 1
        if len(location) > DEEPEST:
            self._fail(event, f"this is nested more than {DEEPEST} deep.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._fail(event, f"the alias *{event.anchor} has no anchor before it.")
            value, size = self._anchors[str(event.anchor)]
            self._values += size
        elif isinstance(event, yaml.ScalarEvent):
            value = _scalar(event.value) if not event.style and not event.tag else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*location, len(value))))
        else:
            value = self._mapping(location)
        if self._values > MOST_VALUES:
            self._fail(event, f"this holds more than {MOST_VALUES:,} values once its aliases are expanded.")
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self._anchors[event.anchor] = (value, self._values - before)
        return value

    def _mapping(self, location: tuple[str | int, ...]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                self._fail(key, "a key must be plain text.")
            inner = (*location, fold(key.value))
            if key.value in found:
                self._fail(key, f"the key {key.value!r} is already given on line {self._document.lines[inner]}.")
            assert key.start_mark is not None
            self._document.lines[inner] = key.start_mark.line + self._first_line
            found[key.value] = self._value(next(self._events), inner)
        merged = found.pop("<<", [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                self._fail(key, "<< takes a mapping, or a list of them.")
            found = inherited | found
        return found


def _scalar(text: str) -> Any:
    """As YAML 1.2 reads it, so that `no` and `1:30` stay text."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if re.fullmatch(r"[-+]?\d{1,30}", text):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+)([eE][-+]?\d{1,2})?", text) else text
