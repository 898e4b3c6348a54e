"""How to start this copy of Twogate, or a worker process that runs one of its functions."""

import os
import sys

HOOK_SCRIPT = os.path.join(os.path.dirname(__file__), "start_hook.py")
_NEEDED_BY_PYTHON = ("SYSTEMROOT", "LD_LIBRARY_PATH")
_WORKER_MEMORY = 4 << 30


def _python_argv() -> list[str]:
    """Python is told to import nothing from the current folder, PYTHONPATH or the like."""
    import site

    user_site = site.getusersitepackages()
    in_user_site = bool(user_site) and __file__.startswith(f"{user_site}{os.sep}")
    return [sys.executable, *(["-E", "-P"] if in_user_site else ["-I"])]


def twogate_argv() -> list[str]:
    """Return the words that start it."""
    return [*_python_argv(), "-m", "twogate"]


def hook_argv() -> list[str]:
    """Return the words that start it for `hook`, in half the time: without `site` and `runpy`."""
    return [*_python_argv(), "-S", HOOK_SCRIPT]


def find_libraries() -> None:
    """Make the installed packages importable in a process that `hook_argv` started."""
    if sys.flags.no_site:
        import site

        site.main()
        forget_current_folder()


def forget_current_folder() -> None:
    """Import nothing from the project that Twogate was started in, which the agent can write.

    `python -m`, PYTHONPATH and an editable install of that project all put it on the path.
    """
    try:
        here = os.path.realpath(os.getcwd())
    except FileNotFoundError:  # the folder is gone, and a hook must still answer
        sys.path[:] = filter(os.path.isabs, sys.path)
        return
    home = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    prefixes = tuple(os.path.realpath(prefix) + os.sep for prefix in (sys.prefix, sys.base_prefix))

    def is_needed(entry: str) -> bool:
        real = os.path.realpath(entry)
        if not (real + os.sep).startswith(here.rstrip(os.sep) + os.sep) or real.startswith(
            prefixes
        ):
            return True
        siblings = ("twogate_audit", "twogate_policies")
        in_checkout = os.path.dirname(real) == os.path.dirname(home) and any(
            os.path.isdir(os.path.join(real, name)) for name in siblings
        )
        return real == home or in_checkout or real.endswith(("site-packages", "dist-packages"))

    sys.path[:] = filter(is_needed, sys.path)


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
