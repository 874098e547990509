"""What objects, rows, events and logs prove, and what they only suggest."""

import pytest

from gpudrill.gateway import api_request
from gpudrill.gateway.api_facts import ApiFacts
from gpudrill.kube.cluster import Cluster
from gpudrill.kube.directory import Directory

OWNER = {"kind": "Job", "name": "sft", "uid": "u", "controller": True}
METADATA = {"name": "sft-0", "namespace": "research", "uid": "p", "ownerReferences": [OWNER]}
SPEC = {"containers": [{"name": "main", "image": "vllm/vllm-openai:v0.11.0"}], "nodeName": "gpu-01"}
POD = {
    "kind": "Pod",
    "metadata": METADATA,
    "spec": SPEC,
    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
}


def readers(*pods):
    cluster = Cluster(None)
    directory = Directory(cluster)
    for pod in pods:
        cluster.pods.apply(pod, False)
    return ApiFacts(cluster, directory)


def asking(resource, **query):
    return api_request.parse("GET", f"/api/v1/namespaces/research/{resource}", query, {})


def values(field, resource, reply, *pods):
    return [fact.value for fact in readers(*pods).of_reply(asking(resource), reply) if fact.field == field]


def table(*cells):
    return {"kind": "Table", "rows": [{"object": {"metadata": METADATA}, "cells": list(cells)}]}


@pytest.mark.parametrize(
    ("ready", "status", "running"),
    [("1/1", "Running", True), ("0/1", "Running", False), ("1/2", "Running", False), ("1/1", "Terminating", False)],
)
def test_a_row_shows_a_pod_running_only_if_it_is_ready_and_stays(ready, status, running):
    row = table("sft-0", ready, status, "3 (2m ago)", "9m", "10.0.0.1", "gpu-01")
    assert (values("running", "pods", row), values("restarts", "pods", row)) == ([running], [3])


def test_a_ready_pod_that_is_being_deleted_is_not_running():
    leaving = POD | {"metadata": METADATA | {"deletionTimestamp": "2026-01-01T00:00:00Z"}}
    assert values("running", "pods", {"items": [POD, leaving]}) == [True, False]


@pytest.mark.parametrize(("status", "shown"), [("Running", []), ("Failed", [False]), ("Suspended", [False])])
def test_a_jobs_row_cannot_show_that_its_pods_run(status, shown):
    assert values("running", "jobs", table("sft", status, "0/1")) == shown


@pytest.mark.parametrize(
    ("message", "field", "shown"),
    [
        ("Liveness probe failed: connection refused", "killed.by", []),
        ("Liveness probe failed: connection refused", "probe.failed", ["liveness"]),
        ("Container vllm failed liveness probe, will be restarted", "killed.by", ["liveness"]),
        ("Container vllm failed startup probe, will be restarted", "killed.by", ["startup"]),
        ('pods "a" is forbidden: exceeded quota: disk, requested: requests.ephemeral-storage=1Ti', "died.of", []),
        ("0/6 nodes are available: 6 Insufficient ephemeral-storage.", "died.of", []),
        ("Pod ephemeral local storage usage exceeds the total limit of containers 2Gi. ", "died.of", ["disk-space"]),
    ],
)
def test_an_event_shows_what_it_proves_as_an_object_and_as_a_row(message, field, shown):
    event = {"metadata": METADATA, "involvedObject": METADATA, "message": message}
    row = table("1m", "Warning", "Reason", "pod/sft-0", "", "kubelet", message)
    assert values(field, "events", event) == values(field, "events", row) == shown


def test_a_job_whose_other_pod_is_only_starting_is_not_partly_placed():
    job = {"metadata": {"name": "sft", "namespace": "research"}, "spec": {}, "status": {"active": 2, "ready": 1}}
    other = POD | {"metadata": METADATA | {"name": "sft-1"}, "status": {}}
    waiting = other | {"spec": {"containers": SPEC["containers"]}}
    assert values("partly.placed", "jobs", job, POD, other) == []
    assert values("partly.placed", "jobs", job, POD, waiting) == [True]


def test_the_log_of_a_run_that_is_over_does_not_show_the_pod_working():
    text = "INFO:     Application startup complete.\n"
    now, earlier = (
        readers(POD).of_log(asking("pods/sft-0/log", **query), text) for query in ({}, {"previous": "true"})
    )
    assert ([fact.field for fact in now], list(earlier)) == (["working"], [])
