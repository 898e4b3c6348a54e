"""Reads an agent's own command line, whose flags can add to its settings. It needs /proc."""

import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path


def process_argv(pid: int) -> list[str]:
    """Return a process's command line. May raise OSError."""
    return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).removesuffix("\0").split("\0")


def parent_pid(pid: int) -> int:
    """Return the id of a process's parent. May raise OSError."""
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def flag_values(argv: Sequence[str], *names: str, many: bool = False) -> Iterator[str]:
    """Yield the values of these flags. With `many`, those are all words up to the next flag."""
    for at, word in enumerate(takewhile(lambda word: word != "--", argv)):
        name, equals, value = word.partition("=")
        if name in names and equals:
            yield value
        elif name in names:
            values = argv[at + 1 :] if many else argv[at + 1 : at + 2]
            yield from takewhile(lambda word: not word.startswith("-"), values)
