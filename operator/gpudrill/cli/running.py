"""Commands that start, enter and stop a lab."""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpudrill.cli import completion, gpu_host, output, real_nodes
from gpudrill.cli.output import json_option
from gpudrill.schema.pace import DEFAULT_NODES, MAX_NODES

if TYPE_CHECKING:
    from gpudrill.lab.api import Lab

_WHAT_IS_REAL = {
    "embedded": "Kubernetes and Prometheus are real; the nodes and GPUs are simulated.",
    "kind": "Kubernetes, its containers and Prometheus are real; the GPUs and what `ssh` shows are simulated.",
    "cluster": "The cluster, its GPUs and the graphs are real, but for faults that cannot be caused safely.",
}
_PAST = "Logs and metrics go back 75 minutes, but Kubernetes counts each object's AGE from just now."
_HOLDING = "The nodes are held until `gpudrill submit` or `gpudrill down`."

content_option = click.option(
    "--content",
    type=click.Path(path_type=Path),
    envvar="GPUDRILL_CONTENT",
    metavar="DIR",
    help="Add a site's own scenarios and runbooks.",
)
edition_option = click.option(
    "--backend",
    type=click.Choice(["embedded", "kind", "cluster"], case_sensitive=False),
    metavar="NAME",
    help="With cluster, the scenarios and runbooks for real GPU nodes.",
)
bin_dir_option = click.option(
    "--bin-dir",
    type=click.Path(path_type=Path),
    envvar="GPUDRILL_BIN_DIR",
    metavar="DIR",
    help="Take etcd, Kubernetes and Prometheus from here.",
)
mirror_option = click.option(
    "--mirror", envvar="GPUDRILL_MIRROR", metavar="URL", help="Download them from this copy of conda-forge."
)
difficulty_option = click.option(
    "--difficulty",
    default="normal",
    show_default=True,
    metavar="LEVEL",
    help="easy is a quiet cluster, normal adds distractions, and hard has a milder fault and a misleading alert.",
)


def backend_option(command: Callable[..., None]) -> Callable[..., None]:
    """The backend, and the images that kind's is made from."""
    for name, text in (
        ("prometheus", "On kind: the image to take /bin/prometheus from."),
        ("base", "On kind: the Python image that the lab's is built on."),
        ("node", "On kind: the nodes' image."),
    ):
        command = click.option(f"--{name}-image", envvar=f"GPUDRILL_{name.upper()}_IMAGE", metavar="IMAGE", help=text)(
            command
        )
    text = "Where the lab runs: embedded (the default on Linux x86-64), kind (the default elsewhere) or cluster."
    return click.option("--backend", envvar="GPUDRILL_BACKEND", metavar="NAME", help=text)(command)


def _lab_options(command: Callable[..., None]) -> Callable[..., None]:
    seed = click.option("--seed", type=int, metavar="N", help="The same seed gives the same incident.")
    nodes = click.option(
        "--nodes",
        type=int,
        default=DEFAULT_NODES,
        show_default=True,
        metavar="N",
        help=f"Nodes of 8 GPUs each, up to {MAX_NODES}.",
    )
    for option in (
        json_option,
        real_nodes.dry_run_option,
        real_nodes.drill_options,
        mirror_option,
        bin_dir_option,
        content_option,
        backend_option,
        nodes,
        seed,
    ):
        command = option(command)
    return command


