"""The process that Regorus runs in, because it has no timeout, holds the GIL and can crash.

A request is one line: a verb, a space and JSON. So is its reply, whose verb is `ok` or `error`.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

_UNLIMITED = 1 << 30
_MEMORY = 4 << 30


def _new_engine() -> Any:
    import regorus

    engine = regorus.Engine()
    engine.set_policy_length_config(
        max_col=_UNLIMITED, max_file_bytes=_UNLIMITED, max_lines=_UNLIMITED
    )
    return engine


class _Worker:
    def __init__(self) -> None:
        self._engine: Any = None
        self._forget: Callable[[], None] = lambda: None

    def parse(self, request: str) -> str:
        engine = _new_engine()
        for name, text in json.loads(request).items():
            engine.add_policy(name, text)
        return json.dumps([module["ast"] for module in json.loads(engine.get_ast_as_json())])

    def load(self, request: str) -> str:
        from twogate.permission.engines.regorus import extensions, numbers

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
        self._engine, self._forget = engine, numbers.stands_for.clear
        return "null"

    def evaluate(self, request: str) -> str:
        query, _, document = request.partition("\t")
        # If this fails, Regorus keeps the previous input: nothing may be evaluated after it.
        self._engine.set_input_json(document)
        self._forget()
        answer: str = self._engine.eval_query_as_json(query)
        return answer.replace("\n", "")

    def trace(self, query: str) -> str:
        engine, value, error = self._engine, None, None
        engine.set_enable_coverage(True)
        engine.set_gather_prints(True)
        engine.clear_coverage_data()
        self._forget()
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
    from twogate.permission.engines.regorus import values

    arguments = values.as_rego(values.read(shown), for_regorus=True)[1:-1]
    try:
        spare.set_input_json("null")
        spare.eval_query_as_json(f"{function}({arguments})")
    except RuntimeError:
        return False
    return True


def _confine(lifeline: int) -> None:
    """Limit memory, and end with the parent even in mid-evaluation, when no Python can run."""
    if sys.platform == "linux":
        import fcntl
        import resource

        # When the parent's end of the pipe closes, the kernel sends SIGIO, which is fatal.
        signal.signal(signal.SIGIO, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold unmasked input
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] <= _MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))


def _set_alarm(seconds: float) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_REAL, seconds)


def main(lifeline: int, longest: float) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    _confine(lifeline)
    worker = _Worker()
    verbs = {name: getattr(worker, name) for name in ("parse", "load", "evaluate", "trace")}
    for line in sys.stdin.buffer:
        verb, _, request = line.decode().partition(" ")
        _set_alarm(longest)  # where there is no lifeline, this is what ends an orphan
        try:
            reply = f"ok {verbs[verb](request)}\n"
        except (RuntimeError, ImportError) as error:
            reply = f"error {json.dumps(str(error))}\n"
        _set_alarm(0)
        replies.write(reply.encode())
        replies.flush()
