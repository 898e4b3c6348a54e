"""Finds out whether a push keeps all that a ref holds.

The agent can store any content under any object's name, and graft or replace commits. So git only
suggests the commits between two. Each counts under the name that its content hashes to.
"""

import contextlib
import hashlib
import io
import re
import subprocess
import threading
from collections.abc import Iterable, Iterator

from twogate.isolation.exemptions.commits import without_config

_TIME_LIMIT, _MOST_BYTES = 30, 128 << 20
_PARENTS = re.compile(rb"tree [0-9a-f]+\n((?:parent [0-9a-f]+\n)*)")


def is_fast_forward(
    program: str, directories: Iterable[str], state: str, old: str, new: str
) -> bool:
    """Return whether the commits in one of these git directories lead from `new` to `old`."""
    for directory in directories:
        with contextlib.suppress(OSError, ValueError), without_config(directory, state) as bare:
            names = _ask(program, bare, "rev-list", "--ancestry-path", f"{old}..{new}", "--")
            listed = _ask(program, bare, "cat-file", "--batch", stdin=names)
            if _leads_to(old, new, dict(_commits(listed, "sha1" if len(new) == 40 else "sha256"))):
                return True
    return False


def _ask(program: str, bare: str, *words: str, stdin: bytes = b"") -> bytes:
    with open(f"{bare}/input", "w+b") as source:
        source.write(stdin)
        source.seek(0)
        with subprocess.Popen(
            (program, f"--git-dir={bare}", "--no-replace-objects", *words),
            stdin=source,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=bare,
            env={"GIT_CONFIG_NOSYSTEM": "1"},
        ) as process:
            assert process.stdout is not None
            timer = threading.Timer(_TIME_LIMIT, process.kill)
            timer.start()
            try:
                return process.stdout.read(_MOST_BYTES)
            finally:
                timer.cancel()
                process.kill()


def _commits(listed: bytes, algorithm: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the true name and the parents of each commit that `git cat-file --batch` printed."""
    objects = io.BytesIO(listed)
    while header := objects.readline().split():
        content = objects.read(int(header[2]) + 1)[:-1] if len(header) == 3 else b""
        if found := _PARENTS.match(content):
            name = hashlib.new(algorithm, b"commit %d\0%b" % (len(content), content)).hexdigest()
            yield name, found[1].decode().split()[1::2]


def _leads_to(old: str, new: str, parents: dict[str, list[str]]) -> bool:
    waiting = [new]
    while waiting:
        if (name := waiting.pop()) == old:
            return True
        waiting += parents.pop(name, ())
    return False