@click.command()
@click.argument("scenario", required=False, shell_complete=completion.scenarios)
@click.option(
    "--page", metavar="ALERT", shell_complete=completion.pages, help="A blind drill that begins with this page."
)
@click.option("--mix", metavar="MIX", help="Draw the fault at `production` rates (Llama 3's), or at `even` ones.")
@click.option("--guided", is_flag=True, help="Be led through the runbook step by step.")
@difficulty_option
@_lab_options
def start(as_json: bool, **options: Any) -> None:
    """Get paged, and open the drill shell.

    Without a SCENARIO the drill is blind: you do not know the cause until the debrief. Without --seed or --mix
    it is the one that your earlier attempts show you need most.
    """
    lab = _launch(options, as_json)
    if as_json:
        output.print_json(_described(lab))
        return
    _show_page(lab.description["page"])
    for other in lab.status()["alerts"] if lab.description["difficulty"] == "hard" else ():
        if other["alert"] != lab.description["page"]["alert"]:
            output.say(f"{other['alert']}: {other['summary']}", click.style("ALSO", fg="yellow", bold=True) + "  ")
    click.echo()
    if lab.description["guided"]:
        from gpudrill.cli.investigating import show_guidance

        show_guidance(lab.guide())
    else:
        output.say("gpudrill runbook", "  Read     ")
        output.say("kubectl, ssh NODE, gpudrill query EXPR, gpudrill changes, gpudrill ask TEAM", "  Look     ")
        output.say("fix or contain it, check that it worked, then gpudrill diagnose and gpudrill submit", "  Answer   ")
    _enter(lab)


@click.command()
@_lab_options
def up(as_json: bool, **options: Any) -> None:
    """Start a healthy lab to explore."""
    lab = _launch(options | {"healthy": True}, as_json)
    if as_json:
        output.print_json(_described(lab))
        return
    output.say(
        f"The lab is up, with {lab.description['nodes']} nodes and no fault. Try kubectl, ssh NODE and gpudrill query."
    )
    _enter(lab)


def _launch(given: dict[str, Any], as_json: bool) -> "Lab":
    from gpudrill.lab import launcher

    def start(options: launcher.Options) -> "Lab":
        with _progress() as (step, downloading):
            return launcher.start(options, progress=step, downloading=downloading)

    dry_run, options = given.pop("dry_run"), launcher.Options(**given)
    if dry_run:
        real_nodes.show_changes(options, as_json)
        sys.exit(0)
    try:
        return start(options)
    except launcher.Unconfirmed:
        if as_json or not output.is_interactive():
            raise
    return start(real_nodes.confirmed(options))


@contextlib.contextmanager
def _progress() -> Iterator[tuple[Callable[[str], None], Callable[[str, int, int], None]]]:
    """Bars for the first download, then one line that says what the lab is doing. All of it goes to stderr."""
    if not sys.stderr.isatty():
        said: set[str] = set()

        def announce(name: str, _done: int, total: int) -> None:
            if name not in said:
                said.add(name)
                click.echo(f"Downloading {name} ({total / 1e6:.0f} MB)", err=True)

        yield (lambda _text: None), announce
        return
    from rich import console, progress

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[amount]}"),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bars:
        tasks: dict[str, progress.TaskID] = {}

        def show(key: str, text: str, done: int = 0, total: int | None = None) -> None:
            if key not in tasks:
                tasks[key] = bars.add_task(text, total=total, amount="")
            bars.update(
                tasks[key],
                description=text,
                completed=done,
                amount=f"{done / 1e6:.0f} of {total / 1e6:.0f} MB" if total else "",
            )

        yield (lambda text: show("", text)), (lambda name, done, total: show(name, f"Downloading {name}", done, total))


def _described(lab: "Lab") -> dict[str, Any]:
    from gpudrill.console import door

    return door.describe(lab)


def _show_page(page: dict[str, str]) -> None:
    output.say(f"{page['alert']}: {page['summary']}", click.style("PAGE", fg="red", bold=True) + "  ")


def _enter(lab: "Lab") -> None:
    click.echo(f"  Console  {_described(lab)['console']}")
    backend = lab.description["backend"]
    click.echo()
    output.say(f"{_WHAT_IS_REAL[backend]} {_HOLDING if backend == 'cluster' else _PAST}")
    if os.environ.get("GPUDRILL_SHELL") == str(lab.home.root):
        return
    if not output.is_interactive():
        output.say('Enter the lab with `gpudrill shell`, or with `eval "$(gpudrill env)"`.')
        return
    from gpudrill.cli.drill_shell import open_shell

    output.say("Leaving this shell keeps the lab running; `gpudrill down` stops it.")
    click.echo()
    open_shell(lab)


