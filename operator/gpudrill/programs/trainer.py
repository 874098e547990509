"""The trainer: one pod of a data-parallel job.

Pods of one Job meet at a rendezvous, resume from the newest checkpoint and step together. When one ends, the
others fail with an NCCL error. SIGUSR1 asks for a checkpoint; SIGTERM does not save.
"""

import argparse
import math
import time

from gpudrill.programs import cuda
from gpudrill.programs.models import MODELS
from gpudrill.programs.options import BadArguments, Parser, count
from gpudrill.programs.training_run import Checkpoint, Member, Run
from gpudrill.schema.report import ContainerSpec
from gpudrill.schema.snapshot import Sample
from gpudrill.sim.process import SIGNAL_NUMBERS, Process, Program, Task

LOAD_SECONDS = 2.0
LOG_SECONDS = 4.0
RENDEZVOUS_SECONDS = 900
KEPT_CHECKPOINTS = 3
MOST_LISTED_WORKERS = 256
_TORCH = "torch/utils/data"
_RANK_COMPUTING = ("_engine_run_backward (torch/autograd/graph.py:829)", "train_step (train.py:212)")
_RANK_STARVED = (
    "wait (threading.py:359)",
    "get (queue.py:180)",
    f"_try_get_data ({_TORCH}/dataloader.py:1285)",
    f"_next_data ({_TORCH}/dataloader.py:1492)",
    "train_step (train.py:198)",
)
_RANK_JOINING = ("init_process_group (torch/distributed/distributed_c10d.py:1757)",)
_WORKER_LOOP = (f"fetch ({_TORCH}/_utils/fetch.py:52)", f"_worker_loop ({_TORCH}/_utils/worker.py:349)")


