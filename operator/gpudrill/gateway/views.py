"""Gathers the queries of one console view into one journal entry."""

import time

from gpudrill.gateway.journal import Journal
from gpudrill.gateway.query_facts import MOST_METRICS, selectors
from gpudrill.schema.looks import Look
from gpudrill.schema.record import Entry

OPEN_SECONDS = 120


class Views:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._open: dict[Look, tuple[Entry, set[str | None]]] = {}  # with the metrics that each has read

    def entry(self, look: Look, expression: str) -> Entry:
        """A view that reads many metrics is a dump, whatever it calls itself."""
        self._open = {view: held for view, held in self._open.items() if self._takes_more(held[0])}
        if look not in self._open:
            self._open[look] = self._journal.open(f"console {look.view}"), set()
        entry, metrics = self._open[look]
        metrics.update(selector.metric for selector in selectors(expression))
        entry.broad |= look.overview or len(metrics) > MOST_METRICS
        return entry

    def _takes_more(self, entry: Entry) -> bool:
        """The grader goes by the order of entries, so a look after a change must not join one from before it."""
        return time.time() - entry.at < OPEN_SECONDS and not any(
            other.effects and (other.id > entry.id or (other.changed_at or 0) > entry.at)
            for other in self._journal.entries
        )
