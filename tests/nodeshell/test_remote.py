"""A node shell that runs on an agent, as on kind."""

import asyncio
import functools

from gpudrill.nodeshell import remote


def test_a_line_that_is_cut_off_still_reports_what_it_did(lab):
    own = lab.shells
    server = lab.loop.run_until_complete(
        asyncio.start_server(functools.partial(remote.answer, own, "gpu-01", "token"), "127.0.0.1", 0)
    )
    lab.shells = remote.RemoteShells(lambda _node: server.sockets[0].getsockname(), "token")
    try:
        line = lab.start("nvidia-smi -i 0 -pl 300; sleep 600")
        line.expect("300")
        line.task.cancel()
        lab.until(line.task.done)
    finally:
        lab.shells = own
        server.close()
    assert [effect.field for record in line.records for effect in record.effects] == ["power.limit"]
