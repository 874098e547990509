"""An inference server in vLLM's manner: it loads a model, takes most of the GPU's memory and serves steady traffic."""

import argparse
import math
import time

from gpudrill.programs import cuda
from gpudrill.programs.options import Parser, count
from gpudrill.schema.report import ContainerSpec
from gpudrill.schema.snapshot import Sample
from gpudrill.sim.physics import H100
from gpudrill.sim.process import Process, Program, Task

LOAD_SECONDS = 4.0
LOG_SECONDS = 10.0
FULL_TOKENS_PER_SECOND = 5200


def parse(spec: ContainerSpec) -> argparse.Namespace:
    parser = Parser("vllm serve")
    parser.add_argument("--model", required=True)
    parser.add_argument("--port", type=count, default=8000)
    parser.add_argument("--gpu-memory-utilization", type=float, default=0.9)
    return parser.read(spec.args)


def work_key(spec: ContainerSpec) -> str:
    return f"{spec.namespace} serve {parse(spec).model}"


class InferenceServer(Program):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.options = parse(process.spec)
        self.key = work_key(process.spec)
        self._phase = process.world.rng.uniform(0, math.tau)
        self._busy = self._backlog = self._tokens = 0.0
        self._logged_at = process.world.now
        self._ready = False
        if error := (cuda.start_error(process) if process.spec.gpus else "no CUDA-capable device is detected"):
            self.gpu_error(0, error)
            return
        self._say("api_server.py:1839", f"vLLM API server version 0.11.0, loading {self.options.model}")
        process.memory_bytes = 9e9
        share = self.options.gpu_memory_utilization
        process.gpu_memory_mib = int(H100.memory_mib * (share if 0 < share <= 1 else 0.9))

    def tick(self, seconds: float) -> None:
        process, now = self.process, self.process.world.now
        if process.age >= LOAD_SECONDS and not self._ready:
            self._ready = True
            process.log("INFO:     Application startup complete.")
        if self._ready:
            demand = 0.55 + 0.12 * math.sin(now / 400 + self._phase) + process.world.rng.gauss(0, 0.03)
            speed = min(process.gpu_speeds())
            self._busy, self._backlog = min(demand / speed, 1), max(demand / speed - 1, 0)
            self._tokens += min(demand, speed) * FULL_TOKENS_PER_SECOND * seconds
            process.world.work_done[self.key] += seconds * len(process.spec.gpus) * min(speed / demand, 1)
            process.cpu_wanted = 0.6 + 1.4 * self._busy
            if now - self._logged_at >= LOG_SECONDS:
                self._logged_at = now
                self._say(
                    "loggers.py:127",
                    "Engine 000: Avg generation throughput: "
                    f"{min(demand, speed) * FULL_TOKENS_PER_SECOND:.1f} tokens/s, "
                    f"Running: {round(self._busy * 48)} reqs, Waiting: {round(self._backlog * 48)} reqs, "
                    f"GPU KV cache usage: {self._busy * 41:.1f}%",
                )
        process.drive_gpus([self._busy] * len(process.spec.gpus), 0.7, fed=4e7 * self._busy)

    def _say(self, source: str, text: str) -> None:
        self.process.log(
            f"INFO {time.strftime('%m-%d %H:%M:%S', time.gmtime(self.process.world.now))} [{source}] {text}"
        )

    def signal(self, name: str, task: int = 0) -> None:
        if task:
            self.process.log("vllm.v1.engine.exceptions.EngineDeadError: EngineCore encountered an issue.")
            self.process.end(1)
        elif name in ("TERM", "INT"):
            self.process.log("INFO:     Shutting down")
            self.process.end(0)

    def answers(self, port: int, path: str | None) -> int | None:
        if port != self.options.port or not self._ready:
            return None
        return 200 if path in (None, "/health", "/metrics", "/v1/models") else 404

    def tasks(self) -> list[Task]:
        command = "/usr/bin/python3 /usr/local/bin/vllm serve " + " ".join(self.process.spec.args)
        gpus = self.process.spec.gpus
        stack = ("execute_model (vllm/v1/worker/gpu_worker.py:447)", "run_busy_loop (vllm/v1/engine/core.py:728)")
        return [
            Task("vllm", command, cpu_share=0.3, memory_share=0.2, stack=("run (asyncio/runners.py:118)",)),
            *(
                Task("VLLM::EngineCor", "VLLM::EngineCore", 0, "R", 0.7 / len(gpus), 0.8 / len(gpus), gpu, stack)
                for gpu in gpus
            ),
        ]

    def samples(self) -> tuple[Sample, ...]:
        if not self._ready:
            return ()
        labels = (("engine", "0"), ("model_name", self.options.model))
        return (
            Sample(
                "vllm:num_requests_running", "gauge", "Requests in the running batch.", round(self._busy * 48), labels
            ),
            Sample("vllm:num_requests_waiting", "gauge", "Requests in the queue.", round(self._backlog * 48), labels),
            Sample(
                "vllm:kv_cache_usage_perc",
                "gauge",
                "Share of the KV cache in use, 0 to 1.",
                round(self._busy * 0.41, 4),
                labels,
            ),
            Sample("vllm:generation_tokens_total", "counter", "Tokens generated.", int(self._tokens), labels),
        )
