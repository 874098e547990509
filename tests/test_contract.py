"""What counts as a difference from the owner's spec, on the bench."""

import copy

import pytest

from bench import Bench
from gpudrill.content import allowances, manifests
from gpudrill.controller.contract import Contract

JOB, SERVICE = "speech/dialog-sft", "serving/summary-api"


@pytest.fixture(scope="module")
def benches():
    found = {JOB: Bench("shm-left-at-default"), SERVICE: Bench("liveness-kills-model-load")}
    return {name: (bench, Contract(bench.incident)) for name, bench in found.items()}


def flag(old, *new):
    def edit(spec):
        args = spec["containers"][0]["args"]
        args[:] = [word for word in args if not word.startswith(f"{old}=")] + list(new)

    return edit


def container(**change):
    return lambda spec: spec["containers"].__setitem__(0, manifests.merge(spec["containers"][0], change))


def pod(**change):
    return lambda spec: spec.update(manifests.merge(spec, change))


@pytest.mark.parametrize(
    ("name", "edit", "expected"),
    [
        (JOB, pod(nodeSelector={"rack": "rack-b"}, tolerations=[], priorityClassName="production"), []),
        (JOB, container(name="main", resources={"limits": {"memory": "1Ti"}, "requests": {"cpu": "1"}}), []),
        (JOB, container(volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}]), []),
        (JOB, container(env=[{"name": "NCCL_DEBUG", "value": "INFO"}]), []),
        (JOB, flag("--max-seq-len", "--max-seq-len", "16384.0"), []),
        (JOB, flag("--max-seq-len", "--max-seq-len=2048"), [("--max-seq-len", False)]),
        (JOB, flag("--none", "--max-seq-len", "2048"), [("--max-seq-len", False)]),
        (JOB, flag("--checkpoint-minutes", "--checkpoint-minutes=0"), [("--checkpoint-minutes", False)]),
        (JOB, flag("--checkpoint-dir", "--checkpoint-dir=/checkpoints/other"), [("--checkpoint-dir", False)]),
        (JOB, flag("--workers", "--workers=4"), [("--workers", True)]),
        (JOB, container(image="registry.example/ml/trainer:2.7.0"), [("image", False)]),
        (JOB, container(env=[{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}]), [("CUDA_VISIBLE_DEVICES", False)]),
        (JOB, container(resources={"limits": {"memory": "1Gi"}}), [("resources", True)]),
        (
            JOB,
            pod(volumes=[{"name": "datasets", "persistentVolumeClaim": None, "emptyDir": {}}]),
            [("/datasets", False)],
        ),
        (SERVICE, flag("--model", "--model=llama-8b-instruct"), []),  # as the owner ran it before
        (SERVICE, flag("--model", "--model=llama-1b"), [("--model", False)]),
        (SERVICE, container(livenessProbe={"timeoutSeconds": 1, "httpGet": {"port": 8000, "scheme": "HTTP"}}), []),
        (SERVICE, container(livenessProbe={"initialDelaySeconds": 300}), [("livenessProbe.timing", True)]),
        (SERVICE, container(startupProbe={"tcpSocket": {"port": 8000}}), [("startupProbe", True)]),
        (
            SERVICE,
            container(readinessProbe=None, livenessProbe=None),
            [("livenessProbe", False), ("readinessProbe", False)],
        ),
    ],
)
def test_a_difference_is_anything_but_placement_names_logging_and_more_resources(benches, name, edit, expected):
    bench, contract = benches[name]
    (running,) = bench.cluster.pods_of(name)
    original = running["spec"]
    running["spec"] = copy.deepcopy(original)
    try:
        edit(running["spec"])
        assert [(found.setting, found.allowed) for found in contract.differences()] == expected
    finally:
        running["spec"] = original


def test_a_workload_may_come_back_under_another_name_but_not_be_deleted():
    bench = Bench("shm-left-at-default")
    contract, job = Contract(bench.incident), bench.cluster.jobs.get(JOB)
    bench.cluster.jobs.apply(job, True)
    assert [(found.subject, found.setting, found.allowed) for found in contract.differences()] == [
        (JOB, "delete", False)
    ]
    bench.store(job | {"metadata": {"namespace": "speech", "name": "another"}})
    assert contract.differences() == []


@pytest.mark.parametrize(("now", "allowed"), [("8192", True), ("16384", True), ("2048", False), (None, False)])
def test_a_number_may_go_as_far_as_the_owner_says(now, allowed):
    assert allowances.permits(["--max-model-len=8192"], "--max-model-len", "32768", now) is allowed


def test_the_owner_says_what_they_allow_and_an_author_is_told_of_a_misspelling():
    given = [allowances.read(text) for text in ("--workers", "LivenessProbe.Timing", "--precision = bf16")]
    assert allowances.wording(given) == (
        "In its spec you may change --workers or the timing of its livenessProbe, and set --precision to bf16."
    )
    with pytest.raises(ValueError, match="Did you mean image"):
        allowances.read("imgae")
