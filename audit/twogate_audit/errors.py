"""What can go wrong with a log. Each message is fit to show as it is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


class AuditError(Exception):
    """The log could not be used."""


class StorageError(AuditError):
    """The disk or the database failed. The same request may work later."""


class IntegrityError(AuditError):
    """The log, a key or a checkpoint is not what it should be."""


class UnreachableError(StorageError):
    """The database server is away. A commit that was under way may or may not have been made."""


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turn an `OSError` into a `StorageError` that names this path."""
    try:
        yield
    except OSError as error:
        raise file_error(path, error) from error


def file_error(path: Path | str, error: OSError) -> StorageError:
    return StorageError(f"{path}: {error.strerror}")


@contextmanager
def on_failure(undo: Callable[[], None]) -> Iterator[None]:
    """Call `undo` if the block raises anything, so that what is half opened gets closed."""
    try:
        yield
    except BaseException:
        undo()
        raise
