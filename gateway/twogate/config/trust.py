"""Which configs the user has trusted. Each has its own marker file, so no lock is needed."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from twogate.config.accepted import in_force
from twogate.config.files import CONFIG_NAMES
from twogate.config.folders import state_dir
from twogate.errors import UsageError
from twogate_audit.atomic import atomic_write

_VERSION = b"twogate trust v1\n"
"""Begins each marker. One of another version gives no trust."""


def is_trusted(file: Path) -> bool:
    """Whether the user has trusted the config at this path, whatever it now holds."""
    try:
        return _marker(file).read_bytes() == _identity(file)
    except OSError:
        return False


def is_vetted(file: Path) -> bool:
    """Whether the user has trusted this file with the very content that it has now."""
    try:
        return _marker(file).read_bytes() == _content(file)
    except OSError:
        return False


def grant(file: Path, *, as_it_is: bool = False) -> None:
    """Trust a file with any later edits, or with `as_it_is` only until it changes."""
    marker = _marker(file)
    try:
        state_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
        marker.parent.mkdir(mode=0o700, exist_ok=True)
        with atomic_write(marker) as draft:
            draft.write(_content(file) if as_it_is else _identity(file))
    except OSError as error:
        raise UsageError(f"cannot record trust in {marker.parent}: {error.strerror}") from error


def revoke(file: Path) -> bool:
    """Withdraw trust. Returns whether there was any."""
    marker = _marker(file)
    try:
        marker.unlink()
    except FileNotFoundError:
        return False
    except OSError as error:
        raise UsageError(f"cannot remove {marker}: {error.strerror}") from error
    return True


def trusted_configs() -> Iterator[Path]:
    """Yield each path that is trusted whatever it holds."""
    for marker in (state_dir() / "trusted").glob("?" * 64):
        with contextlib.suppress(OSError):
            place = marker.read_bytes().removeprefix(_VERSION).partition(b"\0")[0]
            if hashlib.sha256(place).hexdigest() == marker.name:
                yield Path(os.fsdecode(place))


def _place(file: Path) -> bytes:
    # A link to a trusted file is not trusted: its relative paths would start in its own folder.
    return os.fsencode(os.path.join(os.path.realpath(file.parent), file.name))


def _identity(file: Path) -> bytes:
    """The file's path and its target, so that a link loses its trust if it is repointed."""
    return _VERSION + _place(file) + b"\0" + os.fsencode(in_force(file).real(file))


def _content(file: Path) -> bytes:
    data = in_force(file.with_name(CONFIG_NAMES[0])).data(file)
    return _VERSION + hashlib.sha256(file.read_bytes() if data is None else data).digest()


def _marker(file: Path) -> Path:
    return state_dir() / "trusted" / hashlib.sha256(_place(file)).hexdigest()
