"""A patch classifier in PyTorch. A step's size is the number of noisy patches that it draws from each image.

On a GPU nearly all the time goes into large half-precision matrix products, which follow the SM clock and draw as
much power as the GPU allows. They are fp16 because Volta and Turing have no tensor cores for bf16.
"""

from collections import deque

import torch

from gpudrill.trainer import dataset
from gpudrill.trainer.running import log

WIDTHS = {"cuda": 4096, "cpu": 64}
LEARNING_RATES = {"cuda": 2e-5, "cpu": 5e-3}
BLOCKS = 4
PATCHES_A_PASS = 128  # bounds the memory, whatever the size
PASSES_IN_FLIGHT = 8
WARM_UP_STEPS = 50
GIB = 2**30


class PatchClassifier:
    def __init__(self, device: str, cache_share: float, half_on_cpu: bool = False) -> None:
        """`half_on_cpu` computes as a GPU does, which most processors are very slow at."""
        self._device = device
        self._on_gpu = device == "cuda"
        self._half = self._on_gpu or half_on_cpu
        if self._on_gpu:
            gpu = torch.cuda.get_device_properties(0)
            cache_bytes = int(cache_share * gpu.total_memory)
            log(f"training on {gpu.name} with PyTorch {torch.__version__}, cache {cache_bytes / GIB:.1f} GiB")
            self._cache = torch.empty(cache_bytes, dtype=torch.uint8, device=device)
        else:
            log(f"training on the CPU with PyTorch {torch.__version__}, no cache")
        torch.set_num_threads(1)  # the default is one for each of the node's cores, whatever the container's limit
        torch.manual_seed(0)
        width = WIDTHS[device]
        self._embed = torch.nn.Linear(dataset.PATCH_BYTES, width, device=device)
        self._blocks = [torch.nn.Linear(width, width, device=device) for _ in range(BLOCKS)]
        self._head = torch.nn.Linear(width, dataset.CLASSES, device=device)
        layers = torch.nn.ModuleList([self._embed, *self._blocks, self._head])
        self._optimizer = torch.optim.AdamW(layers.parameters())
        self._scaler = torch.amp.GradScaler(device, enabled=self._half)
        self._steps = 0

    def step(self, batch: bytes, size: int) -> float:
        samples = torch.frombuffer(bytearray(batch), dtype=torch.uint8).view(-1, dataset.SAMPLE_BYTES).to(self._device)
        labels = samples[:, 0].long()
        pixels = samples[:, 1:].float().view(len(samples), dataset.PATCHES, dataset.PATCH_BYTES)
        pixels = (pixels - pixels.mean()) / pixels.std()
        total = torch.zeros((), device=self._device)
        in_flight: deque[torch.cuda.Event] = deque()
        with torch.autocast(self._device, torch.float16, enabled=self._half):
            for done in range(0, size, PATCHES_A_PASS):
                count = min(PATCHES_A_PASS, size - done)
                loss = self._loss(pixels, labels, count) * (count / size)
                with torch.autocast(self._device, enabled=False):
                    self._scaler.scale(loss).backward()
                total += loss.detach()
                self._pace(in_flight, PASSES_IN_FLIGHT)
        self._pace(in_flight, 0)
        self._update()
        return float(total.item())

    def _loss(self, pixels: torch.Tensor, labels: torch.Tensor, count: int) -> torch.Tensor:
        patches = pixels[:, torch.randint(dataset.PATCHES, (count,), device=self._device)].flatten(0, 1)
        hidden = self._embed(patches + 0.5 * torch.randn_like(patches))
        for block in self._blocks:
            hidden = hidden + torch.tanh(block(hidden))
        targets = labels[:, None].expand(-1, count).flatten()
        return torch.nn.functional.cross_entropy(self._head(hidden), targets, label_smoothing=0.1)

    def _update(self) -> None:
        self._steps += 1
        self._optimizer.param_groups[0]["lr"] = LEARNING_RATES[self._device] * min(self._steps / WARM_UP_STEPS, 1)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()

    def _pace(self, in_flight: "deque[torch.cuda.Event]", most: int) -> None:
        """Sleeps until the GPU has at most that many passes to do. CUDA's own way of waiting spins on a whole core."""
        if self._on_gpu:
            in_flight.append(torch.cuda.Event(blocking=True))
            in_flight[-1].record()
            while len(in_flight) > most:
                in_flight.popleft().synchronize()
