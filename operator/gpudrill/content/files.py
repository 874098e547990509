"""Reads text however an editor saved it."""

import codecs
import re
import unicodedata
from pathlib import Path

from gpudrill.schema.errors import UsageError

LARGEST_FILE = 512 * 1024
LONGEST_MESSAGE = 400
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INVISIBLE = str.maketrans({"\u00a0": " ", "\u202f": " ", "\ufeff": None, "\u200b": None, "\u2060": None})
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")


class ContentError(UsageError):
    """A mistake in a file, on one line however long or strange the text that it quotes."""

    def __init__(self, path: Path, line: int | None, problem: str) -> None:
        problem = "".join(letter if letter.isprintable() else " " for letter in problem)
        if len(problem) > LONGEST_MESSAGE:
            problem = f"{problem[: LONGEST_MESSAGE // 2]} ... {problem[-LONGEST_MESSAGE // 2 :]}"
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")


def read_text(path: Path) -> str:
    """The file's text with plain line ends, and without trailing spaces or invisible marks."""
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise ContentError(path, None, f"cannot be read: {error.strerror}.") from None
    if len(raw) > LARGEST_FILE:
        raise ContentError(path, None, f"is larger than the limit of {LARGEST_FILE // 1024} KiB.")
    lines = re.split(r"\r{0,2}\n|\r", _decode(path, raw).rstrip("\x1a\x00").translate(_INVISIBLE))
    text = "\n".join(line.rstrip() for line in lines).rstrip() + "\n"
    if found := _CONTROL.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise ContentError(path, line, f"this line holds the control character {found[0]!r}. Save it as plain text.")
    return unicodedata.normalize("NFC", text)


def _decode(path: Path, raw: bytes) -> str:
    encoding = next((name for bom, name in _BOMS if raw.startswith(bom)), "utf-8")
    if encoding == "utf-8" and raw[:2].count(0) == 1:
        encoding = "utf-16-le" if raw[0] else "utf-16-be"
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        try:
            return raw.removeprefix(codecs.BOM_UTF8).decode("cp1252" if encoding == "utf-8" else encoding)  # "ANSI"
        except UnicodeDecodeError:
            raise ContentError(path, raw[: error.start].count(b"\n") + 1, "is not text. Save it as UTF-8.") from None
