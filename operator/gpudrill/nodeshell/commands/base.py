"""Declares a command that takes a `ShellCall`."""

from collections.abc import Awaitable, Callable

from gpudrill.nodeshell.calls import ShellCall
from gpudrill.nodeshell.tool import Call, Tool


def command(
    name: str,
    summary: str,
    run: Callable[[ShellCall], Awaitable[int]],
    path: str = "/usr/bin",
    *,
    in_container: bool = True,
) -> Tool:
    """`path` is empty for what bash has built in."""

    async def run_in_shell(call: Call) -> int:
        assert isinstance(call, ShellCall)
        return await run(call)

    return Tool(name, summary, run_in_shell, path, in_container=in_container)
