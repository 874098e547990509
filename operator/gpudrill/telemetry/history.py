"""Collects the samples of the simulated past, and encodes them as a Prometheus remote-write request."""

import struct
from collections.abc import Iterable, Iterator, Mapping

import cramjam
import numpy as np

from gpudrill.telemetry.exposition import Group, Labels
from gpudrill.telemetry.targets import Target, stored_labels

_STALE = struct.unpack("<d", struct.pack("<Q", 0x7FF0000000000002))[0]  # marks where a series ends
_TIME_BYTES = 6  # a varint of Unix milliseconds, from 1971 to 2109
# One protobuf Sample inside a TimeSeries: tag, length, the value's tag, the value, the time's tag, the time.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "u1"), ("time", "u1", _TIME_BYTES)])


class History:
    def __init__(self) -> None:
        self._times: list[int] = []
        self._groups: dict[tuple[Labels, Labels], list[tuple[int, Mapping[str, float]]]] = {}

    def scrape(self, at: float, targets: Iterable[Target]) -> None:
        moment = len(self._times)
        self._times.append(int(at * 1000))
        for target in targets:
            for labels, values in (Group((), {"up": int(target.up)}), *(target.collect() if target.up else ())):
                self._groups.setdefault((target.labels, labels), []).append((moment, values))

    def forget_all_but_last(self) -> None:
        """Keep only what is needed to mark, later, the series that have ended since."""
        last = len(self._times) - 1
        self._times = self._times[last:]
        self._groups = {key: [(0, scrapes[-1][1])] for key, scrapes in self._groups.items() if scrapes[-1][0] == last}

    def requests(self, *, only_endings: bool = False, series_per_request: int = 2000) -> Iterator[bytes]:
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
        times = (np.array(self._times)[:, None] >> shifts & 0x7F | np.where(shifts < shifts[-1], 0x80, 0)).astype("u1")
        for (target, scraped), scrapes in self._groups.items():
            labels = stored_labels(target, scraped)
            for name in dict.fromkeys(name for _, values in scrapes for name in values):
                found = {moment: values[name] for moment, values in scrapes if name in values}
                ends = {moment + 1: _STALE for moment in found if moment + 1 not in found and moment + 1 < len(times)}
                points = ends if only_endings else dict(sorted((found | ends).items())) if ends else found
                if not points:
                    continue
                samples = np.empty(len(points), _SAMPLE)
                samples["head"], samples["tag"] = bytes([0x12, _SAMPLE.itemsize - 2, 0x09]), 0x10
                samples["value"], samples["time"] = list(points.values()), times[list(points)]
                pairs = sorted({**labels, "__name__": name}.items())
                encoded = b"".join(
                    _field(1, _field(1, key.encode()) + _field(2, value.encode())) for key, value in pairs
                )
                yield _field(1, encoded + samples.tobytes())


def _field(number: int, payload: bytes) -> bytes:
    head, length = bytearray([number << 3 | 2]), len(payload)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + payload
