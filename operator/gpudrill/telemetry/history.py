"""Collects the samples of the simulated past, and encodes them as a Prometheus remote-write request."""

import functools
from array import array
from collections.abc import Iterable, Iterator

import cramjam
import numpy as np

from gpudrill.schema.protobuf import field
from gpudrill.telemetry.exposition import Group, Labels
from gpudrill.telemetry.targets import Target, stored_labels

_STALE = 0x7FF0000000000002  # the bits of the NaN that marks where a series ends
_TIME_BYTES = 6  # a varint of Unix milliseconds, from 1971 to 2109
# One protobuf Sample inside a TimeSeries: tag, length, the value's tag, the value's bits, the time's tag, the time.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<u8"), ("tag", "u1"), ("time", "u1", _TIME_BYTES)])
_NAME = "__name__"
_UP = [Group((), {"up": 0}), Group((), {"up": 1})]

# For each set of metrics that a group has had: the moments at which it did, and a row of values for each of those.
_Tables = dict[tuple[str, ...], tuple[list[int], "array[float]"]]


class History:
    def __init__(self) -> None:
        self._times: list[int] = []
        self._targets: dict[Labels, dict[Labels, _Tables]] = {}

    def scrape(self, at: float, targets: Iterable[Target]) -> None:
        moment = len(self._times)
        self._times.append(int(at * 1000))
        for target in targets:
            groups = self._targets.setdefault(target.labels, {})
            for labels, values in (_UP[target.up], *(target.collect() if target.up else ())):
                tables, names = groups.setdefault(labels, {}), tuple(values)
                moments, rows = tables.get(names) or tables.setdefault(names, ([], array("d")))
                moments.append(moment)
                rows.extend(values.values())

    def forget_all_but_last(self) -> None:
        """Keep only what is needed to mark, later, the series that have ended since."""
        last = len(self._times) - 1
        self._times = self._times[last:]
        for groups in self._targets.values():
            for labels, tables in groups.items():
                groups[labels] = {
                    names: ([0], rows[len(rows) - len(names) :])
                    for names, (moments, rows) in tables.items()
                    if moments[-1] == last
                }

    def requests(self, *, only_endings: bool = False, series_per_request: int = 500) -> Iterator[bytes]:
        batch: list[bytes] = []
        for series in self._series(only_endings):
            batch.append(series)
            if len(batch) == series_per_request:
                yield bytes(cramjam.snappy.compress_raw(b"".join(batch)))
                batch = []
        if batch:
            yield bytes(cramjam.snappy.compress_raw(b"".join(batch)))

    def _series(self, only_endings: bool) -> Iterator[bytes]:
        shifts = np.arange(_TIME_BYTES) * 7
        blank = np.empty((1, len(self._times)), _SAMPLE)
        blank["head"], blank["value"], blank["tag"] = bytes([0x12, _SAMPLE.itemsize - 2, 0x09]), _STALE, 0x10
        blank["time"] = np.array(self._times)[:, None] >> shifts & 0x7F | np.where(shifts < shifts[-1], 0x80, 0)
        for target, groups in self._targets.items():
            for scraped, tables in groups.items():
                if only_endings and all(len(moments) == blank.size for moments, _ in tables.values()):
                    continue
                pairs = sorted(stored_labels(target, scraped).items())
                before = b"".join([_label(*pair) for pair in pairs if pair[0] < _NAME])
                after = b"".join([_label(*pair) for pair in pairs if pair[0] > _NAME])
                for name, samples in _samples(tables, blank, only_endings):
                    yield field(1, before + _label(_NAME, name) + after + samples)


def _samples(tables: _Tables, blank: "np.ndarray", only_endings: bool) -> Iterator[tuple[str, bytes]]:
    """Each metric of a group, with its encoded samples. `blank` is a row of end marks, one for each moment."""
    places = {name: row for row, name in enumerate(dict.fromkeys(name for names in tables for name in names))}
    samples = blank.repeat(len(places), axis=0)
    present = np.zeros(samples.shape, dtype=bool)
    for names, (moments, rows) in tables.items():
        cells = np.array([places[name] for name in names], dtype=int)[:, None], np.array(moments)
        samples["value"][cells] = np.frombuffer(rows, np.uint64).reshape(len(moments), len(names)).T
        present[cells] = True
    kept = np.zeros_like(present) if only_endings else present.copy()
    kept[:, 1:] |= present[:, :-1] & ~present[:, 1:]
    encoded, start = samples.view(f"V{_SAMPLE.itemsize}")[kept].tobytes(), 0
    for name, count in zip(places, kept.sum(axis=1).tolist(), strict=True):
        if count:
            yield name, encoded[start : (start := start + count * _SAMPLE.itemsize)]


@functools.lru_cache(maxsize=4096)
def _label(name: str, value: str) -> bytes:
    return field(1, field(1, name.encode()) + field(2, value.encode()))
