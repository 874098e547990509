"""Whether the cluster's NetworkPolicies let Prometheus reach a pod.

The lab's Prometheus stands for a pod of the monitoring stack, with the identity below.
"""

import ipaddress
import re
from collections.abc import Iterable, Mapping

from gpudrill.schema.objects import Object

NAMESPACE_LABELS = {"kubernetes.io/metadata.name": "monitoring"}
POD_LABELS = {"app.kubernetes.io/name": "prometheus"}
ADDRESS = ipaddress.ip_address("10.244.250.10")


def selects(selector: Object, labels: Mapping[str, str]) -> bool:
    for term in selector.get("matchExpressions") or []:
        key, operator = term["key"], term["operator"]
        found = key in labels if operator.endswith(("Exists", "Exist")) else labels.get(key) in term.get("values", [])
        if found != (operator in ("In", "Exists")):
            return False
    return all(labels.get(key) == value for key, value in (selector.get("matchLabels") or {}).items())


def guarding(policies: Iterable[Object], pod: Object) -> list[Object]:
    """The policies that isolate a pod from incoming traffic. They do not apply on the host's network."""
    metadata = pod["metadata"]
    return [
        policy
        for policy in policies
        if not pod["spec"].get("hostNetwork")
        and policy["metadata"]["namespace"] == metadata["namespace"]
        and "Ingress" in policy["spec"].get("policyTypes", ["Ingress"])
        and selects(policy["spec"].get("podSelector") or {}, metadata.get("labels", {}))
    ]


def admits_prometheus(policies: Iterable[Object], pod: Object, port: int) -> bool:
    """Policies only add to each other: one rule that allows the traffic is enough."""
    found = guarding(policies, pod)
    return not found or any(
        (not rule.get("from") or any(map(_is_prometheus, rule["from"])))
        and (not rule.get("ports") or any(_covers(entry, pod, port) for entry in rule["ports"]))
        for policy in found
        for rule in policy["spec"].get("ingress") or []
    )


def _is_prometheus(peer: Object) -> bool:
    if block := peer.get("ipBlock"):
        inside, *excepted = map(_holds_prometheus, (block["cidr"], *block.get("except", [])))
        return inside and not any(excepted)
    # A pod selector alone means pods of the policy's own namespace.
    spaces = peer.get("namespaceSelector")
    return (
        spaces is not None and selects(spaces, NAMESPACE_LABELS) and selects(peer.get("podSelector") or {}, POD_LABELS)
    )


def _holds_prometheus(cidr: str) -> bool:
    """Kubernetes takes any number of leading zeros, and an IPv4 network that is written as IPv6."""
    network = ipaddress.ip_network(re.sub(r"\b0+(?=[0-9a-fA-F])", "", cidr), strict=False)
    mapped = ipaddress.ip_address(f"::ffff:{ADDRESS}")
    return ADDRESS in network or (mapped in network and network.prefixlen >= 96)


def _covers(entry: Object, pod: Object, port: int) -> bool:
    ports = [found for container in pod["spec"]["containers"] for found in container.get("ports", [])]
    first = entry.get("port")
    if entry.get("protocol", "TCP") != "TCP":
        return False
    if isinstance(first, str):
        return any((found.get("name"), found["containerPort"]) == (first, port) for found in ports)
    return first is None or int(first) <= port <= int(entry.get("endPort") or first)
