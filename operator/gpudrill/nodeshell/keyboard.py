"""A raw terminal's input, as keys."""

import asyncio
import codecs
import re

from gpudrill.nodeshell import limits
from gpudrill.nodeshell.access import Terminal

CTRL_C = "\x03"
_KEY = re.compile(r"\x1b\[[0-9;]*[@-~]|\x1bO.|\x1b[^\[O]|\r\n|[^\x1b]", re.DOTALL)
_ESCAPE_SECONDS = 0.2


class Keyboard:
    """Reads ahead, so that Ctrl-C is seen while a command runs and anything else waits for the next prompt."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._typed = ""
        self._ended = False
        self._arrived = asyncio.Event()

    async def listen(self) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        try:
            while data := await self._terminal.read():
                text = decoder.decode(data)
                if len(self._typed) < limits.LINE_BYTES or CTRL_C in text:
                    self._typed = self._typed[: limits.LINE_BYTES] + text
                self._arrived.set()
                await asyncio.sleep(0)
        finally:
            self._ended = True
            self._arrived.set()

    @property
    def pending(self) -> bool:
        return bool(self._typed)

    async def key(self) -> str:
        """The next key, or nothing once the input has ended."""
        while not (found := _KEY.match(self._typed)):
            if self._ended and not self._typed:
                return ""
            self._arrived.clear()
            try:
                async with asyncio.timeout(_ESCAPE_SECONDS if self._typed else None):
                    await self._arrived.wait()
            except TimeoutError:  # Escape by itself
                self._typed = self._typed[1:]
        self._typed = self._typed[found.end() :]
        return found[0]

    async def wait_for(self, keys: str) -> None:
        """Return when one of these is pressed. As a terminal does, drop what was typed before it."""
        while not (found := re.search(f"[{keys}]", self._typed)):
            self._arrived.clear()
            await self._arrived.wait()
        self._typed = self._typed[found.end() :]
