"""Journals `kubectl exec` into real containers.

The modelled tools in our image report their own facts and effects. Of what real programs print, only the cgroup's
throttling counter is read as evidence, and only when it is a value that the container really had.
"""

import math
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Sequence

from gpudrill.gateway.api_request import ApiRequest
from gpudrill.gateway.journal import Journal
from gpudrill.schema.facts import Fact

_COUNTERS = re.compile(rb"nr_periods (\d{1,15})\r?\nnr_throttled (\d{1,15})")
_SLACK_PERIODS = 70  # containers report their counters every second or so


class RealExec:
    def __init__(
        self, journal: Journal, counters_of: Callable[[str], Sequence[tuple[int, int]]], lent: Collection[str]
    ) -> None:
        """`counters_of` gives the latest CFS periods of a pod's containers, and how many of them were throttled.

        `lent` names the tools that journal themselves.
        """
        self._lent = lent
        self._journal = journal
        self._counters_of = counters_of

    def begin(self, asked: ApiRequest, words: Sequence[str]) -> Callable[[bytes], None] | None:
        """Note a command, and return what should see its output."""
        if asked.subresource != "exec" or not words or posixpath.basename(words[0]) in self._lent:
            return None
        entry = self._journal.open(f"kubectl exec -n {asked.namespace} {asked.name} -- {shlex.join(words)}")

        def watch(output: bytes) -> None:
            for found in _COUNTERS.finditer(output):
                shown = (int(found[1]), int(found[2]))
                if shown[0] and any(
                    math.dist(shown, known) <= _SLACK_PERIODS for known in self._counters_of(asked.key)
                ):
                    self._journal.add_facts(entry, [Fact(asked.key, "cpu.throttled", round(shown[1] / shown[0], 4))])

        return watch
