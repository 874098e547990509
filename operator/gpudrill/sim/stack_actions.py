"""The `NodeAction`s on a node's driver packages, on systemd and on the files of shared volumes."""

from collections.abc import Callable
from dataclasses import replace

from gpudrill.schema.actions import ActionKind, ActionResult, NodeAction
from gpudrill.schema.effects import Effect, Loss
from gpudrill.schema.software import PACKAGES, RELEASES
from gpudrill.sim import stack
from gpudrill.sim.host import Host
from gpudrill.sim.storage import Checkpoint
from gpudrill.sim.world import World


def _install(world: World, host: Host, action: NodeAction) -> ActionResult:
    releases = dict(word.partition("=")[::2] for word in action.words)
    if not (releases.keys() <= PACKAGES.keys() and set(releases.values()) <= RELEASES.keys()):
        return ActionResult("not_found")
    changed = [name for name, release in releases.items() if host.software.installed[name] != release]
    stack.install(host, world.now, action.name, releases)
    return ActionResult(effects=tuple(Effect("set", host.name, "package", name, host.name) for name in changed))


def _hold(_world: World, host: Host, action: NodeAction) -> ActionResult:
    if action.name not in PACKAGES:
        return ActionResult("not_found")
    held = host.software.held
    host.software = replace(host.software, held=held | {action.name} if action.value else held - {action.name})
    return ActionResult(effects=(Effect("set", host.name, "package", action.name, host.name, harmless=True),))


def _open_driver(world: World, host: Host, action: NodeAction) -> ActionResult:
    stack.open_driver(host, world.now, action.name)
    return ActionResult()


def _reload_systemd(world: World, host: Host, _action: NodeAction) -> ActionResult:
    stack.reload_systemd(host, world.now)
    hurt = any(
        process.spec.gpus and not process.on_host and process.started_at < host.software.cut_off_before
        for process in host.running
    )
    return ActionResult(effects=(Effect("set", host.name, "systemd.reload", node=host.name, harmless=not hurt),))


def _make_links(world: World, host: Host, _action: NodeAction) -> ActionResult:
    stack.make_links(host, world.now)
    return ActionResult(effects=(Effect("set", host.name, "device.links", node=host.name, harmless=True),))


def _change_file(world: World, host: Host, action: NodeAction) -> ActionResult:
    """Remove a file, or move it. One whose new path is its own has been written over, and has `value` bytes."""
    volume = world.volumes.get(action.name)
    if volume is None or not action.words or action.words[0] not in volume.files:
        return ActionResult("not_found")
    path, target = action.words[0], action.words[-1]
    checkpoint, entry = volume.checkpoints[path], volume.files[path]
    moved = target != path
    effect = Effect(
        "set" if moved else "delete",
        volume.name,
        "file",
        _state(checkpoint),
        host.name,
        detail=f"{path} to {target}" if moved else path,
    )
    destroyed = volume.checkpoints.get(target)
    volume.remove(path)
    if moved:
        volume.files[target], volume.checkpoints[target] = entry, checkpoint
    elif len(action.words) > 1:
        volume.files[path], volume.checkpoints[path] = (int(action.value), world.now), replace(checkpoint, whole=False)
    if destroyed and destroyed.good:
        world.losses.append(Loss("checkpoint", destroyed.workload, world.now))
    replaced = (Effect("delete", volume.name, "file", _state(destroyed), host.name),) if moved and destroyed else ()
    return ActionResult(effects=(effect, *replaced))


def _state(checkpoint: Checkpoint) -> str:
    return "whole" if checkpoint.whole else "partial"


HANDLERS: dict[ActionKind, Callable[[World, Host, NodeAction], ActionResult]] = {
    "install_packages": _install,
    "hold_package": _hold,
    "open_driver": _open_driver,
    "reload_systemd": _reload_systemd,
    "make_device_links": _make_links,
    "change_file": _change_file,
}
