"""The agent's own command line, whose flags can add to its settings. It needs /proc."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

_MOST_ANCESTORS = 8


def agent_argv(agent: str, env: Mapping[str, str], hook_pid: int) -> list[str]:
    """Empty if it cannot be found. Codex's and Cursor's have no flag that matters here."""
    with contextlib.suppress(OSError, ValueError):
        if agent == "claude":
            return _argv(int(env.get("CLAUDE_PID", "")))
        pid = hook_pid
        for _ in range(_MOST_ANCESTORS if agent == "gemini" and pid else 0):
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            argv = _argv(pid)
            script = next((word for word in argv[1:] if not word.startswith("-")), "")
            if any(Path(word).stem == "gemini" for word in (argv[0], script)):
                return argv
    return []


def _argv(pid: int) -> list[str]:
    return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).removesuffix("\0").split("\0")


def flag_values(argv: Sequence[str], *names: str, many: bool = False) -> Iterator[str]:
    """A flag that takes `many` values takes all words up to the next flag."""
    for at, word in enumerate(takewhile(lambda word: word != "--", argv)):
        name, equals, value = word.partition("=")
        if name in names and equals:
            yield value
        elif name in names:
            values = argv[at + 1 :] if many else argv[at + 1 : at + 2]
            yield from takewhile(lambda word: not word.startswith("-"), values)
