"""Schema checks that may take long, in processes that can be ended.

A backtracking match cannot be interrupted, and holds Python's lock until it is over. A request is
two lines of JSON, the schema's options and the arguments. Its reply is one.
"""

import atexit
import contextlib
import faulthandler
import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from twogate.errors import GatewayError
from twogate.launch import limit_worker, worker_argv, worker_environment
from twogate.model import JsonObject
from twogate_audit import large_json

_MOST_IDLE = 2
_idle: list["subprocess.Popen[bytes]"] = []


def faults_in_worker(schema: str, strict: bool, arguments: JsonObject, seconds: float) -> str:
    """Check arguments in a worker process, and block until it answers.

    Raises TimeoutError when the time is up, or GatewayError if the process fails.
    """
    lines = json.dumps([schema, strict, seconds]), large_json.dumps(arguments)
    worker, began, reply = _worker(), time.monotonic(), b""
    assert worker.stdin is not None
    assert worker.stdout is not None
    with contextlib.suppress(OSError):
        worker.stdin.writelines(f"{line}\n".encode() for line in lines)
        worker.stdin.flush()
        reply = worker.stdout.readline()
    # A worker that has held large arguments is not reused, since it would keep their memory.
    if reply and len(_idle) < _MOST_IDLE and len(lines[1]) < 8 * large_json.LARGE:
        _idle.append(worker)
    else:
        _end(worker)
    if reply:
        return str(json.loads(reply))
    if time.monotonic() - began >= seconds:
        raise TimeoutError
    raise GatewayError(f"the schema's check crashed (exit status {worker.returncode})")


def answer_requests(faults: Callable[[str, bool, JsonObject], str]) -> None:
    """Run the worker's loop. It exits if a check runs out of time or the parent has gone."""
    limit_worker()
    while options := sys.stdin.buffer.readline():
        schema, strict, seconds = json.loads(options)
        arguments = json.loads(sys.stdin.buffer.readline())
        faulthandler.dump_traceback_later(seconds, exit=True)  # this works without the GIL
        found = faults(schema, strict, arguments)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(found), flush=True)


def _worker() -> "subprocess.Popen[bytes]":
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _end(worker)
        return worker
    try:
        return subprocess.Popen(
            worker_argv("twogate.tools.schema.gate", "serve"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=Path(__file__).anchor,
            env=worker_environment(),
            start_new_session=True,
        )
    except OSError as error:
        raise GatewayError(f"the schema's check did not start: {error}") from error


def _end(worker: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError), worker:
        worker.kill()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())
