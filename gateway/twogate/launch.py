"""How to start this copy of Twogate, or a worker process that runs one of its functions."""

import os
import sys

_NEEDED_BY_PYTHON = ("SYSTEMROOT", "LD_LIBRARY_PATH")
_WORKER_MEMORY = 4 << 30


def twogate_argv() -> list[str]:
    """Return the words that start it.

    Python is told to import nothing from the current folder, PYTHONPATH or the like.
    """
    site = sys.modules.get("site")
    user_site = getattr(site, "USER_SITE", None)
    in_user_site = bool(user_site) and __file__.startswith(f"{user_site}{os.sep}")
    return [sys.executable, *(["-E", "-P"] if in_user_site else ["-I"]), "-m", "twogate"]


def worker_argv(module: str, function: str = "main") -> list[str]:
    """Return the words that call a function in a new Python. More words become its `argv[1:]`."""
    # `-I` also drops the user's site-packages, where Twogate itself may be installed.
    code = f"import sys; sys.path.append(sys.argv.pop(1)); import {module} as m; m.{function}()"
    return [sys.executable, "-I", "-c", code, os.path.dirname(os.path.dirname(__file__))]


def worker_environment() -> dict[str, str]:
    """Return only the variables that Python needs to start."""
    return {name: os.environ[name] for name in _NEEDED_BY_PYTHON if name in os.environ}


def limit_worker() -> None:
    """Limit this process's memory, and forbid a core dump, which would hold unmasked input."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] <= _WORKER_MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (_WORKER_MEMORY, _WORKER_MEMORY))
