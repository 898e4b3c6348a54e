"""Where an export goes: standard output, or a private file that is complete or absent."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from twogate.errors import GatewayError, UsageError
from twogate_audit.atomic import atomic_write
from twogate_audit.log.place import Place

_EXISTS = "{} exists already; give --force to replace it"


def write_stdout(chunks: Iterable[bytes]) -> None:
    """Write to stdout. If the reader leaves early, as `head` does, exit as SIGPIPE would."""
    try:
        # A buffer of our own, since Python may have been told to do without.
        with open(sys.stdout.fileno(), "wb", 1 << 16, closefd=False) as stream:
            stream.writelines(chunks)
    except BrokenPipeError:
        sys.exit(141)
    except OSError as error:
        raise GatewayError(f"the output cannot be written: {error.strerror}") from error


def refuse_private_folders(place: Place, path: Path) -> None:
    for name, folder in (("state", place.folder), ("keys", place.keys)):
        if folder and Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise UsageError(f"{path} is in the {name} folder; name a place elsewhere")


def write_file(place: Place, path: Path, chunks: Iterable[bytes], *, force: bool = False) -> None:
    """Write a file atomically, with mode 0600. An existing one is replaced only with `force`."""
    real = Path(os.path.realpath(path))
    refuse_private_folders(place, path)
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"{path} is not a regular file")
    if os.path.lexists(path) and not force:
        raise UsageError(_EXISTS.format(path))
    try:
        with atomic_write(real) as draft:
            draft.writelines(chunks)
            # Hard links would close the gap after this check, but a USB stick has none.
            if os.path.lexists(path) and not force:
                raise UsageError(_EXISTS.format(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error
