"""A training job's pace, and what it asks of its GPUs and its pod."""

import re
from collections.abc import Iterator

from gpudrill.evidence import hosts
from gpudrill.evidence.field import RATE, Amount, Flag, Series, Word
from gpudrill.evidence.sources import STAMP, TRAINERS, Log, Readers, Surroundings, seconds
from gpudrill.evidence.subjects import Gpu, Workload
from gpudrill.schema import objects
from gpudrill.schema.facts import Fact
from gpudrill.schema.objects import Object
from gpudrill.trainer import facts as trainer_logs

reads = Readers()

_ENDS = {"shared-memory": "shared memory", "disk-error": "[Errno 5] Input/output error"}

STEP_SECONDS = Amount[Workload](
    "step.seconds", "the time that a trainer's step takes", "s", series=[Series("training_step_seconds", "pod")]
)
SLOWDOWN = Amount[Workload](
    "step.slowdown",
    "a trainer's step time over its baseline; 1 is normal",
    computed=True,
    series=[Series("training_step_seconds", "pod", "METRIC{} / training_step_baseline_seconds")],
)
EXCHANGE_SECONDS = Amount[Workload](
    "step.exchange",
    "the time that a trainer's step spends in collectives between nodes",
    "s",
    series=[Series("training_exchange_seconds", "pod")],
)
WAIT_SECONDS = Amount[Workload](
    "step.wait",
    "the time that a trainer's step waits for input",
    "s",
    series=[Series("training_data_wait_seconds", "pod")],
)
DATA_WAIT = Amount[Workload](
    "data.wait",
    "the share of a trainer's step spent waiting for input",
    "0 to 1",
    computed=True,
    series=[Series("training_data_wait_seconds", "pod", "METRIC{} / training_step_seconds")],
)
STEPPING = Flag[Workload](
    "stepping",
    "whether a trainer's step number is rising",
    vital=True,
    series=[Series("training_step", "pod", "delta(METRIC{}[30s])")],
)
SAMPLES = Amount[Workload](
    "samples.rate",
    "the samples, images or tasks that a workload gets through",
    "a second",
    series=[Series("training_samples_per_second", "pod"), Series("runner_tasks_completed_total", "pod", RATE)],
)
THROUGHPUT = Amount[Workload](
    "throughput",
    "a trainer's samples a second over its best of the last hour; 1 is normal",
    computed=True,
    series=[Series("training_samples_per_second", "pod", "METRIC{} / max_over_time(METRIC{}[1h])")],
)
BATCH_SIZE = Amount[Workload](
    "batch.size",
    "the samples that each GPU of a trainer takes in a step",
    series=[Series("training_batch_size", "pod")],
)
UNSAVED = Amount[Workload](
    "checkpoint.age",
    "the time since a trainer last saved",
    "s",
    drifts=True,
    series=[Series("training_unsaved_seconds", "pod")],
)
CHECKPOINT_DURABLE = Flag[Workload]("checkpoint.durable", "whether a trainer's checkpoints go to a shared volume")
LOADER_WORKERS = Amount[Workload]("loader.workers", "a trainer's loader workers for each GPU")
LOADER_BUSY = Amount[Workload]("loader.busy", "the CPU that one of a trainer's loader workers uses", "cores")
SHM_SIZE = Amount[Workload]("shm.size", "the size of a workload's /dev/shm", "MiB", computed=True)
CUDA_FAULT = Word[Workload]("cuda.fault", "the CUDA error that ended a trainer, as the runtime words it")
MEMORY_ASKED = Amount[Workload](
    "memory.asked", "on real nodes, an allocation that failed over all of its GPU's memory", computed=True
)
INTRUDER = Flag[Gpu | Workload](
    "intruder", "whether a GPU, or a workload's GPU, holds a process from outside the containers that were given it"
)
GPUS_UNREQUESTED = Flag[Workload](
    "gpus.unrequested", "whether a workload's environment shows it GPUs that it did not request"
)


@reads.logs(*TRAINERS, "real/train")
def _steps(log: Log) -> Iterator[Fact]:
    job, steps = log.workload, trainer_logs.steps(log.text)
    for step in (step for step in steps if step.baseline and step.step_time):
        yield STEP_SECONDS.of(job, step.step_time, step.at)
        yield SLOWDOWN.of(job, step.step_time / step.baseline, step.at)
        yield WAIT_SECONDS.of(job, step.data_wait, step.at)
        yield DATA_WAIT.of(job, step.data_wait / step.step_time, step.at)
        yield SAMPLES.of(job, step.samples_per_second, step.at)
        yield STEPPING.of(job, True, step.at)
    for error in dict.fromkeys(re.findall(r"Error: CUDA error: (.+)", log.text)):
        yield CUDA_FAULT.of(job, error.strip())


@reads.logs(*TRAINERS)
def _first_and_last_words(log: Log) -> Iterator[Fact]:
    job = log.workload
    for stamp in re.findall(rf"{STAMP} INFO checkpoint saved", log.text)[-1:]:
        yield UNSAVED.of(job, 0, seconds(stamp))
    for samples in dict.fromkeys(re.findall(r"(?:\| batch|batch ramp: \d+ to) (\d+)", log.text)):
        yield BATCH_SIZE.of(job, float(samples))
    for workers in re.findall(r"INFO node rank .*, (\d+) loader workers per GPU", log.text):
        yield LOADER_WORKERS.of(job, float(workers))
    for other in re.findall(r"CUDA out of memory\..* is free\. (Process \d+ has)?", log.text):
        yield hosts.DIED_OF.of(job, "gpu-memory")
        yield INTRUDER.of(job, bool(other))
    yield from (hosts.DIED_OF.of(job, end) for end, words in _ENDS.items() if words in log.text)


@reads.logs("ml/embed")
def _embedder(log: Log) -> Iterator[Fact]:
    for stamp, rate in re.findall(rf"{STAMP} INFO embedded \d+ images \| (\d+) images/s", log.text):
        yield SAMPLES.of(log.workload, float(rate), seconds(stamp))


@reads.logs("real/train")
def _real_out_of_memory(log: Log) -> Iterator[Fact]:
    for failure in (failure for failure in trainer_logs.out_of_memory(log.text) if failure.total):
        yield hosts.DIED_OF.of(log.workload, "gpu-memory")
        yield MEMORY_ASKED.of(log.workload, failure.wanted / failure.total)


@reads.logs("real/load")
def _real_loader(log: Log) -> Iterator[Fact]:
    if workers := trainer_logs.workers(log.text):
        yield LOADER_WORKERS.of(log.workload, workers)


@reads.objects("pods", "jobs", "deployments")
def _settings(item: Object, around: Surroundings) -> Iterator[Fact]:
    job, spec = Workload.of(item), objects.pod_spec(item)
    for launch in around.launches(item) if spec and not objects.is_daemon(item) else ():
        sees_all = launch.env.get("NVIDIA_VISIBLE_DEVICES") == "all"
        yield GPUS_UNREQUESTED.of(job, sees_all and not objects.gpus_of(spec or {}))
        if launch.trainer:
            yield SHM_SIZE.of(job, launch.trainer.shm_bytes / 2**20)
            yield LOADER_WORKERS.of(job, launch.trainer.workers)
            yield CHECKPOINT_DURABLE.of(job, launch.trainer.saves_to_volume)
        elif launch.program == "real/load":
            for count in re.findall(r"--workers[= ](\d{1,4})", launch.arguments):
                yield LOADER_WORKERS.of(job, float(count))
