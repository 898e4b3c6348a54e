"""Writes the scripts by which git in a sandbox reaches the gateway."""

import functools
import os
import shlex
import sys

from twogate.isolation.plan.layout import OWN_FILES


@functools.lru_cache(maxsize=64)
def launcher(*arguments: str, module: str = "request") -> str:
    """Return a script that runs a module of `inside`, with these arguments before its own.

    For `request`, the first is the name of a service.
    """
    code = f"import sys; sys.path.append({OWN_FILES!r}); from inside.{module} import main; main()"
    argv = (os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", "-c", code, *arguments)
    return f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'
