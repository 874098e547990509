"""The lab's control API, which `api.Lab` calls. It is private to this package: programs use `api.Lab` or the CLI."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from gpudrill.controller.incident import Stage
from gpudrill.grading import coaching
from gpudrill.lab.attempt import Attempt
from gpudrill.lab.children import Children
from gpudrill.schema.errors import GpudrillError, LabError, UsageError
from gpudrill.schema.objects import Object
from gpudrill.schema.record import Entry


@dataclasses.dataclass
class Service:
    stage: Stage
    children: Children
    entries: list[Entry]
    attempt: Attempt
    manifests: list[Object]

    async def handle(self, request: web.Request) -> web.Response:
        call: Callable[..., Awaitable[Any]] | None = getattr(self, f"call_{request.match_info['name']}", None)
        if call is None:
            raise web.HTTPNotFound
        try:
            return web.json_response({"result": await call(**await request.json())})
        except Exception as error:
            try:
                self.children.check()  # a call that was cut off says less than the death that cut it
            except LabError as death:
                return web.json_response({"ended": str(death)}, status=503)
            if not isinstance(error, GpudrillError):
                raise
            return web.json_response({"error": str(error), "exit_status": error.exit_status}, status=400)

    async def call_status(self) -> Object:
        alerts = [
            {"alert": found["labels"]["alertname"], "summary": found["annotations"].get("summary", "")}
            for found in await self.stage.firing_alerts()
        ]
        return {"state": self.attempt.state, "alerts": alerts}

    async def call_journal(self) -> list[Object]:
        return [entry.model_dump(include={"id", "at", "command"}) for entry in self.entries]

    async def call_desk(self) -> Object:
        """All that the learner has written down or been told so far. Nothing in it depends on the answer."""
        entries = [
            entry.model_dump(include={"id", "at", "command", "broad"})
            | {"acted": bool(entry.effects), "change": entry.could_harm}
            for entry in self.entries
        ]
        return {"journal": entries} | self.attempt.so_far()

    async def call_changes(self) -> list[Object]:
        return self.attempt.changes()

    async def call_ask(self, team: str) -> Object:
        return self.attempt.ask(team)

    async def call_hint(self) -> list[str]:
        return self.attempt.hint()

    async def call_guide(self) -> Object:
        if self.attempt.record.mode != "guided":
            raise UsageError(
                "This drill is not guided. `gpudrill hint` helps here, "
                "and `gpudrill start --guided` begins one that is."
            )
        return dataclasses.asdict(coaching.guide(self.attempt.concluded()))

    async def call_choices(self) -> Object:
        return self.attempt.choices()

    async def call_diagnose(
        self, cause: str | None, at: str | None, evidence: list[int] | None, escalate: str | None
    ) -> Object:
        return self.attempt.diagnose(cause, at, evidence, escalate).model_dump()

    async def call_reveal(self, settled: bool) -> Object:
        """The record with its answers. After this the attempt no longer counts as the learner's own."""
        self.attempt.record.mode = "solved"
        if not settled:
            return self.attempt.record.model_dump(mode="json")
        await self.stage.let_pods_settle()
        await self.attempt.find_signs()
        return self.attempt.concluded().model_dump(mode="json")

    async def call_workspace(self) -> list[Object]:
        return self.manifests

    async def call_conclude(self) -> str:
        """The finished record. The attempt stays open until the caller has saved it and calls `close`."""
        _ = self.attempt.record  # refuse at once if there is nothing to submit
        await self.stage.let_pods_settle()
        await self.attempt.find_signs()
        self.children.check()
        return self.attempt.concluded().model_dump_json()

    async def call_close(self) -> None:
        self.attempt.submitted = True
        await self.stage.close()
