"""The map and the graphs on the largest and the smallest fleet."""

import asyncio
import json

import pytest

import fleets
from gpudrill.console import fleet, grafana, graphs, inventory
from gpudrill.console.dashboards import catalogue
from gpudrill.schema.looks import UNSEEN
from gpudrill.telemetry.dcgm import XID_METRIC

pytestmark = pytest.mark.live

HEAT = "DCGM_FI_DEV_GPU_TEMP"
LAYERS = catalogue().layers


async def graph(metrics, known, name, nodes=()):
    return await graphs.draw(metrics, catalogue().panel(name), known.window(3600), UNSEEN, "", nodes, len(known.nodes))


def test_two_thousand_nodes_are_paged_and_thinned_and_the_odd_one_is_still_seen(tmp_path):
    def heat(number, index):
        return {} if number == 77 else {HEAT: 88 if (number, index) == (1500, 3) else 60 + (number + index) % 5}

    nodes = [fleets.node(f"n{n}", f"r{n // 16}", [heat(n, index) for index in range(8)]) for n in range(2048)]

    async def check():
        async with fleets.holding(tmp_path, {30: nodes}) as metrics:
            known = await inventory.take(metrics)
            assert [node.name for node in known.nodes] == [f"n{number}" for number in range(2048)]

            drawn = await graph(metrics, known, "gpu/temperature")
            now = {line["name"]: line["values"][-1] for line in drawn["lines"]}
            assert (len(now), now["n1500/gpu3"]) == (8 * graphs.MOST_NODES, 88)
            assert [drawn["band"][edge][-1] for edge in ("low", "middle", "high")] == [60, 62, 88]

            shown = await fleet.draw(metrics, LAYERS["temperature"], known.nodes, "highest", 1, UNSEEN)
            assert (len(shown["nodes"]), shown["pages"], shown["nodes"][0]["name"]) == (16, 128, "n1500")
            assert [name for name, _, value in shown["summary"]["nodes"] if value is None] == ["n77"]
            rack = await fleet.draw(metrics, LAYERS["temperature"], known.nodes_at("R4"), "rack", 9, UNSEEN)
            silent = [node["name"] for node in rack["nodes"] if not any(cell["reports"] for cell in node["cells"])]
            assert (rack["page"], rack["summary"], silent) == (1, None, ["n77"])

            panels = json.loads((grafana.FOLDER / "gpu.json").read_text())["panels"]
            (query,) = (panel["targets"][0]["expr"] for panel in panels if panel["title"] == "GPU temperature")
            for variable, value in {"$__range": "1h", "$namespace": ".*", "$workload": ".*", "$node": ".*"}.items():
                query = query.replace(variable, value)
            rows = await metrics.labels(query)
            assert len(rows) == 8 * graphs.MOST_NODES
            assert {"Hostname": "n1500", "gpu": "3"} in rows

    asyncio.run(check())


def test_one_gpu_with_no_rack_and_no_past(tmp_path):
    name = "ip-10-0-0-7.ec2.internal"

    async def check():
        async with fleets.holding(tmp_path, {1: [fleets.node(name, "", [{HEAT: 41, XID_METRIC: 31}])]}) as metrics:
            known = await inventory.take(metrics)
            assert known.nodes == [inventory.Node(name, "", 1)]
            assert known.named_in(f"No GPU telemetry from {name}.") == {"workload": "", "place": name}
            for layer, value in (("temperature", 41), ("xid", 31)):
                drawn = await graph(metrics, known, f"gpu/{layer}", [name])
                assert [(line["name"], line["values"][-1]) for line in drawn["lines"]] == [(f"{name}/gpu0", value)]
                assert drawn["times"][-1] - drawn["times"][0] < 300
                (row,) = (await fleet.draw(metrics, LAYERS[layer], known.nodes, "rack", 1, UNSEEN))["nodes"]
                assert [cell["readings"] for cell in row["cells"]] == [[[value, ""]]]

    asyncio.run(check())
