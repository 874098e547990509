"""Which program an image holds, and whether it can be pulled. An image that is not known here idles."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from gpudrill.programs import bulk_reader, commands, cuda, inference, operands, trainer
from gpudrill.programs.options import BadArguments
from gpudrill.schema.report import ContainerSpec
from gpudrill.sim.process import Process, Program

SITE_REGISTRY = "registry.example"
_NAME = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:(?P<registry>localhost(?::\d+)?|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?(?P<repository>{_NAME}(?:/{_NAME})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@sha256:[0-9a-f]{64})?"
)


@dataclass(frozen=True, slots=True)
class Image:
    tags: str  # a pattern of the tags that exist
    start: Callable[[Process], Program] | None = None  # None for an image whose default command is a shell
    work_key: Callable[[ContainerSpec], str] | None = None
    entrypoints: tuple[str, ...] = ()  # commands that still run the image's own program


_ANY_RELEASE = r"v?\d+\.\d+(\.\d+)?([-.].+)?"
_SHELL_IMAGE = Image(r"latest|stable.*|\d.*|[a-z]+(-slim)?")
IMAGES = {
    "ml/trainer": Image(r"2\.[0-8]\.\d", trainer.Trainer, trainer.work_key),
    "data/export": Image(r"1\.[0-4]\.\d", bulk_reader.BulkReader, bulk_reader.work_key),
    "vllm/vllm-openai": Image(r"latest|v0\.\d+\.\d+", inference.InferenceServer, inference.work_key),
    "nvidia/k8s-device-plugin": Image(
        _ANY_RELEASE, operands.plugin_image, None, ("nvidia-device-plugin", "gpu-feature-discovery")
    ),
    "nvidia/gpu-operator": Image(_ANY_RELEASE, operands.validator_image, None, ("nvidia-validator",)),
    "nvidia/k8s/dcgm-exporter": Image(_ANY_RELEASE, operands.exporter_image),
    "nvidia/k8s/container-toolkit": Image(_ANY_RELEASE, operands.toolkit_image),
    "nvidia/cloud-native/k8s-mig-manager": Image(_ANY_RELEASE, operands.mig_manager_image),
    "nvidia/k8s/cuda-sample": Image(r"vectoradd.*", cuda.VectorAdd, None, ("vectorAdd",)),
    "nvidia/samples": Image(r"vectoradd.*", cuda.VectorAdd, None, ("vectorAdd",)),
    "cuda-vector-add": Image(_ANY_RELEASE, cuda.VectorAdd),
    "nvidia/cuda": Image(r"\d+\.\d+(\.\d+)?-(cudnn\d*-)?(base|runtime|devel)-.+"),
    "busybox": _SHELL_IMAGE,
    "ubuntu": _SHELL_IMAGE,
    "alpine": _SHELL_IMAGE,
    "debian": _SHELL_IMAGE,
}


def repository(image: str) -> str:
    found = _REFERENCE.fullmatch(image)
    return found["repository"].removeprefix("library/") if found else ""


def is_valid(image: str) -> bool:
    return bool(repository(image))


def pull_error(image: str) -> str | None:
    """Why pulling fails. Only tags of known images and names in the site's own registry can be missing."""
    found = _REFERENCE.fullmatch(image)
    assert found is not None
    registry, known = found["registry"] or "", IMAGES.get(repository(image))
    if registry.endswith(".invalid"):
        return f"failed to do request: dial tcp: lookup {registry}: no such host"
    missing = (
        not re.fullmatch(known.tags, found["tag"] or "latest") and "@" not in image
        if known
        else registry == SITE_REGISTRY
    )
    return f"{image}: not found" if missing else None


def _own_program(spec: ContainerSpec) -> Image | None:
    """The image, if the container runs its program and not some other command."""
    image = IMAGES.get(repository(spec.image))
    if image and image.start and (not spec.command or spec.command[0].rsplit("/", 1)[-1] in image.entrypoints):
        return image
    return None


def launch(process: Process) -> Program:
    spec = process.spec
    if (image := _own_program(spec)) and image.start:
        try:
            return image.start(process)
        except BadArguments as error:
            process.log(str(error))
            process.end(2)
            return Program(process)
    argv = [*spec.command, *spec.args]
    if spec.command or (argv and not argv[0].startswith("-")):
        return commands.command_program(process, argv)
    if repository(spec.image) in IMAGES or spec.stdin:
        return commands.command_program(process, ["sh"])
    return Program(process)


def work_key(spec: ContainerSpec) -> str | None:
    """What identifies this container's work, whichever object runs it: namespace, program, model and checkpoint."""
    image = _own_program(spec)
    try:
        return image.work_key(spec) if image and image.work_key else None
    except BadArguments:
        return None
