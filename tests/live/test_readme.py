"""The README's transcript, typed into a real terminal."""

import re

import labs
from terminals import Terminal

PROMPT = r"(?:drill \(gpudrill\)\$|root@gpu-\d+:~#) "


def loosely(line):
    """Times, readings and the endings of pod names differ from run to run."""
    words = [re.sub(r"\d{4}|\d+(?=%|s\b)", r"\\d+", re.escape(word)) for word in line.split()]
    return r"\s+".join(words).replace(r"\.\.\.", ".*")


def test_the_transcript_is_what_happens(tmp_path):
    transcript = re.search(r"```console\n\$ (.*?)```", (labs.ROOT / "README.md").read_text(), re.DOTALL)[1]
    first, *steps = [part.splitlines() for part in re.split(f"(?m)^{PROMPT}", transcript)]
    cli = labs.Cli(
        tmp_path / "home", HOME=str(tmp_path), SHELL="bash", GPUDRILL_CACHE=str(labs.binaries.cache_folder())
    )
    try:
        with Terminal([*cli.command, *first[0].split()[1:]], cli.environment) as terminal:

            def shows(expected):
                printed = terminal.expect(PROMPT)
                for line in expected:
                    assert re.search(loosely(line), printed), f"{line!r} is not in:\n{printed}"
                return True

            shows(first[1:])
            for command, *expected in steps:

                def run(command=command, expected=expected):
                    terminal.type(command.partition("  #")[0])
                    return shows(expected)

                labs.eventually(run, 90 if "logs" in command else 0)  # a new pod takes a while to step
    finally:
        cli.run("down")
