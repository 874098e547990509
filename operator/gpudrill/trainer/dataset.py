"""The data set: noisy images, each with a faint pattern that tells its class. It is made from a fixed seed.

A sample is a label byte and then the pixels, a patch at a time. A record is a compressed sample.
"""

import random
import zlib

CLASSES = 10
PATCHES = 64
PATCH_BYTES = 8 * 8 * 3
SAMPLE_BYTES = 1 + PATCHES * PATCH_BYTES
RECORDS = 512
BATCH_SAMPLES = 64

_PIXELS = PATCHES * PATCH_BYTES
_NOISE, _PATTERN = 0x7F, 0x10  # the bits of a pixel that each may set. Their sum cannot carry into the next pixel.


def records() -> list[bytes]:
    generator = random.Random(0)
    patterns = [_masked(generator.randbytes(PATCH_BYTES) * PATCHES, _PATTERN) for _ in range(CLASSES)]
    made = []
    for index in range(RECORDS):
        label = index % CLASSES
        pixels = _masked(generator.randbytes(_PIXELS), _NOISE) + patterns[label]
        made.append(zlib.compress(bytes([label]) + pixels.to_bytes(_PIXELS, "big"), 1))
    return made


def decode(record: bytes) -> bytes:
    return zlib.decompress(record)


def _masked(pixels: bytes, bits: int) -> int:
    return int.from_bytes(pixels, "big") & int.from_bytes(bytes([bits]) * len(pixels), "big")
