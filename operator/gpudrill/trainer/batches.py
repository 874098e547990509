"""A bounded queue of batches between two containers: one file a batch, in a volume that both mount.

It has one writer and one reader, and either may be killed and started again.
"""

import os
import time
from pathlib import Path

from gpudrill.trainer.running import BadSetup

DEPTH = 4
POLL_SECONDS = 0.01


class Batches:
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir() or not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            raise BadSetup(
                f"{folder} is not a folder that this user can write. Mount a volume there, or set --batches."
            )
        self.folder = folder

    def __len__(self) -> int:
        return len(self._waiting())

    def put(self, batch: bytes) -> None:
        part = self.folder / "next.part"
        try:
            part.write_bytes(batch)
            part.rename(self.folder / f"{time.monotonic_ns():020}.batch")
        except OSError as error:
            needed = f"The queue needs {DEPTH * len(batch) / 2**20:.1f} MiB."
            raise BadSetup(f"cannot write a batch to {self.folder}: {error.strerror}. {needed}") from None

    def take(self) -> bytes | None:
        """The oldest batch, if there is one."""
        if not (waiting := self._waiting()):
            return None
        path = self.folder / min(waiting)
        batch = path.read_bytes()
        path.unlink()
        return batch

    def clear(self) -> None:
        for name in self._waiting():
            (self.folder / name).unlink()

    def _waiting(self) -> list[str]:
        return [name for name in os.listdir(self.folder) if name.endswith(".batch") and name[:-6].isdigit()]
