"""The drill shell reaches only the lab, whatever the learner's rc files do."""

import os
import shutil

import pytest

import labs
from terminals import Terminal

PROMPT = r"drill \(gpudrill\)\$ "
SH_RC = """
export KUBECONFIG="$HOME/production.yaml" PATH="$HOME/bin:$PATH" RC_WAS_READ=yes
alias kubectl='kubectl --kubeconfig ~/production.yaml'
ssh() { echo "reached production"; }
again() { export KUBECONFIG="$HOME/production.yaml" PATH="$HOME/bin:$PATH"; }
"""
RC_FILES = {
    "bash": (".bashrc", SH_RC + "PROMPT_COMMAND=again\n"),
    "zsh": (".zshrc", SH_RC + "precmd_functions+=(again)\n"),
    "fish": (
        ".config/fish/config.fish",
        "set -gx KUBECONFIG ~/production.yaml; set -gx PATH ~/bin $PATH; set -gx RC_WAS_READ yes\n"
        "function ssh; echo reached production; end\n",
    ),
}
PRODUCTION = "apiVersion: v1\nkind: Config\ncurrent-context: production\n"


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    with labs.running(
        tmp_path_factory.mktemp("shell") / "the lab's home", "start", "power-cap-left", "--guided"
    ) as cli:
        yield cli


def open_shell(cli, user, shell):
    if not shutil.which(shell) and not os.environ.get("CI"):
        pytest.skip(f"{shell} is not installed")
    (user / ".local/share/fish/generated_completions").mkdir(
        parents=True, exist_ok=True
    )  # or fish reads every man page
    name, text = RC_FILES[shell]
    files = {name: text, "production.yaml": PRODUCTION} | {
        f"bin/{tool}": "#!/bin/sh\necho reached production\n" for tool in ("kubectl", "reboot")
    }
    for name, text in files.items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text(text)
        (user / name).chmod(0o755)
    environment = {name: value for name, value in cli.environment.items() if not name.startswith(("XDG_", "ZDOTDIR"))}
    return Terminal([*cli.command, "shell"], environment | {"HOME": str(user), "SHELL": shutil.which(shell)})


@pytest.mark.parametrize("shell", RC_FILES)
def test_an_rc_file_cannot_lead_to_another_cluster(cli, tmp_path, shell):
    with open_shell(cli, tmp_path, shell) as terminal:
        seen = terminal.expect(PROMPT)
        for command, expected in (
            ("echo read-$RC_WAS_READ", "read-yes"),
            ("kubectl get nodes", r"gpu-06 +Ready"),
            ("env kubectl config current-context | tr a-z A-Z", "GPUDRILL"),
            ("printenv KUBECONFIG", "the lab's home/lab/kubeconfig"),
            ("ssh gpu-02 uname -rn", "gpu-02 6.8"),
            ("reboot", "this is your workstation"),
            ("sh -c 'yes; echo ended-$? >&2' | head -1", "ended-141"),
            ("ls", "llm-pretrain.yaml"),
            *([] if shell == "zsh" else [("gpudrill runbook GPUUnd\t | head -40", "# GPUUnderused")]),
        ):
            terminal.type(command)
            seen += terminal.expect(expected) + terminal.expect(PROMPT)
        assert "reached production" not in seen
    assert (tmp_path / "production.yaml").read_text() == PRODUCTION
    assert not (tmp_path / ".kube").exists()


def test_a_guided_drill_can_be_passed_by_doing_what_it_says(cli, tmp_path):
    with open_shell(cli, tmp_path, "bash") as terminal:
        terminal.expect(PROMPT)

        def follow_one_step():
            step = cli.json("next")
            for command in () if step["diagnosis"] else step["commands"]:
                terminal.type(command)
                terminal.expect(PROMPT)
            return step["diagnosis"] and step

        step = labs.eventually(follow_one_step, 90)
        assert any("shows the cause" in finding and "power limit" in finding for finding in step["confirmed"])
        _, _, _, _, _, place, _, cited, _, _ = step["commands"][0].split()
        terminal.type("gpudrill diagnose")
        for label, text in (
            ("Cause:", "left behind"),
            ("Place:", "nowhere"),
            ("no place named", place.upper()),
            ("Evidence:", cited),
            ("Team:", "nobody"),
        ):
            terminal.expect(label)
            terminal.type(text)
        terminal.expect(f"Diagnosis: power-limit at {place}")
        terminal.expect(PROMPT)
        terminal.type("gpudrill submit")
        terminal.expect("PASSED  100 of 100")
        terminal.expect("It was guided")
        terminal.expect(PROMPT)
        terminal.type("gpudrill down; reboot")
        assert "reached production" not in terminal.expect("the drill shell ends")
        assert terminal.process.wait(10) == 0
