"""Runs shfmt, which knows bash's whole grammar, to parse a command."""

import contextlib
import functools
import os
import re
import subprocess
import sysconfig
import threading

from twogate.errors import GatewayError
from twogate.model import JsonObject
from twogate_audit import large_json

_SECONDS = 5
_MOST_OUTPUT = 64 << 20


class ParseError(Exception):
    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


@functools.cache
def _program() -> str:
    """Find the copy that was installed with Twogate. One on PATH could be the agent's."""
    name = "shfmt.exe" if os.name == "nt" else "shfmt"
    if os.path.isfile(beside := os.path.join(sysconfig.get_path("scripts"), name)):
        return beside
    from importlib import metadata

    with contextlib.suppress(metadata.PackageNotFoundError):
        for file in metadata.files("shfmt-py") or ():
            if file.name == name:
                return str(file.locate())
    raise GatewayError("shfmt, which parses commands, is missing; reinstall Twogate")


def syntax_tree(source: bytes) -> JsonObject:
    """Return shfmt's tree. Raises ParseError for bad syntax, GatewayError if it cannot run."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            [_program(), "--language-dialect=bash", "--to-json"],
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        raise GatewayError(f"shfmt, which parses commands, cannot start: {error}") from error
    timer = threading.Timer(_SECONDS, process.kill)
    timer.start()
    with process:
        assert process.stdin
        assert process.stdout
        try:
            # It reads all of its input before it writes anything.
            with contextlib.suppress(OSError), process.stdin:
                process.stdin.write(source)
            output = process.stdout.read(_MOST_OUTPUT)
        finally:
            timer.cancel()
            process.kill()
    if found := re.match(rb"(?:<standard input>:)?(\d+):\d+: (.{0,200})", output):
        cause = found[2].decode(errors="replace")
        raise ParseError(f"line {int(found[1])}: {cause}", int(found[1]))
    try:
        tree: JsonObject = large_json.loads(output)
    except (ValueError, RecursionError):
        raise ParseError(
            f"it is nested too deeply, or its syntax tree takes more than {_MOST_OUTPUT >> 20} MiB "
            f"or {_SECONDS} s"
        ) from None
    return tree