@click.command()
@json_option
def shell(as_json: bool) -> None:
    """Open the drill shell on the running lab."""
    from gpudrill.cli.drill_shell import open_shell
    from gpudrill.lab.api import Lab

    lab = Lab()
    if as_json:
        output.print_json(_described(lab))
    else:
        open_shell(lab)


@click.command()
@json_option
def env(as_json: bool) -> None:
    """Print the variables that point another shell at the lab."""
    from gpudrill.lab.api import Lab

    variables = Lab().environment()
    if as_json:
        output.print_json(variables)
    else:
        click.echo("\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items()))


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show the page, the alerts that are firing, and addresses."""
    from gpudrill.lab.api import Lab
    from gpudrill.lab.home import Home

    home = Home()
    found: dict[str, Any] = {"state": "starting" if home.running_pid() else "down"}
    if home.address.exists():
        lab = Lab()
        found = lab.status() | _described(lab)
    if as_json:
        output.print_json(found | {"running": "kubeconfig" in found})
    elif "kubeconfig" not in found:
        click.echo(
            "The lab is starting."
            if found["state"] == "starting"
            else "No lab is running. Begin with `gpudrill start`."
        )
    else:
        if "page" in found:
            _show_page(found["page"])
        states = {"paged": "a drill is in progress", "submitted": "the drill is submitted", "exploring": "no drill"}
        click.echo(f"Lab         {found['backend']}, {found['nodes']} nodes, {states[found['state']]}")
        if found["state"] == "paged" and "seconds_left" in found:
            click.echo(f"Exam        {output.time_left(found['seconds_left'])}")
        for alert in found["alerts"]:
            output.say(f"{alert['alert']}: {alert['summary']}", "Firing      ")
        if not found["alerts"]:
            click.echo("Firing      nothing")
        for name in ("console", "kubeconfig", "prometheus", "workspace"):
            click.echo(f"{name.capitalize():<12}{found[name]}")


@click.command()
@json_option
def down(as_json: bool) -> None:
    """Stop the lab and remove it, with its kind cluster or its hold on real nodes. Attempt records are kept."""
    from gpudrill.lab import launcher
    from gpudrill.lab.home import Home

    stopped = launcher.stop()
    if as_json:
        output.print_json({"stopped": stopped})
    else:
        click.echo("The lab is down." if stopped else "No lab was running.")
        if str(Home().bin) in os.get_exec_path() and "GPUDRILL_SHELL" not in os.environ:
            output.say("This shell still points at it. Open a new one, or run `hash -r`, before the next drill.")


@click.command()
@click.option("--prepare", is_flag=True, help="Download and build what is missing.")
@click.option("--gpu", is_flag=True, help="Check this host's real GPUs instead, and compare with its nvidia-smi.")
@backend_option
@bin_dir_option
@mirror_option
@json_option
def doctor(prepare: bool, gpu: bool, as_json: bool, **given: Any) -> None:
    """Check that this machine can run a lab."""
    if gpu and prepare:
        raise click.UsageError("--gpu only reads, so it cannot go with --prepare.")
    if gpu:
        gpu_host.doctor(as_json)
    from gpudrill.lab import health, launcher

    options = launcher.Options(**given)
    if prepare:
        with _progress() as (step, downloading):
            health.prepare(options, step, downloading)
    checks = health.check_machine(options)
    sound = all(check.ok for check in checks)
    if as_json:
        output.print_json({"ok": sound, "checks": [vars(check) for check in checks]})
    else:
        for check in checks:
            output.say(check.detail, f"{'ok  ' if check.ok else 'FAIL'}  {check.name:<10}")
    sys.exit(0 if sound else 1)
