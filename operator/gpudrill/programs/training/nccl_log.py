"""What NCCL says as a run begins.

Every rank of a real run prints these lines, and many more. Here one rank speaks for its pod, and each names its ring.
"""

from collections.abc import Iterator

from gpudrill.programs.training.nccl import VERSION, Communicator, Pod


def announce(communicator: Communicator) -> None:
    pods = communicator.pods
    for pod in pods:
        if pod.network not in ("", "socket") and not (pod.network == "ib" and pod.adapters):
            _refuse(pod)
    if any(pod.process.exit for pod in pods):
        return
    for pod, following in zip(pods, [*pods[1:], pods[0]], strict=True):
        for text in _choice(pod, communicator.on_infiniband):
            pod.info(0, text)
        for channel in range(len(pod.process.spec.gpus)):
            _ring(communicator, pod, following, channel)


def _refuse(pod: Pod) -> None:
    """NCCL_NET names a network, so there is no falling back to another."""
    problem = f"Error: network {pod.env['NCCL_NET']} not found."
    pod.process.log(
        "torch.distributed.DistBackendError: NCCL error: invalid usage (run with NCCL_DEBUG=WARN for details), "
        f"NCCL version {VERSION}\nLast error:\n{problem}"
    )
    pod.process.end(1)


def _choice(pod: Pod, on_infiniband: bool) -> Iterator[str]:
    address = f"eth0:{pod.address}<0>"
    yield f"Bootstrap: Using {address}"
    yield f"NCCL version {VERSION}+cuda12.9"
    for name in ("NCCL_IB_DISABLE", "NCCL_DMABUF_ENABLE"):
        if name in pod.env:
            yield f"{name} set by environment to {pod.setting(name, 0)}."
    if not pod.has_verbs:
        yield "Failed to open libibverbs.so[.1]"
    elif pod.adapters:
        adapters = " ".join(f"[{order}]{port.name}:1/IB" for order, port in enumerate(pod.adapters))
        yield f"NET/IB : Using {adapters} [RO]; OOB {address}"
    elif pod.wants_infiniband:
        yield "NET/IB : No device found."
    if not on_infiniband:
        yield from (f"NET/Socket : Using [0]{address}", "Using network Socket")
        return
    yield "Using network IB"
    if "NET" in pod.env.get("NCCL_DEBUG_SUBSYS", "").upper().replace("ALL", "NET").split(","):
        state = "Enabled" if pod.direct else "Disabled"
        for order, port in enumerate(pod.adapters):
            yield f"NET/IB : GPU Direct RDMA {state} for HCA {order} '{port.name}'"


def _ring(communicator: Communicator, pod: Pod, following: Pod, channel: int) -> None:
    if not communicator.spans_nodes:
        following, target, way = pod, (channel + 1) % len(pod.process.spec.gpus), "via P2P/CUMEM"
    elif communicator.on_infiniband:
        target, way = channel, f"[send] via NET/IB/{channel % len(pod.adapters)}{'/GDRDMA' * pod.direct}"
    else:
        target, way = channel, "[send] via NET/Socket/0"
    ends = f"{pod.first_rank + channel}[{channel}] -> {following.first_rank + target}[{target}]"
    pod.info(channel, f"Channel {channel:02}/0 : {ends} {way}")
