"""The process that Regorus runs in, because it has no timeout, holds the GIL and can crash.

A request is one line: a verb, a space and JSON. So is its reply, whose verb is `ok` or `error`.
"""

import json
import os
import signal
import sys
from functools import partial
from typing import Any

from twogate.launch import limit_worker
from twogate.permission.engines.regorus import extensions, numbers, values

_UNLIMITED = 1 << 30


def _new_engine() -> Any:
    import regorus

    engine = regorus.Engine()
    engine.set_policy_length_config(
        max_col=_UNLIMITED, max_file_bytes=_UNLIMITED, max_lines=_UNLIMITED
    )
    return engine


class _Worker:
    """Has a method for each verb."""

    _engine: Any = None

    def parse(self, request: str) -> str:
        engine = _new_engine()
        for name, text in json.loads(request).items():
            engine.add_policy(name, text)
        return "".join(map(str.lstrip, engine.get_ast_as_json().split("\n")))

    def load(self, request: str) -> str:
        modules, data = json.loads(request)
        self._engine, engine = None, _new_engine()
        extensions.install(engine)
        for name, text in modules.items():
            if name.partition("/")[0] == "support":
                engine.add_policy(name, text)
        engine.add_extension("twogate_succeeds", 2, partial(_succeeds, engine.clone()))
        engine.add_data_json(data)
        for name, text in modules.items():
            if name.partition("/")[0] != "support":
                engine.add_policy(name, text)
        engine.eval_query_as_json("true")  # the first query compiles the modules
        self._engine = engine
        return "null"

    def evaluate(self, request: str) -> str:
        query, _, document = request.partition("\t")
        # If this fails, Regorus keeps the previous input: nothing may be evaluated after it.
        self._engine.set_input_json(document)
        numbers.stands_for.clear()
        answer: str = self._engine.eval_query_as_json(query)
        return answer.replace("\n", "")

    def trace(self, query: str) -> str:
        engine, value, error = self._engine, None, None
        engine.set_enable_coverage(True)
        engine.set_gather_prints(True)
        engine.clear_coverage_data()
        numbers.stands_for.clear()
        try:
            value = json.loads(engine.eval_query_as_json(query))["result"][0]["expressions"][0]
        except RuntimeError as fault:
            error = str(fault)
        files = json.loads(engine.get_coverage_report_as_json())["files"]
        answer = {
            "value": value and value["value"],
            "error": error,
            "printed": engine.take_prints(),
            "reached": {file["path"]: file["covered"] for file in files},
        }
        return json.dumps(answer)


def _succeeds(spare: Any, function: str, shown: list[str]) -> bool:
    """Try a call in a spare engine, since Regorus cannot go on after an error."""
    arguments = values.as_rego(values.read(shown), for_regorus=True)[1:-1]
    try:
        spare.set_input_json("null")
        spare.eval_query_as_json(f"{function}({arguments})")
    except RuntimeError:
        return False
    return True


def _end_with_parent(lifeline: int) -> None:
    """End with the parent even in mid-evaluation, when no Python can run."""
    if sys.platform == "linux":
        import fcntl

        # When the parent's end of the pipe closes, the kernel sends SIGIO, which is fatal.
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _set_alarm(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds)


def main() -> None:
    lifeline, longest = int(sys.argv[1]), float(sys.argv[2])
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _end_with_parent(lifeline)
    limit_worker()
    worker = _Worker()
    for line in sys.stdin.buffer:
        verb, _, request = line.decode().partition(" ")
        _set_alarm(longest)  # where there is no lifeline, this is what ends an orphan
        try:
            reply = f"ok {getattr(worker, verb)(request)}\n"
        except (RuntimeError, ImportError) as error:
            reply = f"error {json.dumps(str(error))}\n"
        _set_alarm(0)
        replies.write(reply.encode())
        replies.flush()
