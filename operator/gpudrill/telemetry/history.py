"""Collects samples of the model, and encodes them as Prometheus remote-write requests.

Prometheus extrapolates a rate from the average spacing of the samples in its window, so the rate is true only where
they are evenly spaced. A history with an `interval` therefore writes each counter at every multiple of it from its
`origin`, along a straight line between the samples that were taken.
Other series are written as they were taken.
"""

import functools
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Literal

import cramjam
import numpy as np

from gpudrill.schema.protobuf import field
from gpudrill.telemetry import dcgm
from gpudrill.telemetry.exposition import Group, Labels
from gpudrill.telemetry.targets import Target, stored_labels

# The names of the series that only rise. Python and Prometheus read this expression alike.
COUNTERS = "|".join([".+_(total|bucket|count|sum)", "training_(step|epoch)", *dcgm.COUNTERS])

_STALE = 0x7FF0000000000002  # the bits of the NaN that marks where a series ends
_TIME_BYTES = 6  # a varint of Unix milliseconds, from 1971 to 2109
# One protobuf Sample inside a TimeSeries: tag, length, the value's tag, the value's bits, the time's tag, the time.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<u8"), ("tag", "u1"), ("time", "u1", _TIME_BYTES)])
_NAME = "__name__"
_UP = [Group((), {"up": 0}), Group((), {"up": 1})]

Part = Literal["counters", "others", "endings"]  # the last is only the marks of where the others end
# For each set of metrics that a group has had: the moments at which it did, and a row of values for each of those.
_Tables = dict[tuple[str, ...], tuple[list[int], "array[float]"]]


class History:
    def __init__(self, interval: int = 0, origin: float = 0) -> None:
        self._interval, self._origin = interval, origin
        self._times: list[int] = []
        self._written = 0  # how many of the moments, at the start, Prometheus has already
        self._targets: dict[Labels, dict[Labels, _Tables]] = {}

    def scrape(self, at: float, targets: Iterable[Target]) -> None:
        moment = len(self._times)
        self._times.append(round(at * 1000))
        for target in targets:
            groups = self._targets.setdefault(target.labels, {})
            for labels, values in (_UP[target.up], *(target.collect() if target.up else ())):
                tables, names = groups.setdefault(labels, {}), tuple(values)
                moments, rows = tables.get(names) or tables.setdefault(names, ([], array("d")))
                moments.append(moment)
                rows.extend(values.values())

    def sequel(self) -> "History":
        """A history that goes on from the last moment of this one, once this one has been written."""
        last, following = len(self._times) - 1, History(self._interval, self._origin)
        following._times, following._written = self._times[last:], 1
        for target, groups in self._targets.items():
            for labels, tables in groups.items():
                for names, (moments, rows) in tables.items():
                    if moments[-1] == last:
                        kept = following._targets.setdefault(target, {}).setdefault(labels, {})
                        kept[names] = ([0], rows[len(rows) - len(names) :])
        return following

    def requests(self, *parts: Part, series_per_request: int = 500) -> Iterator[bytes]:
        """With no `parts`, of every series."""
        for part in parts or ("counters", "others"):
            for heads, values in self._batches(part, series_per_request):
                series = list(self._encoded(heads, values, part))
                for start in range(0, len(series), series_per_request):
                    yield bytes(cramjam.snappy.compress_raw(b"".join(series[start : start + series_per_request])))

    def _batches(self, part: Part, size: int) -> Iterator[tuple[list[bytes], "np.ndarray"]]:
        """Some series' encoded labels, and a row for each: the bits of its value at each moment, or an end mark."""
        heads, blocks = list[bytes](), list["np.ndarray"]()
        for target, groups in self._targets.items():
            for scraped, tables in groups.items():
                if part == "endings" and all(len(moments) == len(self._times) for moments, _ in tables.values()):
                    continue
                if names := _chosen(tuple(tables), part == "counters"):
                    pairs = sorted(stored_labels(target, scraped).items())
                    before = b"".join([_label(*pair) for pair in pairs if pair[0] < _NAME])
                    after = b"".join([_label(*pair) for pair in pairs if pair[0] > _NAME])
                    heads += [before + _label(_NAME, name) + after for name in names]
                    blocks.append(_block(tables, names, len(self._times)))
                if len(heads) >= size:
                    yield heads, np.concatenate(blocks)
                    heads, blocks = [], []
        if heads:
            yield heads, np.concatenate(blocks)

    def _encoded(self, heads: list[bytes], values: "np.ndarray", part: Part) -> Iterator[bytes]:
        times = np.array(self._times)
        due = np.full(len(times), part != "endings")
        if part == "counters" and self._interval:
            interval, origin = self._interval * 1000, round(self._origin * 1000)
            beats = np.arange(times[0] + (origin - times[0]) % interval, times[-1] + 1, interval)
            wanted = np.union1d(times[[0, -1]], beats)
            times, values, due = wanted, _between(times, values, wanted), np.isin(wanted, beats)
        present = values != _STALE
        kept = present & due
        kept[:, 1:] |= present[:, :-1] & ~present[:, 1:]
        kept[:, : self._written] = False
        shifts = np.arange(_TIME_BYTES) * 7
        blank = np.empty((1, len(times)), _SAMPLE)
        blank["head"], blank["tag"] = bytes([0x12, _SAMPLE.itemsize - 2, 0x09]), 0x10
        blank["time"] = times[:, None] >> shifts & 0x7F | np.where(shifts < shifts[-1], 0x80, 0)
        samples = blank.view(f"V{_SAMPLE.itemsize}").repeat(len(heads), axis=0)
        samples.view(_SAMPLE)["value"] = values
        encoded, start = samples[kept].tobytes(), 0
        for head, count in zip(heads, kept.sum(axis=1).tolist(), strict=True):
            if count:
                yield field(1, head + encoded[start : (start := start + count * _SAMPLE.itemsize)])


