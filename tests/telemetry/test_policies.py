"""Which network policies let Prometheus reach the exporter."""

import pytest

from gpudrill.telemetry import policies

POD = {
    "metadata": {"namespace": "gpu-operator", "labels": {"app": "exporter"}},
    "spec": {"containers": [{"ports": [{"name": "metrics", "containerPort": 9400}]}]},
}
MONITORING = {"namespaceSelector": {"matchLabels": policies.PROMETHEUS.namespace}}
PROMETHEUS = {"podSelector": {"matchLabels": policies.PROMETHEUS.labels}}


def policy(*rules, namespace="gpu-operator", **spec):
    return {"metadata": {"namespace": namespace}, "spec": {"podSelector": {}, "ingress": list(rules)} | spec}


def expression(operator, key="kubernetes.io/metadata.name"):
    return {"namespaceSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": ["monitoring"]}]}}


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        ({}, True),
        ({"from": [MONITORING | PROMETHEUS]}, True),
        ({"from": [PROMETHEUS]}, False),
        ({"from": [MONITORING | {"podSelector": {"matchLabels": {"app": "grafana"}}}]}, False),
        ({"from": [expression("In")]}, True),
        ({"from": [expression("NotIn")]}, False),
        ({"from": [expression("Exists", "team")]}, False),
        ({"from": [expression("DoesNotExist", "team")]}, True),
        ({"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}, True),
        ({"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.244.0.0/16"]}}]}, False),
        ({"ports": [{"port": "metrics"}]}, True),
        ({"ports": [{"port": 9000, "endPort": 9500}]}, True),
        ({"ports": [{"port": 9100}]}, False),
        ({"ports": [{"port": 9400, "protocol": "UDP"}]}, False),
    ],
)
def test_one_fitting_rule_opens_a_closed_namespace(rule, allowed):
    assert policies.admits_prometheus([policy(), policy(rule)], POD, 9400) == allowed


@pytest.mark.parametrize(
    "other",
    [
        policy(namespace="vision"),
        policy(podSelector={"matchLabels": {"app": "plugin"}}),
        policy(policyTypes=["Egress"]),
    ],
)
def test_a_policy_that_does_not_isolate_the_pod_blocks_nothing(other):
    assert policies.admits_prometheus([other], POD, 9400)


@pytest.mark.parametrize(
    ("cidr", "allowed"),
    [
        ("10.244.00.0/16", True),
        ("010.0244.0.0/016", True),
        ("10.0245.0.0/16", False),
        ("0.0.0.0/0", True),
        ("::ffff:10.244.0.0/112", True),
        ("::/0", False),
        ("FD00::/08", False),
    ],
)
def test_a_network_is_read_as_leniently_as_kubernetes_reads_it(cidr, allowed):
    assert policies.admits_prometheus([policy({"from": [{"ipBlock": {"cidr": cidr}}]})], POD, 9400) == allowed


@pytest.mark.parametrize(
    ("rule", "isolated"),
    [
        ({"from": [MONITORING]}, True),
        ({"from": [{"namespaceSelector": {}} | PROMETHEUS]}, True),
        ({"from": [{"ipBlock": {"cidr": "10.244.250.0/24"}}]}, True),
        ({}, False),
        ({"ports": [{"port": 9400}]}, False),
        ({"from": [MONITORING, {"namespaceSelector": {}}]}, False),
        ({"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}, False),
    ],
)
def test_a_policy_that_lets_everyone_in_isolates_no_better_than_none(rule, isolated):
    assert policies.isolates([policy(), policy(rule)], POD) == isolated
    assert not policies.isolates([], POD)
