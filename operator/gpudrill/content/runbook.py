"""Reads a runbook: Markdown for the learner, with the grader's data in fenced blocks of the same file.

A block that opens with ```sh NAME holds commands that checks and routes refer to. A block that opens with
```yaml grading holds one cause, or what is common to the page.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gpudrill.content.files import ContentError, Document, load_one, read_text
from gpudrill.schema.model import Model, fold
from gpudrill.schema.rules import Block, Cause, Common, Rules

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?\n)---[ \t]*\n", re.DOTALL)
_PART = re.compile(
    r"^#{1,6}[ \t]+(?P<heading>[^\n]+)$"
    r"|^[ \t]*```[ \t]*(?P<info>[^\n`]*)\n(?P<body>.*?)(?P<close>^[ \t]*```[ \t]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)


class FrontMatter(Model):
    version: Literal[1]
    page: str


@dataclass(frozen=True)
class Runbook:
    path: Path
    rules: Rules
    prose: str  # the Markdown without its front matter and grading blocks
    sources: dict[str, Document]  # where each cause's data is written; the page's own is under ""


def is_runbook(path: Path) -> bool:
    """Other Markdown, such as a README, may sit beside runbooks."""
    text = read_text(path)
    return bool(
        _FRONT_MATTER.match(text)
        or re.search(r"^[ \t]*```[ \t]*ya?ml[ \t]+grading", text, re.MULTILINE | re.IGNORECASE)
    )


def read_runbook(path: Path) -> Runbook:
    text = read_text(path)
    if not (front := _FRONT_MATTER.match(text)):
        raise ContentError(path, 1, "a runbook starts with `---`, `version: 1`, `page: NAME` and `---`, a line each.")
    page = load_one(path, front[1], _line(text, front.start(1))).parse(FrontMatter).page.strip()
    blocks: dict[str, Block] = {}
    causes: list[Cause] = []
    common, sources = Common(), dict[str, Document]()
    heading, prose, shown_to = "", "", front.end()
    parts = list(_PART.finditer(text, front.end()))
    for part, following in zip(parts, [*(found.start() for found in parts[1:]), len(text)], strict=False):
        if part["heading"]:
            heading = re.sub(r"^\d+\. ", "", part["heading"].strip())
            continue
        line, info = _line(text, part.start()), part["info"].lower().split()
        if not part["close"]:
            raise ContentError(path, line, "this block is never closed with ```.")
        if info in (["yaml", "grading"], ["yml", "grading"]):
            prose, shown_to = prose + text[shown_to : part.start()], part.end()
            document = load_one(path, part["body"], line + 1)
            name = ""
            if isinstance(document.data, dict) and {"cause", "shows", "outcomes"} & set(map(fold, document.data)):
                cause = document.parse(Cause)
                causes.append(cause.model_copy(update={"title": cause.title or heading}))
                name = cause.cause
            else:
                common = document.parse(Common)
            if name in sources:
                what = f"the cause {name!r}" if name else "the page's common data"
                raise ContentError(path, line, f"{what} is already given on line {sources[name].line_of(())}.")
            sources[name] = document
        elif len(info) == 2 and info[0] in ("sh", "bash"):
            if info[1] in blocks:
                raise ContentError(path, line, f"there is already a block named {info[1]!r}.")
            blocks[info[1]] = Block(
                title=heading, commands=part["body"].strip(), reading=text[part.end() : following].strip()
            )
    if not causes:
        raise ContentError(path, 1, "this runbook has no cause. Add a ```yaml grading block for each.")
    rules = Rules(page=page, causes=causes, blocks=blocks, **dict(common))
    return Runbook(path, rules, (prose + text[shown_to:]).strip() + "\n", sources)


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
