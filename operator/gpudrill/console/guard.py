"""Who may talk to the console, and what the browser may do with its replies.

The token is the first part of every path. A cookie would not do, since browsers send those to every port of a host.
"""

import re
import secrets
import time

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

TICKET_SECONDS = 120
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")  # any port, so that `ssh -L` works
# Plotly adds its rules to an empty <style> element, and this is the hash of nothing.
_EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {_EMPTY}; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, token: str) -> None:
        self._token = token
        self._tickets: dict[str, float] = {}

    def ticket(self) -> str:
        """A path that leads to the console once. A browser's arguments can be read by every user of the machine."""
        path = f"/{secrets.token_hex(16)}"
        self._tickets[path] = time.monotonic() + TICKET_SECONDS
        return path

    def middleware(self) -> Middleware:
        @web.middleware
        async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
            self._check(request)
            return await handler(request)

        return check

    def _check(self, request: web.Request) -> None:
        host = request.headers.get("Host", "")
        if not _LOOPBACK.fullmatch(host):
            raise web.HTTPForbidden(text="The console answers only as 127.0.0.1 or localhost.\n")
        # A link to the console may be followed from anywhere. Nothing else may come from another page.
        followed = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        elsewhere = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin") and not followed
        if elsewhere or request.headers.get("Origin", f"http://{host}") != f"http://{host}":
            raise web.HTTPForbidden(text="The console does not answer other pages.\n")
        if self._tickets.pop(request.path, 0) > time.monotonic() or self._is_token(request.path[1:]):
            raise web.HTTPFound(f"/{self._token}/")
        if not self._is_token(request.path[1:].partition("/")[0]):
            raise web.HTTPUnauthorized(text="This is not the console's address. `gpudrill console` prints it.\n")

    def _is_token(self, text: str) -> bool:
        return secrets.compare_digest(text.encode(errors="replace"), self._token.encode())


async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
