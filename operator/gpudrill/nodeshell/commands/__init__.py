"""Commands that need the shell itself: its files, its input, or another shell to run a line in."""

from gpudrill.nodeshell.commands import entering, helping, listing, space, tail, waiting
from gpudrill.nodeshell.tool import Tool

TOOLS: tuple[Tool, ...] = (
    *entering.TOOLS,
    *helping.TOOLS,
    *listing.TOOLS,
    *space.TOOLS,
    *tail.TOOLS,
    *waiting.TOOLS,
)
