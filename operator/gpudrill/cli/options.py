"""Options that several commands take."""

from collections.abc import Callable
from pathlib import Path

import click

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
