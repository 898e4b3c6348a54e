"""Decides what a program gets when it opens a hidden file.

The mount in its place is a regular file with one empty line. A program that took that for the real
one would run on with other values, so it is refused. Only those that go through a whole tree are
let past it.
"""

import os

CONTENT = b"\n"
"""Not empty, since some programs skip an empty file without trying to open it."""
MASK = "/dev/.twogate/mask"
"""Where the sandbox has it. Each hidden file is a mount of this one."""

_SEARCHERS = ("grep", "egrep", "fgrep", "rgrep", "rg", "ag", "ack", "ugrep", "ug")
_TARS = ("tar", "gtar", "bsdtar")


def _program(argv: list[str]) -> str:
    return os.path.basename(argv[0]) if argv else ""


def is_searching(argv: list[str], cwd: str, path: str) -> bool:
    """Return whether a search came upon this real path, and was not asked for it by name."""
    if _program(argv) not in _SEARCHERS and not (_program(argv) == "git" and "grep" in argv[1:4]):
        return False
    return all(os.path.realpath(os.path.join(cwd, word)) != path for word in argv[1:])


def is_packing(argv: list[str]) -> bool:
    """Return whether this is tar. Its archive gets the mask, and the result says so."""
    return _program(argv) in _TARS or argv[1:3] == ["-m", "tarfile"]
