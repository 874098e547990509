"""The control API of a lab that holds an exam's drill. Its rules are kept here so that every client obeys them."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NoReturn

from gpudrill.lab.request import Request
from gpudrill.lab.service import Service
from gpudrill.schema.errors import GpudrillError, UsageError
from gpudrill.schema.objects import Object
from gpudrill.schema.record import Record

LOOK_SECONDS = 0.25


def service_for(request: Request) -> Callable[..., Service]:
    return functools.partial(Proctor, seconds=request.exam_seconds) if request.exam_seconds else Service


class Proctor(Service):
    """Gives no help, and ends the attempt when it is submitted or its time is up, whichever comes first."""

    def __init__(self, *parts: Any, seconds: float, **named: Any) -> None:
        super().__init__(*parts, **named)
        self._due = self.attempt.record.paged_at + seconds
        self._ended_at: float | None = None
        self._slept = 0.0  # by then
        self._ending: asyncio.Task[str] | None = None
        self._watching = asyncio.create_task(self._end_in_time())

    @property
    def _deadline(self) -> float:
        """The clock stands still while the machine sleeps."""
        return self._due + self.attempt.asleep_seconds

    @property
    def _seconds_left(self) -> float:
        return 0 if self._ended_at else max(self._deadline - time.time(), 0)

    async def _end_in_time(self) -> None:
        while self._seconds_left:
            await asyncio.sleep(LOOK_SECONDS)
        with contextlib.suppress(GpudrillError):  # whoever submits is told
            await self.call_conclude()

    async def _end(self) -> str:
        record = Record.model_validate_json(await super().call_conclude())
        # The wait for pods to settle is not the learner's time.
        return record.model_copy(
            update={"submitted_at": self._ended_at, "asleep_seconds": self._slept}
        ).model_dump_json()

    async def call_conclude(self) -> str:
        _ = self.attempt.record  # refuses a second submit
        if self._ended_at is None:
            self._ended_at, self._slept = min(time.time(), self._deadline), self.attempt.asleep_seconds
        if self._ending is None or (self._ending.done() and self._ending.exception()):
            self._ending = asyncio.create_task(self._end())
        return await asyncio.shield(self._ending)

    async def call_status(self) -> Object:
        return await super().call_status() | {
            "seconds_left": math.ceil(self._seconds_left * 10) / 10
        }  # 0 only once it is over

    async def call_diagnose(self, *parts: Any, **named: Any) -> Object:
        if not self._seconds_left and not self.attempt.submitted:
            why = "Time is up" if time.time() >= self._deadline else "This drill has ended"
            raise UsageError(f"{why}, and the diagnosis stands as it was. Hand it in with `gpudrill submit`.")
        return await super().call_diagnose(*parts, **named)

    async def call_hint(self) -> NoReturn:
        raise UsageError("There are no hints in an exam. `gpudrill runbook` is allowed.")

    async def call_guide(self) -> NoReturn:
        raise UsageError(
            "There is no guide in an exam. `gpudrill submit` ends this drill, and `gpudrill exam` goes on."
        )

    async def call_reveal(self, settled: bool) -> NoReturn:
        raise UsageError("The solution is not shown in an exam. To give this drill up, run `gpudrill submit`.")
