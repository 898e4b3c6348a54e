"""Starts `twogate` by forking a parent that has imported it, which saves most of a second.

The result is a real child process, with its own streams, folder, environment, signals and exit
status. It differs from a fresh one in that its modules are already imported, and in that /proc
shows the parent's command line and environment. A test to which that matters takes the marker
`cold`. Setting TWOGATE_TEST_COLD starts every process afresh.
"""

import ctypes
import functools
import inspect
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

enabled = sys.platform == "linux" and not os.environ.get("TWOGATE_TEST_COLD")

_LOCALE = {"LANG": "C.UTF-8"}
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
_PR_SET_CHILD_SUBREAPER = 36
_OPTIONS_OF_A_FORK = {"cwd", "env", "stdin", "stdout", "stderr", "text", "bufsize"}
_one_at_a_time = threading.Lock()


def start(argv, **options):
    """`subprocess.Popen`, from the warm parent wherever that gives the same process."""
    kind = _Forked if enabled and _can_fork(argv, options) else subprocess.Popen
    return kind(argv, **options)


def run(argv, *, input=None, capture_output=False, timeout=None, check=False, **options):  # noqa: A002
    """`subprocess.run`, likewise."""
    if input is not None:
        options["stdin"] = subprocess.PIPE
    if capture_output:
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start(argv, **options) as process:
        try:
            printed = process.communicate(input, timeout)
        finally:
            process.kill()
    done = subprocess.CompletedProcess(argv, process.returncode, *printed)
    if check:
        done.check_returncode()
    return done


def _can_fork(argv, options):
    is_plain_python = argv[0] == sys.executable and argv[1] in ("-m", "-c")
    env = options.get("env") or os.environ
    streams = (options.get(name) for name in ("stdin", "stdout", "stderr"))
    return (
        is_plain_python
        and options.keys() <= _OPTIONS_OF_A_FORK
        and {name: env[name] for name in env if name.startswith(_READ_AT_START)} == _LOCALE
        and not any(isinstance(stream, int) and os.isatty(stream) for stream in streams)
        and not _shadows_a_module(Path(options.get("cwd") or "."))
    )


def _shadows_a_module(folder):
    """A test that plants a module in the current folder is about what a fresh process imports."""
    names = {file.stem for file in folder.glob("*.py")}
    names |= {file.parent.name for file in folder.glob("*/__init__.py")}
    return not names.isdisjoint(sys.modules)


class _Forked(subprocess.Popen):
    def _execute_child(self, *values):
        """Popen has no public way to replace just the fork and exec."""
        given = inspect.signature(super()._execute_child).bind(*values).arguments
        ends = ("p2cread", "p2cwrite", "c2pread", "c2pwrite", "errread", "errwrite")
        theirs = (given["p2cread"], given["c2pwrite"], given["errwrite"])
        streams = [own if stream == -1 else stream for own, stream in enumerate(theirs)]
        request = {
            "args": given["args"][1:],
            "cwd": os.path.abspath(given["cwd"] or "."),
            "env": dict(given["env"] or os.environ),
        }
        message = json.dumps(request, default=os.fsdecode).encode()
        with _one_at_a_time:
            channel = _parent()[1]
            with _adopting_orphans():
                socket.send_fds(channel, [message], streams)
                self.pid = int(channel.recv(32))
                assert channel.recv(32) == b"adopted"
        self._child_created = True
        self._close_pipe_fds(*(given[end] for end in ends))


@functools.cache
def _parent():
    """The parent's process and a channel to it. It ends when this process closes the channel."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    program = Path(__file__).with_name("warm_parent.py")
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", program, str(theirs.fileno())],
            env=_LOCALE,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
        )
    assert ours.recv(32) == b"ready", "Twogate could not be imported"
    return process, ours


@contextmanager
def _adopting_orphans():
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
    try:
        yield
    finally:
        prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))
