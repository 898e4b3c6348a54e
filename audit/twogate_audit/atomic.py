"""Replaces a file so that a reader sees all of the old content or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(
    path: Path, *, mode: int = 0o600, sync: bool = True, draft_name: str | None = None
) -> Iterator[BinaryIO]:
    """Yield a draft beside `path`, which takes its place if the block ends without an error.

    `sync` puts the content on disk first. A writer that holds a lock can give a fixed
    `draft_name`, so that its next write removes what a crash left behind.
    """
    draft = path.with_name(draft_name or f".twogate-{os.urandom(8).hex()}.partial")
    try:
        with open(draft, "wb" if draft_name else "xb", opener=partial(os.open, mode=mode)) as file:
            yield file
            file.flush()
            if sync:
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise
