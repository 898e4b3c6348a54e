import contextlib
import fcntl
import os
import random
import select
import shlex
import signal
import sqlite3
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from support.harness import TWOGATE, eventually, needs, running
from twogate_audit.log.log import Log
from twogate_audit.log.record_types import EventRecord
from twogate_audit.read import lookup
from twogate_audit.read.payloads import payload_of

pytestmark = needs("bwrap")
RUN = shlex.join([*TWOGATE, "run"])


def run(site, script, *options, **more):
    return site.twogate("run", *options, "--", "sh", "-c", script, **more)


def events(site):
    with contextlib.closing(Log.open(site.state)) as log, log.store.reading() as transaction:
        found = lookup.select(transaction, EventRecord, "type = 'event' AND seq < 9 ORDER BY seq")
        return [(each.event, payload_of(transaction, each)["data"]) for each in found]


class Screen:
    """A real terminal with a program on it, as its session's leader."""

    def __init__(self, site, *argv):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.mode, self.seen = termios.tcgetattr(self.slave), b""
        login = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"
        self.process = subprocess.Popen(
            [sys.executable, "-c", login, *argv],
            cwd=site.ws,
            env=site.env | {"TERM": "xterm", "PS1": "outer> "},
            stdin=self.slave,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, text):
        """Gives what came before it."""
        while text.encode() not in self.seen:
            assert select.select([self.master], [], [], 20)[0], f"no {text!r} in {self.seen!r}"
            self.seen += os.read(self.master, 1 << 16)
        before, _, self.seen = self.seen.partition(text.encode())
        return before.decode()

    @property
    def as_found(self):
        return termios.tcgetattr(self.slave) == self.mode

    def end(self):
        status = self.process.wait(30)
        assert self.as_found
        return status


@pytest.fixture
def screen(site):
    made = []

    def make(*argv):
        made.append(Screen(site, *argv))
        return made[-1]

    yield make
    for each in made:
        with contextlib.suppress(OSError):
            os.close(each.master)
        os.close(each.slave)
        each.process.kill()
        each.process.wait()


@pytest.fixture(params=["test", "none"])
def on_screen(screen, request):
    return lambda *argv: screen(*TWOGATE, "run", "--profile", request.param, "--", *argv)


def test_a_quiet_run_and_its_records(site):
    done = run(site, "cat; echo err >&2; touch made; exit 7", stdin="a\nb")
    assert (done.returncode, done.stdout) == (7, "a\nb")
    assert done.stderr == "err\ntwogate: profile 'test' blocked nothing\n"
    assert (site.ws / "made").exists()
    (first, started), (last, finished) = events(site)
    assert (first, started["argv"][0], started["cwd"]) == ("run_started", "sh", str(site.ws))
    assert (last, finished["exit_code"]) == ("run_finished", 7)
    assert site.twogate("audit", "verify").returncode == 0


def test_blocks_are_listed_with_their_keys_and_stay_text(site):
    target = f"{site.out}/\x1b[31mred"
    done = run(site, f"cat $OUT/data.txt; touch '{target}' .mcp.json 2>/dev/null")
    assert done.returncode == 1
    assert f"reading {site.out}/data.txt (to allow it, add it to `read`)" in done.stderr
    assert f"writing {site.out}/\\x1b[31mred (to allow it, add its folder, or" in done.stderr
    assert f"writing {site.ws}/.mcp.json (protected" in done.stderr
    assert "\x1b" not in done.stderr
    assert not os.path.exists(target)
    assert target in [block["target"] for block in events(site)[1][1]["isolation"]["blocked"]]


def test_limits_and_ended_processes_are_reported(site):
    done = run(site, "sleep 31337.5 & sleep 0.2")
    assert (done.returncode, running("31337.5")) == (0, [])
    assert "ended: sleep 31337.5" in done.stderr
    site.configure({"limits": {"time": "1s"}})
    done = run(site, "sleep 60")
    assert done.returncode == 137
    assert "raise `limits.time`" in done.stderr


def test_no_policy_is_asked_and_weaker_isolation_is_named(site):
    site.policy("not a policy")
    done = run(site, "cat $OUT/data.txt", "--profile", "none")
    assert done.stdout == "outside\n"
    assert done.stderr == "twogate: profile 'none': this ran with no isolation\n"
    site.configure({"observe": False})
    done = run(site, "cat $OUT/data.txt")
    assert (done.returncode, done.stdout) == (1, "")
    assert "not observed" in done.stderr


