"""`curl` to the exporters of the node or the container. It renders their pages from the snapshot, with no network."""

import re
from collections.abc import Iterator

from gpudrill.nodeshell.gpu import board
from gpudrill.nodeshell.linux import environment
from gpudrill.nodeshell.linux.options import parse
from gpudrill.nodeshell.tool import Call, Line, NotModelled, Shown, Tool
from gpudrill.schema.facts import Fact
from gpudrill.schema.snapshot import ContainerSnapshot, NodeSnapshot
from gpudrill.telemetry import dcgm, exposition, node_exporter
from gpudrill.telemetry.gpu_exporter import HOST_LABEL, GpuExporter

WORKLOAD_PORT = 8000
_OTHER_LISTENERS = (22, 5555, 6666, 10248, 10249, 10250, 10256)  # sshd, DCGM, the fabric manager, kubelet, kube-proxy
_URL = re.compile(r"(?:http://)?(?P<host>[\w.-]+)(?::(?P<port>[0-9]{1,5}))?(?P<path>/\S*)?")
_DCGM_LINE = re.compile(r'DCGM_FI_DEV_(\w+)\{gpu="(\d+)".* (\S+)')
_VLLM_FIELDS = {"vllm:kv_cache_usage_perc": "cache.usage", "vllm:num_requests_waiting": "requests.waiting"}
_DCGM_FIELDS = {
    "SM_CLOCK": "clock.sm",
    "GPU_TEMP": "temperature",
    "POWER_USAGE": "power.draw",
    "POWER_MGMT_LIMIT": "power.limit",
    "ENFORCED_POWER_LIMIT": "power.limit",
    "GPU_UTIL": "utilization",
    "XID_ERRORS": "xid",
    "PCIE_LINK_WIDTH": "pcie.width",
    "ECC_DBE_VOL_TOTAL": "ecc.uncorrectable",
}


async def curl(call: Call) -> int:
    options = parse(call.args, "s silent", "S show-error", "f fail", "L location", "m max-time=", "connect-timeout=")
    if not options.rest:
        await call.error("curl: try 'curl --help' or 'curl --manual' for more information")
        return 2
    status = 0
    for url in options.rest:
        found = _URL.fullmatch(url)
        own = ("localhost", "127.0.0.1", "0.0.0.0", environment.hostname(call.node, call.container_id))
        if not found or found["host"] not in (*own, call.node.name, call.node.address):
            raise NotModelled("the network beyond this node's exporters")
        port = int(found["port"] or 80)
        container = call.container if found["host"] in own else None
        page = _container_page(call.node, container, port) if container else _node_page(call.node, port)
        if page is None:
            refusal = (
                f"curl: (7) Failed to connect to {found['host']} port {port} after 0 ms: Couldn't connect to server"
            )
            await call.error(*[refusal] * ("s" not in options or "S" in options))
            status = 7
        elif found["path"] == "/health" and container and any(one.name in _VLLM_FIELDS for one in container.samples):
            continue  # vLLM answers 200 with no body
        elif found["path"] != "/metrics":
            raise NotModelled("any page but /metrics, and an inference server's /health")
        else:
            await call.print(*page)
    return status


def _node_page(node: NodeSnapshot, port: int) -> list[Line] | None:
    if port in _OTHER_LISTENERS:
        raise NotModelled(f"what listens on port {port}")
    if port == dcgm.PORT and (exporter := GpuExporter.of(node)):
        lines = exporter.render().splitlines()
        return [Line(line, tuple(_gpu_facts(node, line))) for line in lines]
    if port == node_exporter.PORT and node.services["node_exporter"].active:
        return list(map(Line, exposition.render(node_exporter.collect(node), node_exporter.FAMILIES).splitlines()))
    return None


def _gpu_facts(node: NodeSnapshot, line: str) -> Iterator[Shown]:
    if found := _DCGM_LINE.fullmatch(line):
        metric, gpu, text = found[1], int(found[2]), found[3]
        label = HOST_LABEL if f",{HOST_LABEL}=" in line else HOST_LABEL.lower()
        yield Shown(Fact(node.name, "label.renamed", label != HOST_LABEL), label)
        if metric in _DCGM_FIELDS:
            yield from board.reads(node, gpu, _DCGM_FIELDS[metric], float(text), text)
        elif metric == "CLOCKS_EVENT_REASONS":
            yield from board.shows_events(node, gpu, int(text), text)


def _container_page(node: NodeSnapshot, container: ContainerSnapshot, port: int) -> list[Line] | None:
    if port == dcgm.PORT and dcgm.exporter_of(node) is container:
        return _node_page(node, port)
    if port != WORKLOAD_PORT or not container.samples:
        return None
    groups = (exposition.Group(sample.labels, {sample.name: sample.value}) for sample in container.samples)
    page = exposition.render(groups, {sample.name: (sample.kind, sample.help) for sample in container.samples})
    values, facts = {sample.name: sample.value for sample in container.samples}, {}
    if step := values.get("training_step_seconds"):
        workload = container.spec.workload
        slowdown, wait = step / values["training_step_baseline_seconds"], values["training_data_wait_seconds"] / step
        facts["training_step_seconds"] = Fact(workload, "step.slowdown", round(slowdown, 3))
        facts["training_data_wait_seconds"] = Fact(workload, "data.wait", round(wait, 3))
    facts |= {
        name: Fact(container.spec.workload, _VLLM_FIELDS[name], values[name])
        for name in _VLLM_FIELDS.keys() & values.keys()
    }
    lines = [(line, re.split("[{ ]", line)[0], line.rpartition(" ")[2]) for line in page.splitlines()]
    return [Line(line, (Shown(facts[name], text),) if name in facts else ()) for line, name, text in lines]


TOOLS = (
    Tool(
        "curl",
        "[-s -S -f] localhost:9400/metrics or :9100/metrics on a node, localhost:8000/metrics in a workload",
        curl,
        in_container=True,
    ),
)