@functools.lru_cache(maxsize=1024)
def _chosen(sets: tuple[tuple[str, ...], ...], counters: bool) -> tuple[str, ...]:
    names = dict.fromkeys(name for names in sets for name in names)
    return tuple(name for name in names if bool(re.fullmatch(COUNTERS, name)) == counters)


@functools.lru_cache(maxsize=1024)
def _places(wanted: tuple[str, ...], given: tuple[str, ...]) -> tuple["np.ndarray", "np.ndarray"]:
    """Where each name that both have is in the one, as a column, and in the other."""
    shared = [name for name in wanted if name in given]
    ours, theirs = (np.array([names.index(name) for name in shared], dtype=int) for names in (wanted, given))
    return ours[:, None], theirs


def _block(tables: _Tables, wanted: tuple[str, ...], count: int) -> "np.ndarray":
    block = np.full((len(wanted), count), _STALE, np.uint64)
    for names, (moments, rows) in tables.items():
        ours, theirs = _places(wanted, names)
        block[ours, moments] = np.frombuffer(rows, np.uint64).reshape(len(moments), len(names)).T[theirs]
    return block


def _between(times: "np.ndarray", bits: "np.ndarray", wanted: "np.ndarray") -> "np.ndarray":
    """Counters that were sampled at `times`, at other times. One that has only had whole values keeps to them."""
    before, after = np.searchsorted(times, wanted, "right") - 1, np.searchsorted(times, wanted)
    share = (wanted - times[before]) / np.maximum(times[after] - times[before], 1)
    absent = bits == _STALE
    values = np.where(absent, 0, bits).view(np.float64)
    rises = np.zeros_like(values)
    rises[:, :-1] = np.diff(values).clip(min=0)  # a counter that was reset stays as it was until then
    risen = rises[:, before] * share
    whole = (values == np.floor(values)).all(axis=1, keepdims=True)
    filled = (values[:, before] + np.where(whole, np.floor(risen), risen)).view(np.uint64)
    return np.where(absent[:, before] | absent[:, after], np.uint64(_STALE), filled)


@functools.lru_cache(maxsize=4096)
def _label(name: str, value: str) -> bytes:
    return field(1, field(1, name.encode()) + field(2, value.encode()))
