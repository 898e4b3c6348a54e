"""Keeps a program that imports from the workspace from running modules that the agent adds there.

The commands choose their own import path. In the library it is the application's, and any package
that imports `csv` late, or tries an optional `brotli`, would run the agent's file of that name.
"""

import functools
import os
import pkgutil
import sys
from collections.abc import Iterator
from importlib.machinery import FileFinder, ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType, ModuleType
from typing import cast


@functools.cache
def guard(workspace: Path) -> None:
    """Install the guard for the life of the process, since the agent's files outlast a gateway."""
    finder = _WorkspaceFinder(workspace)
    sys.path_hooks.insert(0, finder.for_entry)
    for entry in filter(finder.is_workspace, list(sys.path_importer_cache)):
        del sys.path_importer_cache[entry]


class _WorkspaceFinder:
    """Finds a module that is new in the workspace only if the program's own code asks for it."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = str(workspace)
        self._usual = cast(FileFinder, pkgutil.get_importer(self._workspace))
        self._modules = list(pkgutil.iter_modules([self._workspace]))
        self._names = {module.name for module in self._modules}
        self._folders = {path.name for path in workspace.iterdir() if path.is_dir()}

    def is_workspace(self, entry: str) -> bool:
        return os.path.realpath(entry) == self._workspace

    def for_entry(self, entry: str) -> "_WorkspaceFinder":
        if not self.is_workspace(entry):
            raise ImportError  # how a path hook says that the entry is not its own
        return self

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = self._usual.find_spec(name, target)
        # A plain folder imports with no loader. One that has gained an `__init__.py` is new.
        if spec is None or name in (self._names if spec.loader else self._folders):
            return spec
        elsewhere = [entry for entry in sys.path if not self.is_workspace(entry)]
        is_shadow = PathFinder.find_spec(name, elsewhere) is not None
        return None if is_shadow or not self._is_asked_by_program() else spec

    def invalidate_caches(self) -> None:
        self._usual.invalidate_caches()

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        """List modules for `pkgutil`, as a program that loads its own plugins needs."""
        return ((prefix + module.name, module.ispkg) for module in self._modules)

    def _is_asked_by_program(self) -> bool:
        frame = sys._getframe(2)  # noqa: SLF001 - documented; this is the caller of `find_spec`
        while frame.f_back and _package(frame).removeprefix("_frozen_").startswith("importlib"):
            frame = frame.f_back
        file = frame.f_globals.get("__file__") or os.sep
        is_installed = "site-packages" in file  # a virtual environment may lie in the workspace
        is_own = os.path.realpath(file).startswith(self._workspace + os.sep) and not is_installed
        return is_own or _package(frame) == "__main__"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
