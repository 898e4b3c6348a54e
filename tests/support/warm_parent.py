"""A program that imports Twogate once, then forks a command for each request. See warm.py."""

import atexit
import gc
import importlib
import json
import os
import runpy
import socket
import sys
from contextlib import suppress
from pathlib import Path

import twogate
import twogate_audit

# These are programs of their own, need an extra, or would change what a command does.
LEFT_OUT = {"__main__", "inside", "frameworks", "telemetry"}


def import_everything():
    for package in (twogate, twogate_audit):
        folder = Path(package.__file__).parent
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder.parent).with_suffix("").parts
            if LEFT_OUT.isdisjoint(parts):
                importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # Otherwise each child's collector would visit, and so copy, all of the parent's memory.
    gc.freeze()


def serve(channel):
    """Returns only in a child, with its request and its three standard streams."""
    while True:
        message, streams, _, _ = socket.recv_fds(channel, 1 << 20, 3)
        if not message:
            os._exit(0)
        # The process in the middle ends at once, which leaves the child to the test's process.
        if (middle := os.fork()) == 0:
            if (child := os.fork()) == 0:
                return json.loads(message), streams
            channel.send(str(child).encode())
            os._exit(0)
        os.waitpid(middle, 0)
        channel.send(b"adopted")
        for stream in streams:
            os.close(stream)


def become(request, streams):
    """Do what `python -m twogate ARGS` or `python -c CODE ARGS` would."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    option, target, *arguments = request["args"]
    sys.argv[:] = [option, *arguments]
    if option == "-m":
        sys.path.insert(0, os.getcwd())
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, "")
        exec(target, {"__name__": "__main__"})


def exit_quickly(statuses):
    """Skip Python's last step, which frees every module and takes as long as a short command."""
    if statuses and isinstance(statuses[0], int):
        gc.collect()
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])


if __name__ == "__main__":
    # Registered first, so it runs last: after threads have ended, and after all other handlers.
    statuses = []
    atexit.register(exit_quickly, statuses)
    import_everything()
    with socket.socket(fileno=int(sys.argv[1])) as channel:
        channel.send(b"ready")
        job = serve(channel)
    try:
        become(*job)
    except SystemExit as end:
        statuses.append(end.code or 0)
        raise
