"""The contract of a tool in the node shell.

A tool is a coroutine that takes a `Call` and returns an exit status. It reads snapshots, sends actions and prints
lines. A line carries the facts that it shows, and the shell credits those that survive the learner's pipeline.
"""

import abc
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from gpudrill.schema.actions import ActionResult, NodeAction
from gpudrill.schema.facts import Fact
from gpudrill.schema.snapshot import ContainerSnapshot, NodeSnapshot


@dataclass(frozen=True, slots=True)
class Shown:
    """A fact, and the text that stands for its value in the line (`87` in `GPU Current Temp : 87 C`)."""

    fact: Fact
    text: str


@dataclass(frozen=True, slots=True)
class Line:
    """One line of output or of a file, without its newline."""

    text: str
    shown: tuple[Shown, ...] = ()


class NotModelled(Exception):
    """A real flag or subcommand that the lab does not imitate. The shell says so and the command fails."""


class NotAllowed(Exception):
    """The drill refuses an action on a real node. The shell says so and the command fails."""


class BadUsage(Exception):
    """What the real tool would reject too. The shell prints `NAME: MESSAGE` and the command ends with status 1."""


class Call(abc.ABC):
    """One run of a tool. `node` is the snapshot taken as it began; `refresh` takes a new one."""

    def __init__(
        self, args: Sequence[str], node: NodeSnapshot, container_id: str | None, env: Mapping[str, str]
    ) -> None:
        self.args = list(args)
        self.node = node
        self.container_id = container_id
        self.env = env

    @property
    def container(self) -> ContainerSnapshot | None:
        """The container that the tool runs in, or None on the node itself."""
        return self.node.container(self.container_id) if self.container_id else None

    @abc.abstractmethod
    async def print(self, *lines: str | Line) -> None: ...

    @abc.abstractmethod
    async def error(self, *lines: str | Line) -> None: ...

    async def note(self, text: str) -> None:
        """Say, in the lab's own name, what the output leaves out. An empty `grep` of it would pass for a finding."""
        await self.error(f"gpudrill: {text}")

    @abc.abstractmethod
    async def refresh(self) -> NodeSnapshot:
        """Take a new snapshot, keep it as `node` and return it."""

    @abc.abstractmethod
    async def peer(self, name: str) -> NodeSnapshot | None:
        """Another node, by name or address, for tests that run between two."""

    @abc.abstractmethod
    async def act(self, action: NodeAction) -> ActionResult: ...

    @abc.abstractmethod
    async def sleep(self, seconds: float) -> None:
        """Wait. Ctrl-C ends the tool here, by cancelling it."""

    @abc.abstractmethod
    async def write_file(self, path: str, data: bytes) -> None:
        """Write a file in the node's own file system; a relative path starts at the shell's folder."""

    @abc.abstractmethod
    async def capture(self, name: str, *args: str) -> list[Line]:
        """Run another tool and return what it printed, without showing it."""

    @property
    @abc.abstractmethod
    def memory(self) -> dict[str, object]:
        """What tools keep on this node until its next boot, such as DCGM's health watches."""


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    summary: str  # for `help`: the flags and subcommands that are modelled
    run: Callable[[Call], Awaitable[int]]
    path: str = "/usr/bin"
    on_node: bool = True
    in_container: bool = False
    needs_gpus: bool = False  # in a container it exists only when GPUs are visible, as the toolkit injects it
