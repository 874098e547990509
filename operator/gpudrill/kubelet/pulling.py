"""Pulling a container's image, with the kubelet's states and events when that fails."""

from gpudrill.kubelet.container import FIRST_BACKOFF, LONGEST_BACKOFF, Container
from gpudrill.programs import images
from gpudrill.schema.objects import Object

ERROR_SHOWN_SECONDS = 8.0  # then ErrImagePull gives way to ImagePullBackOff


def pull(container: Container, definition: Object, present: set[str], now: float) -> bool:
    """Get the image onto the node, or set why the container waits. `present` is the node's image store."""
    image = definition["image"]
    if not images.is_valid(image):
        if container.failed_image != image:
            problem = (
                f'Failed to apply default image tag "{image}": couldn\'t parse image name "{image}": '
                "invalid reference format"
            )
            container.announce("Warning", "InspectFailed", problem)
            container.waiting, container.failed_image = ("InvalidImageName", problem), image
        return False
    if image in present and definition.get("imagePullPolicy") != "Always":
        container.announce("Normal", "Pulled", f'Container image "{image}" already present on machine')
        return True
    if container.failed_image == image and now < container.retry_at:
        _back_off(container, image, now)
        return False
    container.announce("Normal", "Pulling", f'Pulling image "{image}"')
    if error := images.pull_error(image):
        code = "NotFound" if error.endswith("not found") else "Unknown"
        problem = (
            f'rpc error: code = {code} desc = failed to pull and unpack image "{image}": '
            f'failed to resolve reference "{image}": {error}'
        )
        container.announce("Warning", "Failed", f'Failed to pull image "{image}": {problem}')
        container.announce("Warning", "Failed", "Error: ErrImagePull")
        container.pull_backoff = min(container.pull_backoff * 2 or FIRST_BACKOFF, LONGEST_BACKOFF)
        container.waiting, container.failed_image = ("ErrImagePull", problem), image
        container.retry_at = now + container.pull_backoff
        return False
    present.add(image)
    container.announce("Normal", "Pulled", f'Successfully pulled image "{image}" in 412ms (412ms including waiting)')
    return True


def _back_off(container: Container, image: str, now: float) -> None:
    failed_at = container.retry_at - container.pull_backoff
    if container.waiting and container.waiting[0] == "ErrImagePull" and now - failed_at >= ERROR_SHOWN_SECONDS:
        container.announce("Normal", "BackOff", f'Back-off pulling image "{image}"')
        container.announce("Warning", "Failed", "Error: ImagePullBackOff")
        container.waiting = (
            "ImagePullBackOff",
            f'Back-off pulling image "{image}": ErrImagePull: {container.waiting[1]}',
        )
