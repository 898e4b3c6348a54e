"""Parses text into a tree with shfmt, with guards for where it and bash read text differently."""

import contextlib
import functools
import os
import re
import subprocess
import sysconfig
import threading
from collections.abc import Iterator
from typing import Any

from twogate.actions.shell.syntax.grammar import CARRIAGE_RETURN, Grammar
from twogate.actions.shell.syntax.plain import parse_plain
from twogate.actions.shell.syntax.tree import NOTHING, Node, Unreadable, sequence
from twogate.errors import GatewayError
from twogate.model import JsonObject
from twogate_audit import large_json
from twogate_audit.event_loop import before_slow_step

_CONTROL = re.compile(r"[\x01-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_SPLIT_OPERATOR = re.compile(r"\$\\\n|[<>(]\\\n[(<]")
# A quote that opens on the first line, after nothing but plain words, and never closes.
_OPEN_QUOTE = re.compile(
    r"""(?>(?:[^'"\\$`#\n]|'[^']*'|"[^"\\$`]*")*)(?:'[^']*|"[^"]*)""",
)
_MOST_RUNS = 300
_MOST_LONG_RUNS = 24
_LONG = 4096
_SECONDS = 5
_MOST_OUTPUT = 64 << 20


class Parser:
    """Parses one command and the scripts within it, which share a limit on runs of shfmt."""

    def __init__(self) -> None:
        self._runs = self._long_runs = 0
        self._parsed: dict[tuple[str, bool], Node] = {}

    def parse(self, text: str, *, known: bool = True) -> Node:
        """Return the tree. What cannot be parsed is an `Unreadable` node, not an error."""
        if (text, known) not in self._parsed:
            self._parsed[text, known] = self._guarded(text, known)
        return self._parsed[text, known]

    def _guarded(self, text: str, known: bool) -> Node:
        if "\\\n" in text and _SPLIT_OPERATOR.search(text) and not self._splits_only_data(text):
            why = "the command continues a line in the middle of an operator"
            return sequence(Unreadable(why), self.parse_fully(text.replace("\\\n", "")))
        if _CONTROL.search(text):
            why = "the command holds control characters"
            return sequence(Unreadable(why, may_hide=False), self.parse_fully(text))
        return parse_plain(text) or self.parse_fully(text, known=known)

    def _splits_only_data(self, text: str) -> bool:
        """Whether each split operator is in a quoted here-document, where no lines are joined."""
        if "\r" in text or self._long_runs >= _MOST_LONG_RUNS:
            return False
        before_slow_step()
        self._long_runs += 1
        grammar = Grammar(source := text.encode(errors="replace"))
        try:
            grammar.statements(_run_shfmt(source).get("Stmts"))
        except (_ParseError, KeyError, RecursionError):
            return False
        spans = sorted(grammar.verbatim.items())
        ends, starts = [0, *(end for _, end in spans)], [*(at for at, _ in spans), len(source)]
        rest = b"".join(source[end:start] for end, start in zip(ends, starts, strict=True))
        # A comment that ends in a backslash may have misled shfmt about where a document is.
        continues_comment = re.search(rb"(?m)^[^#\n]*#.*\\$", rest)
        return not _SPLIT_OPERATOR.search(rest.decode()) and not continues_comment

    def parse_fully(self, text: str, *, known: bool = True) -> Node:
        """Parse with shfmt, never with the shortcut for plain commands."""
        try:
            return self._with_shfmt(text.replace("\r", CARRIAGE_RETURN).encode(errors="replace"))
        except _ParseError as error:
            # Bash runs the lines before the one that it cannot parse.
            lines = text.rstrip("\n").split("\n")
            before = lines[: min(max(error.line - 1, 0), len(lines) - 1)]
            # It may well run the rest too, unless that is sure to be an error for bash as well.
            is_typo = _OPEN_QUOTE.fullmatch("\n".join(lines[len(before) :]))
            # Code that is not known is not the text that bash will get, so it may be invalid.
            may_hide = error.line == 0 or (known and not is_typo)
            unreadable = Unreadable(f"the command cannot be parsed ({error})", may_hide)
            return sequence(self.parse("\n".join(before)) if before else NOTHING, unreadable)

    def _with_shfmt(self, source: bytes) -> Node:
        if self._runs >= _MOST_RUNS or self._long_runs >= _MOST_LONG_RUNS:
            raise _ParseError(
                f"it holds more than {_MOST_RUNS} scripts, or {_MOST_LONG_RUNS} long ones"
            )
        before_slow_step()
        self._runs += 1
        self._long_runs += len(source) > _LONG
        found = _run_shfmt(source)
        # A backslash does not continue a comment, though shfmt may think so.
        ends = _continued_comments(found, source) if b"\\\n" in source else ()
        if (end := min(ends, default=None)) is not None:
            return self._with_shfmt(source[:end] + b" " + source[end:])
        try:
            return Grammar(source).statements(found.get("Stmts"))
        except (KeyError, RecursionError):
            raise _ParseError("it is too deeply nested, or of an unknown form") from None


def _continued_comments(tree: Any, source: bytes) -> Iterator[int]:
    waiting = [tree]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            waiting += value.values()
            if "Hash" in value:
                end = source.find(b"\n", value["Hash"]["Offset"])
                if end > 0 and source[end - 1 : end] == b"\\":
                    yield end


class _ParseError(Exception):
    def __init__(self, cause: str, line: int = 0) -> None:
        super().__init__(cause)
        self.line = line


@functools.cache
def _shfmt_path() -> str:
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


def _run_shfmt(source: bytes) -> JsonObject:
    """Return its tree. Raises _ParseError for bad syntax, GatewayError if it cannot run."""
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            [_shfmt_path(), "--language-dialect=bash", "--to-json"],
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
        raise _ParseError(f"line {int(found[1])}: {cause}", int(found[1]))
    try:
        tree: JsonObject = large_json.loads(output)
    except (ValueError, RecursionError):
        raise _ParseError(
            f"it is nested too deeply, or its syntax tree takes more than {_MOST_OUTPUT >> 20} MiB "
            f"or {_SECONDS} s"
        ) from None
    return tree