def test_it_runs_in_the_current_folder_if_that_is_shown(site):
    assert site.outside(f"mkdir sub; cd sub; {RUN} pwd -P") == f"{site.ws}/sub\n"
    site.configure(workspace=".")
    said = site.outside(f"cd $OUT; {RUN} touch $WS/ran 2>&1 || echo $?")
    assert f"does not show the current folder, {site.out}" in said
    assert said.endswith("\n2\n")
    assert not (site.ws / "ran").exists()


def test_bad_usage(site):
    done = run(site, "true", "--profile", "tset")
    assert done.returncode == 2
    assert "no profile 'tset'" in done.stderr
    assert site.twogate("run").returncode == site.twogate("run", "--", "").returncode == 2
    assert site.twogate("run", "--", "no-such-program").returncode == 127


def test_arguments_arrive_as_they_are(site):
    said = site.outside(f"{RUN} -- printf '%s|' --help -- '' '*' $'\\xff' | od -An -c | tr -d ' '")
    assert said.replace("\n", "") == "--help|--||*|377|"


def test_nothing_runs_unless_its_start_is_recorded(site):
    assert run(site, "true").returncode == 0
    with contextlib.closing(sqlite3.connect(site.state / "log.sqlite")) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(ABORT, 'full'); END"
        )
    done = run(site, "touch ran")
    assert done.returncode == 2
    assert "nothing was run" in done.stderr
    assert not (site.ws / "ran").exists()


def test_large_binary_streams_stay_whole_and_apart(site):
    data = random.Random(1).randbytes(8 << 20)
    argv = [*TWOGATE, "run", "--", "tee", "/dev/stderr"]
    done = subprocess.run(argv, cwd=site.ws, env=site.env, input=data, capture_output=True)
    assert done.stdout == data
    assert done.stderr == data + b"twogate: profile 'test' blocked nothing\n"


