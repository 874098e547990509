"""Whether a node's GPUs are being watched, for outcomes."""

from collections.abc import Iterator

from gpudrill.kube.cluster import Cluster
from gpudrill.schema.facts import Fact
from gpudrill.schema.snapshot import NodeSnapshot
from gpudrill.telemetry import dcgm, policies
from gpudrill.telemetry.gpu_exporter import HOST_LABEL, GpuExporter


def state(cluster: Cluster, node: NodeSnapshot) -> Iterator[Fact]:
    exporter, rules = GpuExporter.of(node), list(cluster.network_policies)
    pod = exporter and cluster.pods.get(f"{exporter.container.spec.namespace}/{exporter.container.spec.pod}")
    serving = exporter is not None and exporter.polls and exporter.host_label == HOST_LABEL
    yield Fact(node.name, "monitored", bool(serving and pod and policies.admits_prometheus(rules, pod, dcgm.PORT)))
    yield Fact(node.name, "isolated", bool(pod and policies.isolates(rules, pod)))
