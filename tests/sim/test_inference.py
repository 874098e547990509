"""The inference server under its clients' traffic."""

import re

import pytest

import worlds

SERVER = "registry.example/vllm/vllm-openai:v0.11.0"
CHAT = ("--name=chat", "--stream", "--timeout=30", "--rate=10")
AGENT = ("--name=agent", "--rate=0.5", "--output-tokens=1200", "--concurrency=512")


def serve(world, *args, model="llama-8b-instruct", gpus=(0,)):
    args = (f"--model={model}", "--max-model-len=32768", "--max-num-seqs=160", *args)
    return worlds.start(world, "gpu-05", SERVER, "chat-api", "serving", args=args, gpus=gpus, mounts=worlds.VOLUMES)


def call(world, *args):
    args = ("--url=http://chat-api.serving:8000/v1", *args)
    return worlds.start(world, "gpu-06", "serving/llm-client:3.4.0", "client", args=args)


def log(process):
    return "\n".join(line for _, line in process.lines)


def latest(process):
    return {fact.field: fact.value for fact in worlds.log_facts(process.spec.image, "", log(process))}


def service(*client, replicas=2, server=(), tick=15):
    world = worlds.new_world()
    servers = [serve(world, *server, gpus=(gpu,)) for gpu in range(replicas)]
    frontend = call(world, *CHAT, *client)
    for _ in range(300 // tick):
        worlds.run(world, tick)
    return world, servers[0], frontend


def cache_tokens(*args, **fields):
    world = worlds.new_world()
    server = serve(world, *args, **fields)
    worlds.run(world, 30)
    return int(re.search(r"GPU KV cache size: ([\d,]+)", log(server))[1].replace(",", ""))


def test_the_cache_follows_the_model_its_precision_and_the_memory_fraction():
    usual = cache_tokens()
    assert cache_tokens("--kv-cache-dtype=fp8") == pytest.approx(2 * usual, rel=0.001)
    assert cache_tokens("--quantization=fp8") - usual == pytest.approx(8e9 / 2**17, rel=0.01)
    assert cache_tokens("--gpu-memory-utilization=0.8") - usual == pytest.approx(-8108 * 8, rel=0.01)
    assert cache_tokens(model="qwen-14b") < usual * 32 / 48


@pytest.mark.parametrize(
    ("args", "model", "error"),
    [
        (("--gpu-memory-utilization=1.0",), "llama-8b", "less than desired GPU memory utilization"),
        ((), "qwen-32b", "estimated maximum model length is"),
        ((), "llama-70b", "CUDA out of memory"),
        (("-tp=2",), "llama-8b", "exceeds the total number of available GPUs"),
    ],
)
def test_what_does_not_fit_does_not_start(args, model, error):
    world = worlds.new_world()
    server = serve(world, *args, model=model)
    worlds.run(world, 30)
    assert (server.exit.code, error in log(server)) == (1, True)


@pytest.mark.parametrize(("model", "seconds"), [("llama-8b", 4), ("qwen-14b", 6), ("/datasets/models/qwen-14b", 30)])
def test_nothing_listens_until_the_weights_are_read(model, seconds):
    world = worlds.new_world()
    server = serve(world, model=model)
    while server.program.answers(8000, "/health") is None and server.age < 60:
        worlds.run(world, 1)
    assert server.age == pytest.approx(seconds, abs=1)


@pytest.mark.parametrize("tick", [1, 15])
def test_long_prompts_fill_the_cache_and_queue_without_changing_gpu_memory(tick):
    _, calm, _ = service(tick=tick)
    _, full, frontend = service("--document-percent=12", tick=tick)
    assert full.gpu_memory_mib == calm.gpu_memory_mib
    assert (latest(calm)["requests.waiting"], latest(frontend)["calls.on_time"]) == (0, 0)
    assert latest(full)["cache.usage"] > 0.95
    assert latest(full)["requests.waiting"] == pytest.approx(140, rel=0.15)
    samples = {(sample.name, dict(sample.labels).get("le")): sample.value for sample in full.program.samples()}
    assert samples["vllm:num_preemptions_total", None] > 100
    first_token = "vllm:time_to_first_token_seconds"
    buckets = [value for (name, _), value in samples.items() if name == f"{first_token}_bucket"]
    assert buckets == sorted(buckets)
    assert samples[f"{first_token}_bucket", "10.0"] < 0.2 * buckets[-1] == 0.2 * samples[f"{first_token}_count", None]


@pytest.mark.parametrize(
    ("remedy", "helps"),
    [
        ({"replicas": 4}, True),
        ({"server": ("--max-model-len=8192",)}, True),
        ({"server": ("--max-num-seqs=999",)}, False),
    ],
)
def test_only_more_room_or_shorter_prompts_help(remedy, helps):
    _, _, frontend = service("--document-percent=12", **remedy)
    assert (latest(frontend)["calls.on_time"] > 0.85) == helps


@pytest.mark.parametrize(("retries", "swamped"), [("forever", True), ("2", False)])
def test_a_short_timeout_swamps_the_service_only_with_endless_retries(retries, swamped):
    world, server, frontend = service()
    agent = call(world, *AGENT, "--timeout=4", f"--retries={retries}")
    worlds.run(world, 1200)
    assert latest(agent)["calls.timed_out"] == 1
    assert (latest(frontend)["calls.on_time"] < 0.85) == swamped
    assert latest(server)["cache.usage"] < 0.6
    agent.signal("TERM")
    worlds.run(world, 45)
    assert latest(frontend)["calls.on_time"] > 0.98


def started(*args, **fields):
    world = worlds.new_world()
    server = worlds.start(world, "gpu-05", SERVER, "chat-api", "serving", args=args, gpus=(0,), **fields)
    worlds.run(world, 30)
    return server


@pytest.mark.parametrize(
    "line",
    [
        "|--model llama-8b --max-model-len 32K --host 0.0.0.0 --trust-remote-code --enforce-eager",
        "vllm serve|llama-8b --max_model_len=32768 --dtype bfloat16",
        "/usr/bin/python3 -m vllm.entrypoints.openai.api_server --model=llama-8b|--max-model-len=32768",
    ],
)
def test_the_usual_ways_to_start_the_real_server_work(line):
    command, args = (tuple(part.split()) for part in line.split("|"))
    server = started(*args, command=command)
    assert server.program.answers(8000, "/health") == 200
    assert (server.program.key, server.program.engine.longest) == ("serving serve llama-8b", 32768)


@pytest.mark.parametrize(
    "args", ["--enable-lora", "--swap-space 4", "--quantization=bitsandbytes", "--help", "--max=4"]
)
def test_what_is_not_modelled_is_refused_in_the_labs_own_name(args):
    server = started("--model=llama-8b", *args.split())
    assert server.exit.code == 2
    assert log(server).startswith("gpudrill: vllm serve: ")
    assert "unrecognized" not in log(server) and "error:" not in log(server)


def test_a_server_on_loopback_answers_nobody_else():
    server = started("--model=llama-8b", "--host=127.0.0.1")
    assert server.program.engine and server.program.answers(8000, "/health") is None


def test_without_cuda_graphs_it_holds_less_memory_and_its_tokens_are_slower():
    usual, eager = (service(server=flags)[1] for flags in ((), ("--enforce-eager",)))
    assert eager.gpu_memory_mib < usual.gpu_memory_mib
    assert 1.5 < eager.program.engine.token_seconds / usual.program.engine.token_seconds < 3
