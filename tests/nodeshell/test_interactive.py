"""Sessions on a raw terminal."""

import pytest


@pytest.fixture
def session(lab):
    running = lab.start(None, tty=True)
    assert running.expect("# ") == "root@gpu-01:~# "
    return running


def test_a_session_reads_like_bash(session):
    assert session.ask("cd /var/log; n=3\r") == "cd /var/log; n=3\r\nroot@gpu-01:/var/log# "
    assert "\r\n3\r\n" in session.ask("echo $n; false\r")
    assert "\r\n1\r\n" in session.ask("echo $?\r")
    assert "kern.log  syslog" in session.ask("ls\r")
    assert "-rw-r--r--" in session.ask("ll\r")
    assert "\r\n> done\r\na\r\nb\r\n" in session.ask("for x in a b; do echo $x\rdone\r")
    assert "syntax error" in session.ask("fi\r")
    assert "    2  echo $n; false\r\n" in session.ask("history\r")
    session.ask("\r")
    session.type("exit 3\r")
    result = session.finish()
    assert result.status == 3
    assert result.out.endswith("exit 3\r\nlogout\r\n")
    assert len(result.records) == 8


def test_editing_history_and_completion(session):
    assert "\r\nabc\r\n" in session.ask("cho ac\x1b[Db\x01e\x05 junk\x17\r")
    assert "\r\nabd\r\n" in session.ask("\x1b[A\x7f\x7fd\r")
    assert "\r\nabc\r\n" in session.ask("\x12abc\r")
    assert "\r\ngpu-01\r\n" in session.ask("hostn\t\r")
    assert "\r\ngpu-01\r\n" in session.ask("cat /et\thostn\t\r")
    assert "pgrep" in session.ask("p\t")
    session.ask("\x03")
    session.type("\x04")
    assert session.finish().status == 130


@pytest.mark.parametrize(
    ("line", "running"),
    [
        ("echo go$n; sleep 3600", "go5"),
        ("dmesg -w | grep Linux", "Linux version"),
        ("watch -n 0.1 'uptime | cut -c1-12'", r"(?s)Every 0.1s.* up\r.*Every 0.1s"),
        ("echo go$n; while :; do :; done", "go5"),
        ("tail -f /var/log/syslog", "systemd"),
    ],
)
def test_ctrl_c_ends_the_command_and_not_the_shell(session, line, running):
    session.ask("n=5\r")
    session.type(line + "\r")
    session.expect(running)
    assert "^C" in session.ask("\x03")
    assert "\r\n130 5\r\n" in session.ask("echo $? $n\r")
    assert session.records[1].command == line


def test_ctrl_c_before_the_shell_is_ready_does_no_harm(lab):
    session = lab.start(None, tty=True)
    session.type("sleep 3600\r\x03")
    session.expect(r"\^C\r\n.*# ")
    assert "\r\ngpu-01\r\n" in session.ask("hostname\r")


def test_top_fits_the_screen_and_quits(lab, session):
    lab.trainer()
    session.type("top -d 0.1\r")
    session.expect("top - ")
    assert session.expect("top - ").count("\n") < 40
    session.ask("q")
    assert "\r\n0\r\n" in session.ask("echo $?\r")


def test_a_crashed_shell_starts_again_in_the_same_folder(session):
    session.ask("cd /tmp; echo safe > file\r")
    assert "lost its variables" in session.ask("a='eval $a'; eval $a\r")
    assert "\r\nsafe\r\nroot@gpu-01:/tmp# " in session.ask("cat file\r")


def test_a_containers_prompt_has_the_pods_name(lab):
    running = lab.start(["bash"], lab.pod(), tty=True)
    assert running.expect("# ") == "root@tools-x7k2p:/# "
    running.type("\x04")
    assert running.finish().status == 0


@pytest.mark.parametrize(
    "line",
    [
        "command -v bash >/dev/null && exec bash || exec sh",  # k9s
        "clear; (bash || ash || sh)",  # Lens
        "if [ -x /bin/bash ]; then /bin/bash -l; else sh; fi",
        "TERM=xterm-256color bash",
    ],
)
def test_a_shell_that_a_command_starts_reads_the_terminal(lab, line):
    running = lab.start(["sh", "-c", f"cd /tmp; export N=7; {line}"], lab.pod(), tty=True)
    running.expect("root@tools-x7k2p:/tmp# ")
    assert "\r\n42\r\n" in running.ask("echo $((6 * N))\r")
    running.type("exit 5\r")
    assert running.finish().status == 5


def test_a_shell_that_is_only_named_starts_nothing_and_exec_keeps_a_session(lab, session):
    line = "true || bash; echo 'a; bash' | grep -c a; echo 'echo fed' | sh"
    assert lab.start(line, tty=True).finish().lines == ["1", "fed"]
    session.ask("cd /tmp; exec bash\r")
    assert "\r\n/tmp\r\n" in session.ask("pwd\r")
