"""`curl` to the exporters of the node or the container. It renders their pages from the snapshot, with no network."""

import itertools
import re
from collections.abc import Iterable

from gpudrill.evidence import driver
from gpudrill.evidence.pages import Page
from gpudrill.nodeshell.linux import environment
from gpudrill.nodeshell.linux.options import parse
from gpudrill.nodeshell.tool import Call, Line, NotModelled, Shown, Tool
from gpudrill.schema.facts import Fact
from gpudrill.schema.snapshot import ContainerSnapshot, NodeSnapshot
from gpudrill.telemetry import dcgm, exposition, node_exporter, targets
from gpudrill.telemetry.gpu_exporter import HOST_LABEL

WORKLOAD_PORT = 8000
_OTHER_LISTENERS = (22, 5555, 6666, 10248, 10249, 10250, 10256)  # sshd, DCGM, the fabric manager, kubelet, kube-proxy
_URL = re.compile(r"(?:http://)?(?P<host>[\w.-]+)(?::(?P<port>[0-9]{1,5}))?(?P<path>/\S*)?")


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
        elif (
            found["path"] == "/health" and container and any(one.name.startswith("vllm:") for one in container.samples)
        ):
            continue  # vLLM answers 200 with no body
        elif found["path"] != "/metrics":
            raise NotModelled("any page but /metrics, and an inference server's /health")
        else:
            await call.print(*page)
    return status


def _node_page(node: NodeSnapshot, port: int) -> list[Line] | None:
    if port in _OTHER_LISTENERS:
        raise NotModelled(f"what listens on port {port}")
    if not (job := {dcgm.PORT: "dcgm", node_exporter.PORT: "node"}.get(port)):
        return None
    target = next((found for found in targets.node_targets(node) if found.path == f"/{node.name}/{job}"), None)
    return _lines(node, target.render(), target.labels, target.collect()) if target and target.up else None


def _container_page(node: NodeSnapshot, container: ContainerSnapshot, port: int) -> list[Line] | None:
    if port == dcgm.PORT and dcgm.exporter_of(node) is container:
        return _node_page(node, port)
    if port != WORKLOAD_PORT or not container.samples:
        return None
    groups = [exposition.Group(sample.labels, {sample.name: sample.value}) for sample in container.samples]
    page = exposition.render(groups, {sample.name: (sample.kind, sample.help) for sample in container.samples})
    pod = (("namespace", container.spec.namespace), ("pod", container.spec.pod))
    return _lines(node, page, targets.labels_of(node.name, "workloads", port) + pod, groups)


def _lines(node: NodeSnapshot, text: str, target: exposition.Labels, groups: Iterable[exposition.Group]) -> list[Line]:
    """Each line with the facts that a query of its series gives. A metric's lines are in the order of its groups."""
    stored = ((targets.stored_labels(target, labels), values) for labels, values in groups)
    page = Page(((name, labels, value) for labels, values in stored for name, value in values.items()), node.at)
    lines: list[Line] = []
    for metric, run in itertools.groupby(text.splitlines(), lambda line: re.split("[{ ]", line)[0]):
        shown = iter(page.facts(metric))  # a comment has none
        lines += [Line(line, tuple(Shown(fact, _words_for(fact, line)) for fact in next(shown, ()))) for line in run]
    return lines


def _words_for(fact: Fact, line: str) -> str:
    """The part of a line that has to survive a pipeline."""
    if fact.field == driver.LABEL_RENAMED.name:
        return HOST_LABEL.lower() if fact.value else HOST_LABEL
    return line.rpartition(" ")[2]


TOOLS = (
    Tool(
        "curl",
        "[-s -S -f] localhost:9400/metrics or :9100/metrics on a node, localhost:8000/metrics in a workload",
        curl,
        in_container=True,
    ),
)
