"""Parts Twogate's own environment from uv's cache, and so from every workspace's `.venv`.

uv hard-links one cached file into each environment. A workspace's is parted before a command
starts, but one that the user makes while a command runs has only the observer, which can be raced.
"""

import contextlib
import os
import stat
from pathlib import Path

from twogate.isolation.inside.copy_up import replace_with_copy

_MARK = ".twogate-own-files"


def unlink_from_cache(environment: Path) -> None:
    """Give each file of an environment that uv made a copy of its own, once for each install."""
    with contextlib.suppress(OSError):
        if "\nuv = " not in (environment / "pyvenv.cfg").read_text():
            return
        mark, folders = environment / _MARK, list(environment.glob("lib/*/site-packages"))
        done = mark.stat().st_mtime_ns if mark.exists() else 0
        if all(folder.stat().st_mtime_ns <= done for folder in folders):
            return
        for parent, _, names in (level for folder in folders for level in os.walk(folder)):
            for path in (os.path.join(parent, name) for name in names):
                found = os.lstat(path)
                if stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
                    replace_with_copy(path)
        mark.touch()
