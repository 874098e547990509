"""The fields about inference and shared GPUs."""

OF_A_REPLICA: dict[str, str] = {
    "cache.usage": "the share of an inference server's KV cache that requests hold, 0 to 1",
    "preemptions": "the requests that an inference server preempts in a second",
    "prefix.hits": "the share of an inference server's prompt tokens found in its prefix cache, 0 to 1",
    "requests.waiting": "the requests in an inference server's queue",
    "latency.first_token": "an inference server's mean time to the first token, s",
    "latency.token": "an inference server's mean time between tokens, s",
    "latency.request": "an inference server's mean time for a whole request, s",
    "prompt.tokens": "the mean length of an inference server's prompts",
    "requests.finished": "the share of the requests that an inference server starts which it also finishes, 0 to 1",
}

FACTS: dict[str, str] = OF_A_REPLICA | {
    "calls.timed_out": "the share of a client's calls that it gave up waiting for, 0 to 1",
    "calls.on_time": "the share of a client's calls that were answered within its target, 0 to 1",
    "calls.retried": "the share of a client's calls that repeated a failed one, 0 to 1",
    "replica": "whether a pod was ready when its inference server was looked at; `every` counts these",
    "gpu.tenants": "how many containers have a process on one GPU",
    "time.sliced": "whether a node offers its GPUs in time slices",
    "mig.enabled": "whether a GPU, or the GPU of a workload, is in MIG mode",
}

STATES: dict[str, str] = {}

EFFECTS: dict[str, str] = {
    "gpu.sharing": "a node's MIG layout or device plugin configuration was changed",
}
