"""Gathers the queries of one console view into one journal entry."""

from gpudrill.evidence.selectors import selectors
from gpudrill.gateway.journal import Journal
from gpudrill.gateway.query_facts import MOST_METRICS
from gpudrill.schema.looks import Look
from gpudrill.schema.record import Entry


class Views:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._open: dict[Look, tuple[Entry, set[str | None]]] = {}  # with the metrics that each has read

    def entry(self, look: Look, expression: str) -> Entry:
        """A view that reads many metrics is a dump, whatever it calls itself."""
        self._open = {view: held for view, held in self._open.items() if self._journal.takes_more(held[0])}
        if look not in self._open:
            self._open[look] = self._journal.open(f"console {look.view}"), set()
        entry, metrics = self._open[look]
        metrics.update(selector.metric for selector in selectors(expression))
        entry.broad |= look.overview or len(metrics) > MOST_METRICS
        return entry
