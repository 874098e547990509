"""Shows a runbook in the terminal."""

import re
import sys

import click

from gpudrill.cli import output


def show_markdown(text: str) -> None:
    """Commands are printed as they are, unwrapped and unpadded, so that they can be pasted."""
    if not sys.stdout.isatty():
        click.echo(re.sub(r"(?m)^```(sh|bash) .*$", "```sh", text), nl=False)
        return
    from rich.console import Console
    from rich.markdown import Markdown
    from rich.theme import Theme

    plain = Theme({"markdown.code": "cyan", "markdown.h2": "bold underline", "markdown.h3": "bold"})
    console = Console(width=output.width(), theme=plain)
    shown = []
    for number, part in enumerate(re.split(r"(?m)^```.*\n", text)):
        if number % 2:
            shown.append("\n".join(click.style(f"    {line}", fg="cyan") for line in part.splitlines()))
        elif part.strip():
            with console.capture() as captured:
                console.print(Markdown(part))
            shown.append(captured.get().strip("\n"))
    click.echo_via_pager("\n\n".join(shown), color=True)
