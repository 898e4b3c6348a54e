"""Changing a file that a person keeps, so that only the change shows."""

import difflib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import webencodings

from twogate.errors import UsageError
from twogate_audit.atomic import atomic_write


def save_bytes(path: Path, data: bytes, *, private: bool = False) -> None:
    """Replace a file whole or not at all, keeping its links, and its mode unless it is private."""
    real = Path(os.path.realpath(path))
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        if not real.exists():
            opener = partial(os.open, mode=0o600 if private else 0o666)
            with open(real, "xb", opener=opener) as file:
                file.write(data)
            return
        with atomic_write(real) as draft:
            draft.write(data)
            if not private:
                shutil.copymode(real, draft.name)
            _copy_owner(real, draft.name)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error


def save_at(real: str, data: bytes | None, *, private: bool = False) -> None:
    """As `save_bytes`, but through no link, since an agent may be making one. None removes it."""
    try:
        with folder_of(real, make=data is not None) as (folder, name):
            if data is None:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
                return
            path = Path(f"/proc/self/fd/{folder}", name)
            with atomic_write(path, mode=0o600 if private else 0o666) as draft:
                with suppress(FileNotFoundError):
                    if stat.S_ISREG((old := path.lstat()).st_mode):
                        os.fchmod(draft.fileno(), 0o600 if private else old.st_mode & 0o777)
                        if os.geteuid() == 0:
                            os.fchown(draft.fileno(), old.st_uid, old.st_gid)
                draft.write(data)
    except OSError as error:
        raise UsageError(f"{real} cannot be written: {error.strerror}") from error


@contextmanager
def folder_of(real: str, *, make: bool = False) -> Iterator[tuple[int, str]]:
    """Open the folder of a real path through no link, on Linux. Yields it, and the last name."""
    *names, last = real.split("/")[1:]
    folder = os.open("/", os.O_PATH)
    try:
        for name in names:
            if make and not os.access(name, os.F_OK, dir_fd=folder):
                os.mkdir(name, dir_fd=folder)
            above = folder
            folder = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
            os.close(above)
        yield folder, last
    finally:
        os.close(folder)


def encoded_like(old: bytes, text: str) -> bytes:
    """Encode `text` with the encoding, byte-order mark and line ends that `old` has."""
    before, encoding = webencodings.decode(old, "utf-8")
    if "\r" in before:
        text = _with_line_ends(before, text)
    mark = "\ufeff".encode(encoding.name)
    return (mark if old.startswith(mark) else b"") + text.encode(encoding.name)


def _with_line_ends(before: str, text: str) -> str:
    """A line that stays keeps its own end, since a file may mix them."""
    old, new = (re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", each) for each in (before, text))
    lines = [line.replace("\n", "\r\n" if "\r\n" in before else "\r") for line in new]
    plain = [re.sub(r"\r\n?", "\n", line) for line in old]
    for was, now, count in difflib.SequenceMatcher(None, plain, new).get_matching_blocks():
        lines[now : now + count] = old[was : was + count]
    return "".join(lines)


def _copy_owner(source: Path, target: str) -> None:
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        owner = source.stat()
        os.chown(target, owner.st_uid, owner.st_gid)
