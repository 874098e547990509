"""dcgmi's command line."""

from gpudrill.nodeshell.gpu.dcgmi import diag, dmon, engine, health, listings
from gpudrill.nodeshell.tool import Call, NotModelled

_COMMANDS = {
    "discovery": listings.discovery,
    "group": listings.group,
    "nvlink": listings.nvlink,
    "health": health.run,
    "diag": diag.run,
    "dmon": dmon.run,
}


async def run(call: Call) -> int:
    if not call.args:
        raise engine.parse_error("dcgmi", "", "Required argument missing: subsystem")
    name = call.args[0]
    if name == "--version":
        await call.print("", f"dcgmi  version: {engine.VERSION}")
        return 0
    if name not in _COMMANDS:
        raise NotModelled(name)
    return await _COMMANDS[name](call)