def test_joined_streams_keep_their_order(site):
    script = "for n in $(seq 300); do echo $n; echo $n >&2; done"
    said = site.outside(f"{RUN} sh -c '{script}' 2>&1").splitlines()
    assert said[:-1] == [str(n // 2) for n in range(2, 602)]


def test_closed_and_full_streams(site):
    assert site.outside(f"{RUN} yes 2>&1 | head -1; echo ${{PIPESTATUS[0]}}") == "y\n141\n"
    assert site.outside(f"{RUN} sh -c 'cat; echo; exit 5' <&- >&- 2>&- || echo $?") == "5\n"
    assert site.outside(f"yes | {RUN} head -1") == "y\n"
    said = site.outside(f"{RUN} echo lost 2>&1 >/dev/full || echo $?")
    assert said.endswith("standard output failed: No space left on device\n1\n")


def test_a_file_is_left_where_the_command_stopped_reading(site):
    site.write("list", "".join(f"{n}\n" for n in range(50_000)))
    assert site.outside(f"{{ {RUN} sh -c 'read a; read b'; head -1; }} < list") == "2\n"


def test_a_pipe_is_left_where_the_command_stopped_reading(site):
    loop = f"while read n; do echo $n; {RUN} sh -c 'read a; echo in $a'; done"
    assert site.outside(f"seq 4 | {loop}") == "1\nin 2\n3\nin 4\n"
    site.write("enlarge.py", "import fcntl\nfcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 65536)\n")
    split = f"{{ {RUN} sh -c 'python enlarge.py; head -c 100000 > part'; cat part -; }}"
    assert site.outside(f"seq 50000 | {split}") == site.outside("seq 50000")


def test_a_redirected_file_cannot_be_opened_again(site):
    (site.out / "log").write_text("earlier\n")
    script = "echo changed > /proc/self/fd/0; echo later > /proc/self/fd/1"
    site.outside(f"{RUN} sh -c '{script}' < $OUT/data.txt >> $OUT/log")
    assert (site.out / "data.txt").read_text() == "outside\n"
    assert (site.out / "log").read_text() == "earlier\nlater\n"


@pytest.mark.parametrize("profile", ["test", "none"])
@pytest.mark.parametrize("name", ["TERM", "HUP", "INT"])
def test_signals_are_forwarded(site, profile, name):
    number = signal.Signals[f"SIG{name}"]
    for trap, status in ((f"trap 'exit 9' {name}", 9), (":", 128 + number)):
        script = f"{trap}; echo ready; while :; do sleep 0.1; done"
        reset = ("env", "--default-signal")
        process = site.start("run", "--profile", profile, "sh", "-c", script, wrapper=reset)
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert process.wait(30) == status
    assert [data["exit_code"] for _, data in events(site)[1::2]] == [9, 128 + number]


def test_a_stalled_reader_does_not_hold_up_a_signal(site):
    process = site.start("run", "yes")
    process.stdout.read(1)
    eventually(lambda: process.terminate() or process.poll() is not None)
    assert events(site)[1][1]["exit_code"] == 143


def test_the_users_terminal_stays_outside(site, screen):
    script = "import os; print(*{os.fstat(n).st_dev for n in (0, 1, 2)}, os.isatty(0), 'end')"
    terminal = screen(*TWOGATE, "run", "python", "-c", script)
    device, is_terminal = terminal.expect("end\r\n").split()
    assert is_terminal == "True"
    assert int(device) != os.fstat(terminal.slave).st_dev
    terminal.expect("blocked nothing\r\n")
    assert terminal.end() == 0


def test_keys_and_window_size(on_screen):
    script = "stty size; cat; trap 'stty size' WINCH; echo waiting; while :; do sleep 0.1; done"
    terminal = on_screen("sh", "-c", script)
    terminal.expect("30 100\r\n")
    terminal.type("hello\r\x04")
    assert terminal.expect("waiting") == "hello\r\nhello\r\n"
    terminal.resize(41, 123)
    terminal.expect("41 123")
    terminal.type("\x03")
    assert terminal.end() == 130


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_the_terminal_is_restored_after_a_signal(on_screen, number):
    terminal = on_screen("sh", "-c", "stty raw -echo; echo ready; exec sleep 60")
    terminal.expect("ready")
    assert not terminal.as_found
    terminal.process.send_signal(number)
    assert terminal.end() == 128 + number


def test_closing_the_terminal_ends_the_command_and_is_recorded(site, screen):
    terminal = screen(*TWOGATE, "run", "sh", "-c", "echo ready; exec sleep 60")
    terminal.expect("ready")
    os.close(terminal.master)
    terminal.master = -1
    assert terminal.process.wait(30) == 129
    assert events(site)[1][1]["exit_code"] == 129


def test_job_control_in_a_shell(on_screen):
    terminal = on_screen("env", "PS1=inner> ", "bash", "--norc")
    assert "job control" not in terminal.expect("inner> ")
    terminal.type("sh -c 'echo st$0; read line; echo got-$line; exec sleep 60' arted\r")
    terminal.expect("started")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("fg\r")
    terminal.expect("fg\r\n")
    terminal.expect("arted\r\n")
    terminal.type("it\r")
    terminal.expect("got-it")
    terminal.type("\x03")
    terminal.expect("inner> ")
    terminal.type("exit 4\r")
    assert terminal.end() == 4


def test_all_output_reaches_the_terminal(on_screen):
    terminal = on_screen("seq", "50000")
    assert terminal.expect("twogate:") == "".join(f"{n}\r\n" for n in range(1, 50001))


def test_in_a_pipeline_lines_pass_once_and_a_password_does_not_show(site, screen):
    site.write("ask.py", "import getpass\nprint(input(), getpass.getpass('secret? '))\n")
    script = "echo ready >&2; python ask.py; echo again >&2; cat"
    terminal = screen("sh", "-c", f"{RUN} sh -c '{script}' | cat > said")
    assert terminal.expect("ready\r\n") == ""
    assert terminal.as_found
    terminal.type("name\r")
    assert terminal.expect("secret? ") == "name\r\n"
    terminal.type("hunter2\r")
    assert terminal.expect("again\r\n") == "\r\n"
    assert terminal.as_found
    terminal.type("more\r\x04")
    assert terminal.expect("twogate:") == "more\r\n"
    assert terminal.end() == 0
    assert (site.ws / "said").read_bytes() == b"name hunter2\nmore\n"


def test_suspending_twogate_suspends_the_command(site, screen):
    def states():
        pids = running("sleep\x0031339")
        return {
            Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0].upper() for pid in pids
        }

    terminal = screen("bash", "--norc")
    terminal.type(f"{RUN} sh -c 'echo st$0 >&2; n=3133; exec sleep ${{n}}9' arted > out\r")
    terminal.expect("started")
    eventually(states)
    terminal.type("\x1a")
    terminal.expect("Stopped")
    eventually(lambda: states() == {"T"})
    terminal.type("fg\r")
    eventually(lambda: states() == {"S"})
    terminal.type("\x03")
    terminal.expect("blocked nothing")


def test_in_the_background_it_leaves_the_keys_alone(screen):
    terminal = screen("bash", "--norc")
    terminal.type(f"{RUN} sh -c 'echo st$0; read line; echo got-$line' arted &\r")
    terminal.expect("started")
    terminal.type("echo $((6 * 7))\r")
    terminal.expect("42\r\n")
    terminal.type("fg\r")
    terminal.expect("fg\r\n")
    terminal.expect("arted\r\n")
    terminal.type("it\r")
    terminal.expect("got-it")
