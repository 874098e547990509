"""Where one learner stands: by page, by the causes that they confuse, and by their habits."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from gpudrill.assessment import choosing, patterns
from gpudrill.assessment.history import History, read_history
from gpudrill.content.library import Library


@dataclass(frozen=True, slots=True)
class PageProgress:
    page: str
    attempts: int
    passed: int
    mean_score: int | None
    causes: int  # how many can be drilled
    mastered: list[str]
    missed: list[str]


@dataclass(frozen=True, slots=True)
class Progress:
    attempts: int  # those that count
    not_counted: int
    pages: list[PageProgress]
    confusions: list[patterns.Confusion]
    habits: list[patterns.Habit]
    next_pages: list[str]  # a bare `start` takes one of these
    damaged: list[str]


def progress_in(attempts: Path, content: Library) -> Progress:
    history = read_history(attempts)
    records = [record for record, _ in history.counted]
    pages = {scenario.page for scenario in content.scenarios.values()} | {record.page.alert for record in records}
    return Progress(
        len(records),
        len(history.pages) - len(records),
        [_on_page(content, history, page) for page in sorted(pages)],
        patterns.confusions(records),
        patterns.habits(records),
        choosing.neediest_pages(content, history),
        history.damaged,
    )


def _on_page(content: Library, history: History, page: str) -> PageProgress:
    grades = [grade for record, grade in history.counted if record.page.alert == page]
    standings = choosing.standings(content, history, page)
    return PageProgress(
        page,
        len(grades),
        sum(grade.passed for grade in grades),
        round(fmean(grade.score for grade in grades)) if grades else None,
        len(standings),
        [cause for cause, standing in standings.items() if standing == "mastered"],
        [cause for cause, standing in standings.items() if standing == "missed"],
    )