def parse(spec: ContainerSpec) -> argparse.Namespace:
    parser = Parser("train.py")
    parser.add_argument("--model", choices=sorted(MODELS), required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--workers", type=count, default=4)
    parser.add_argument("--checkpoint-dir", default="/workspace/checkpoints")
    parser.add_argument("--checkpoint-minutes", type=count, default=30)
    parser.add_argument("--nnodes", type=count, default=1)
    return parser.read(spec.args)


def work_key(spec: ContainerSpec) -> str:
    options = parse(spec)
    return f"{spec.namespace} train {options.model} {_storage_path(spec, options.checkpoint_dir) or 'unsaved'}"


def _storage_path(spec: ContainerSpec, path: str) -> str | None:
    """`VOLUME/PATH` for a path on a shared volume."""
    mount = spec.mount_of(path)
    if mount is None or mount.kind != "nfs":
        return None
    return f"{mount.source}/{path.removeprefix(mount.path).strip('/')}"


class Trainer(Program):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        spec = process.spec
        self.options = parse(spec)
        self.model = MODELS[self.options.model]
        self.key = work_key(spec)
        self.folder = _storage_path(spec, self.options.checkpoint_dir)
        index = spec.env.get("JOB_COMPLETION_INDEX", "0")
        self.rank = int(index) if index.isdecimal() and self.options.nnodes > 1 else 0
        if self.rank >= max(self.options.nnodes, 1):
            raise BadArguments(f"train.py: error: node rank {self.rank} is outside --nnodes={self.options.nnodes}")
        data = spec.mount_of(self.options.data)
        self.member = Member(
            process, self.options.workers * len(spec.gpus), data.source if data and data.kind == "nfs" else None
        )
        self.run: Run | None = None
        self._logged_at = 0.0
        self._logged_step = 0
        self._said_locked = False
        if error := cuda.start_error(process):
            self._fail(
                f"RuntimeError: CUDA error: {error}"
                if spec.gpus
                else "RuntimeError: Found no NVIDIA driver on your system."
            )
        elif not spec.gpus:
            self._fail("RuntimeError: No CUDA GPUs are available")
        elif data is None:
            self._fail(f"FileNotFoundError: [Errno 2] No such file or directory: '{self.options.data}'")
        else:
            self._join()

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.run is not None
        name = f"checkpoint {self.folder or next(iter(self.run.members.values())).process.spec.id}"
        found: Checkpoint = self.process.world.shared.setdefault(name, Checkpoint())
        return found

    @property
    def training(self) -> bool:
        return self.run is not None and self.run.step_seconds > 0

    def _join(self) -> None:
        process, size = self.process, max(self.options.nnodes, 1)
        name = f"run {process.spec.owner_uid if size > 1 else process.spec.pod_uid}"
        run = process.world.shared.get(name)
        if run is None or run.began_at is not None:
            run = process.world.shared[name] = Run(self.model, size)
        run.members[self.rank] = self.member
        self.run = run
        process.memory_bytes, process.cpu_wanted, process.gpu_memory_mib = 9e8, 0.1, 524
        self._say(
            f"node rank {self.rank} of {size} on {process.host.name}: model {self.options.model}, "
            f"{len(process.spec.gpus)} GPUs, {self.options.workers} loader workers per GPU, data {self.options.data}"
        )
        if size > 1:
            self._say(f"waiting for {size} nodes at the rendezvous")

    def tick(self, seconds: float) -> None:
        run, process = self.run, self.process
        assert run is not None
        if run.began_at is None:
            self._meet(run)
        if run.began_at is not None and run.broken:
            self._fail(
                "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error, "
                "NCCL version 2.27.7\nsocketProgress: Connection closed by remote peer"
            )
        elif run.began_at is None or process.world.now < run.began_at + LOAD_SECONDS:
            process.drive_gpus([0.0] * len(process.spec.gpus), 0)
        else:
            if run.paced_at != process.world.now:
                self._step(run, seconds)
            process.gpu_memory_mib = self.model.gpu_memory_mib
            process.memory_bytes = self.model.host_memory_bytes * len(process.spec.gpus) + self.member.workers * 3e8
            self._log_steps(run)

    def _meet(self, run: Run) -> None:
        world = self.process.world
        run.members = {rank: member for rank, member in run.members.items() if not member.process.exit}
        run.members.setdefault(self.rank, self.member)
        if len(run.members) < run.size:
            if self.process.age > RENDEZVOUS_SECONDS:
                self._fail("torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError")
            return
        saved = self.checkpoint
        if saved.writer is not None and not saved.writer.broken:
            if not self._said_locked:
                self._say(f"{self.options.checkpoint_dir} is locked by another run; waiting for it to stop")
                self._said_locked = True
            return
        saved.writer, run.began_at, run.saved_at, run.step = run, world.now, world.now, saved.step
        world.work_done[self.key] = saved.work_done
        self._tell_all(
            f"resumed from {self.options.checkpoint_dir}/step-{saved.step}"
            if saved.step
            else "no checkpoint found; starting at step 0"
        )

    def _step(self, run: Run, seconds: float) -> None:
        world = self.process.world
        run.paced_at = world.now
        run.pace(1 + abs(world.rng.gauss(0, 0.006)))
        run.step += seconds / run.step_seconds
        world.work_done[self.key] += seconds * run.gpus * self.model.step_seconds / run.step_seconds
        interval = self.options.checkpoint_minutes * 60
        if interval and world.now - run.saved_at >= interval:
            self._save(run)

    def _save(self, run: Run) -> None:
        world, saved = self.process.world, self.checkpoint
        saved.step, saved.work_done, saved.at = int(run.step), world.work_done[self.key], world.now
        run.saved_at = world.now
        if self.folder:
            volume, _, folder = self.folder.partition("/")
            files = world.volumes[volume].files
            for member in run.members.values():
                member.process.host.mounts[volume].written_bytes += self.model.checkpoint_bytes / run.size
            files[f"{folder}/step-{saved.step}/state.pt"] = (self.model.checkpoint_bytes, world.now)
            for old in [path for path in files if path.startswith(f"{folder}/step-")][:-KEPT_CHECKPOINTS]:
                del files[old]
        else:
            self.process.disk_bytes += self.model.checkpoint_bytes
        self._tell_all(f"checkpoint saved to {self.options.checkpoint_dir}/step-{saved.step}")

    def _log_steps(self, run: Run) -> None:
        now, step = self.process.world.now, int(run.step)
        every = max(math.ceil(LOG_SECONDS / run.step_seconds), 1)
        self._logged_step = self._logged_step or max(step - every, self.checkpoint.step)
        for number in range(self._logged_step + every, step + 1, every):
            self._logged_step = number
            self._say(
                f"step {number} | loss {self._loss(number):.3f} | step_time {run.step_seconds:.2f}s "
                f"(baseline {self.model.step_seconds:.2f}s) | data_wait {self.member.data_wait:.2f}s | "
                f"samples/s {self.model.samples * run.gpus / run.step_seconds:.1f}",
                at=now - (run.step - number) * run.step_seconds,
            )

    def _loss(self, step: float) -> float:
        return self.model.final_loss * (1 + 3.5 / math.sqrt(1 + step / 40) + 0.012 * math.sin(int(step) * 12.9898))

    def _say(self, text: str, at: float | None = None) -> None:
        process = self.process
        at = max(process.world.now if at is None else at, self._logged_at)
        self._logged_at = at
        process.log(f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(at))} INFO {text}", at)

    def _tell_all(self, text: str) -> None:
        assert self.run is not None
        for member in self.run.members.values():
            if isinstance(member.process.program, Trainer):
                member.process.program._say(text)

    def _fail(self, error: str) -> None:
        self.process.log(
            "Traceback (most recent call last):\n"
            f'  File "/workspace/train.py", line 271, in <module>\n    main()\n{error}'
        )
        self.process.end(1)

    def gpu_error(self, gpu: int, message: str) -> None:
        self._fail(f"torch.AcceleratorError: CUDA error: {message}")

    def signal(self, name: str, task: int = 0) -> None:
        gpus = len(self.process.spec.gpus)
        if name == "USR1" and task <= gpus and self.run is not None:
            self._say("checkpoint requested")
            if self.training and not self.run.broken:
                self._save(self.run)
        elif task > gpus:
            self._fail(f"RuntimeError: DataLoader worker (pid {task + 1}) is killed by signal: SIG{name}.")
        elif task:
            self._fail(f"ChildFailedError: local_rank {task - 1} got signal {SIGNAL_NUMBERS[name]} (SIG{name})")
        elif name in ("TERM", "INT", "HUP", "QUIT"):
            lost = (
                f"; {int(self.run.step) - self.checkpoint.step} steps since the last checkpoint are lost"
                if self.run and self.training
                else ""
            )
            self._say(f"received SIG{name}, stopping{lost}")
            self.process.end(128 + SIGNAL_NUMBERS[name])

    def unsaved_seconds(self) -> float:
        return self.process.world.now - self.run.saved_at if self.run and self.training else 0

    def answers(self, port: int, path: str | None) -> int | None:
        return (200 if path in (None, "/metrics", "/healthz") else 404) if port == 8000 else None

    def tasks(self) -> list[Task]:
        gpus, member = self.process.spec.gpus, self.member
        command = "/usr/bin/python3 -u train.py " + " ".join(self.process.spec.args)
        starved = self.run is not None and member.data_wait > self.run.step_seconds / 2
        stack = _RANK_JOINING if not self.training else _RANK_STARVED if starved else _RANK_COMPUTING
        workers = min(member.workers, MOST_LISTED_WORKERS) if self.training else 0
        ranks_share = 0.2 if workers else 1
        found = [Task("python3", command, stack=("wait (subprocess.py:1264)", "launch (train.py:64)"))]
        found += [
            Task(
                "pt_main_thread",
                command,
                0,
                "S" if starved else "R",
                ranks_share / len(gpus),
                0.8 / len(gpus),
                gpu,
                (*stack, "main (train.py:259)"),
            )
            for gpu in gpus
        ]
        state, frame = "S", "_poll (multiprocessing/connection.py:440)"
        if starved:
            state, frame = ("D", "read_sample (data.py:41)") if member.io_bound else ("R", "decode_sample (data.py:58)")
        found += [
            Task(
                "pt_data_worker",
                command,
                1 + order % len(gpus),
                state,
                0.8 / workers,
                0.2 / workers,
                None,
                (frame, *_WORKER_LOOP),
            )
            for order in range(workers)
        ]
        return found

    def samples(self) -> tuple[Sample, ...]:
        run = self.run
        if run is None or not self.training:
            return ()
        rate = self.model.samples * run.gpus / run.step_seconds
        return (
            Sample("training_step", "gauge", "The step that the run has reached.", int(run.step)),
            Sample("training_step_seconds", "gauge", "Duration of the latest step.", round(run.step_seconds, 4)),
            Sample(
                "training_step_baseline_seconds",
                "gauge",
                "Duration of a step in the reference run.",
                round(self.model.step_seconds, 4),
            ),
            Sample(
                "training_data_wait_seconds",
                "gauge",
                "Time that the latest step waited for input.",
                round(self.member.data_wait, 4),
            ),
            Sample("training_samples_per_second", "gauge", "Throughput of the whole run.", round(rate, 2)),
            Sample("training_loss", "gauge", "Training loss at the latest step.", round(self._loss(run.step), 4)),
            Sample(
                "training_unsaved_seconds", "gauge", "Time since the last checkpoint.", round(self.unsaved_seconds())
            ),
        )
