"""Lists the host's Unix sockets."""

import os
import re
from pathlib import Path

_PATH = re.compile(rb"^\w+:(?: +\w+){6} (/.*)$", re.M)


def unix_paths() -> set[str]:
    try:
        return set(map(os.fsdecode, set(_PATH.findall(Path("/proc/self/net/unix").read_bytes()))))
    except OSError:
        return set()
