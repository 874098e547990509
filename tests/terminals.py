"""A program on a pseudo-terminal, typed at as a person would."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

_ESCAPES = re.compile(r"\x1b(\[[0-9;?>]*[A-Za-z]|\][^\x07\x1b]*(\x07|\x1b\\)|[()][A-Z]|[=>])|[\r\x0f]")


class Terminal:
    def __init__(self, command, environment):
        self._ours, theirs = os.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 200, 0, 0))
        self.process = subprocess.Popen(
            command,
            env=environment | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self._unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._ours)
        self.process.kill()
        self.process.wait()

    def type(self, line):
        os.write(self._ours, line.encode() + b"\r")

    def expect(self, pattern, seconds=90):
        """Read up to the end of the next match, and return all of that text."""
        deadline = time.monotonic() + seconds
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self._ours], [], [], max(deadline - time.monotonic(), 0))[0], (
                f"no {pattern!r} in:\n{self._unread}"
            )
            try:
                data = os.read(self._ours, 65536)
            except OSError:
                raise AssertionError(f"the program ended with no {pattern!r} in:\n{self._unread}") from None
            if b"\x1b[0c" in data or b"\x1b[c" in data:
                os.write(self._ours, b"\x1b[?62c")  # fish asks what the terminal is
            self._unread = _ESCAPES.sub("", self._unread + data.decode(errors="replace"))
        text, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return text
