"""Reaching an API server through a workstation's proxy, where kubectl would."""

import asyncio
import base64
import contextlib
import ipaddress
import ssl
import urllib.request
from typing import NamedTuple

from yarl import URL


class Proxy(NamedTuple):
    url: str | None = None  # with no password, since errors quote it
    headers: dict[str, str] | None = None

    @classmethod
    def at(cls, url: str | None) -> "Proxy":
        if not url or not (given := URL(url)).user:
            return cls(url)
        secret = base64.b64encode(f"{given.user}:{given.password or ''}".encode()).decode()
        return cls(str(given.with_user(None)), {"Proxy-Authorization": f"Basic {secret}"})


DIRECT = Proxy()


def from_environment(server: str) -> str | None:
    """HTTPS_PROXY, unless the server is on loopback or NO_PROXY has its name, its address or its network."""
    target, variables = URL(server), urllib.request.getproxies_environment()
    host, proxy = target.host or "", variables.get(target.scheme)
    exempt = ["localhost", "127.0.0.0/8", "::1", *variables.get("no", "").split(",")]
    if not proxy or any(_covers(entry.strip().lower(), host, target.port) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").removeprefix("*")
    return entry == "*" or bool(name and (host == name or host.endswith(name if name[0] == "." else f".{name}")))


async def open_connection(
    server: URL, tls: ssl.SSLContext, proxy: Proxy
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """For what aiohttp cannot carry, such as kubectl's SPDY."""
    if proxy.url is None:
        return await asyncio.open_connection(server.host, server.port, ssl=tls)
    via, authority = URL(proxy.url), f"{server.host_subcomponent}:{server.port}"
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    lines += [f"{name}: {value}" for name, value in (proxy.headers or {}).items()]
    reader, writer = await asyncio.open_connection(via.host, via.port, ssl=via.scheme == "https" or None)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(writer.close)
        writer.write("\r\n".join([*lines, "", ""]).encode())
        status = await reader.readline()
        if status.split()[1:2] != [b"200"]:
            raise ConnectionRefusedError(f"the proxy said {status.decode(errors='replace').strip() or 'nothing'}")
        while (await reader.readline()).strip():
            pass
        await writer.start_tls(tls, server_hostname=server.host)
        on_failure.pop_all()
    return reader, writer
