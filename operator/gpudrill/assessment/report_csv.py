"""A class's sittings as CSV, one row each, in which what people typed stays text in a spreadsheet."""

import csv
import io
import re
import time
from collections.abc import Sequence

from gpudrill.assessment.verdicts import Row

# A spreadsheet may take a semicolon or a tab for the separator, and so begin a cell after one.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@＝＋－＠])""")  # noqa: RUF001
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_VALUE = re.compile(rf"true|false|#\S+|(?=.*\d)(?:[\d\s.,:/%$()+e-]|[ap]m|{_MONTH})+", re.IGNORECASE)


def _text(cell: str) -> str:
    """With an apostrophe before what would become a formula, a number or a date, such as the student number 007."""
    cell = "".join(letter for letter in cell if not "\ud800" <= letter <= "\udfff")
    return "'" + cell if _VALUE.fullmatch(cell) and not _FORMULA.search(cell) else _FORMULA.sub("'", cell)


def render(rows: Sequence[Row]) -> str:
    table = list(map(_cells, rows))
    out = io.StringIO()
    if table:
        writer = csv.DictWriter(out, max(table, key=len), quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        writer.writerows(table)
    return out.getvalue()


def _cells(row: Row) -> dict[str, object]:
    cells: dict[str, object] = {
        "learner": _text(row.learner),
        "exam": _text(row.exam),
        "verdict": row.verdict,
        "passed": row.passed,
        "needed": row.needed,
        "drills": len(row.drills),
        "score": row.score,
        "forbidden": row.forbidden,
        "minutes": row.minutes,
        "finished_utc": time.strftime("%Y-%m-%d %H:%M", time.gmtime(row.finished_at)),
        "backend": _text(row.backend),
        "counted": "yes" if row.counted else "no",
        "other_content": "yes" if row.other_content else "no",
        "notes": _text(" ".join(row.notes)),
        "file": _text(row.file),
    }
    for number, drill in enumerate(row.drills, 1):
        cells |= {
            f"drill_{number}_scenario": _text(drill.scenario),
            f"drill_{number}_score": drill.score if drill.played else "",
            f"drill_{number}_passed": "yes" if drill.passed else "no" if drill.played else "not played",
        }
    return cells
