"""Finds what a program must read in order to run: the system, toolchains, and its own code."""

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from twogate.config.settings import Server
from twogate.isolation.inside.view import within
from twogate.isolation.paths import WritableFolders, real_home, within_any
from twogate.isolation.toolchains import read_everywhere

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/nix/store"),
    *("/sys/devices/system", "/sys/kernel/mm", "/var/lib/dpkg", "/var/cache/fontconfig"),
)
_INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/modules")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share")
_PROJECT_MARKS = ("package.json", "pyproject.toml")
_NODE_ENDINGS = (".js", ".mjs", ".cjs", ".ts")
_SCRIPT_ENDINGS = (*_NODE_ENDINGS, ".py", ".pyz", ".sh", ".rb", ".php", ".jar")


def _around(folder: str) -> Iterator[str]:
    """Yield a folder of programs and the rest of their installation, but nothing unrelated."""
    yield folder
    prefix, name = os.path.split(folder)
    if (os.path.basename(prefix), name) == ("node_modules", ".bin"):
        yield prefix
    elif name == "shims":
        # A version manager, wherever it is installed.
        if any(os.path.isdir(f"{prefix}/{part}") for part in ("versions", "installs")):
            yield prefix
    elif name not in ("bin", "sbin"):
        return
    elif any(os.path.exists(f"{prefix}/{mark}") for mark in _INSTALLATION_MARKS):
        yield prefix
        yield from _borrowed_by(prefix)
    else:
        # ~/.local/share holds every application's data.
        beside = _BESIDE_BIN[:-1] if os.path.basename(prefix) == ".local" else _BESIDE_BIN
        yield from (f"{prefix}/{part}" for part in beside)


def _borrowed_by(environment: str) -> Iterator[str]:
    """Yield the folders of the packages that a Python environment has installed as editable."""
    for file in glob.glob(f"{glob.escape(environment)}/lib/python*/site-packages/*.pth"):
        with contextlib.suppress(OSError):
            yield from filter(os.path.isabs, os.fsdecode(Path(file).read_bytes()).splitlines())


def _program(path: str) -> Iterator[str]:
    real = os.path.realpath(path)
    yield path
    if "/node_modules/" in real:
        yield real[: real.index("/node_modules/")] + "/node_modules"
    elif os.path.basename(os.path.dirname(real)) == "bin":
        yield from _around(os.path.dirname(real))


def _linked_programs(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        links = [entry.path for entry in entries if entry.is_symlink() and entry.is_file()]
    for link in links:
        if not within_any(os.path.realpath(link), (folder, *SYSTEM)):
            yield from _program(link)


def _too_wide(path: str) -> bool:
    return path == "/tmp" or within(real_home(), os.path.realpath(path))


def toolchains(writable: WritableFolders) -> list[str]:
    """Return the installations of Python, version managers and the programs on PATH."""
    found = [sys.base_prefix, os.path.realpath(sys.executable)]
    found += read_everywhere()
    for folder in map(os.path.normpath, filter(os.path.isabs, os.get_exec_path())):
        if not os.access(folder, os.R_OK) or not os.path.isdir(folder) or writable.touches(folder):
            continue
        if not within_any(folder, SYSTEM):
            found += _around(folder)
        if not within_any(folder, SYSTEM) or within(folder, "/usr/local"):
            found += _linked_programs(folder)
    return [path for path in dict.fromkeys(found) if not _too_wide(path)]


def _project_of(script: str) -> str:
    folder = os.path.dirname(script)
    for candidate in (folder, os.path.dirname(folder)):
        marked = any(os.path.exists(f"{candidate}/{mark}") for mark in _PROJECT_MARKS)
        if marked and not _too_wide(candidate):
            return candidate
    return folder


def server_code(server: Server, search_path: str, writable: WritableFolders) -> list[str]:
    """Return a server's program and scripts. Its data files need a grant in the profile."""
    command = os.path.join(server.cwd, server.command) if "/" in server.command else server.command
    program = shutil.which(command, path=search_path)
    found: list[str] = []
    if program and not writable.touches(program := os.path.abspath(program)):
        found += _program(program)
        if os.path.basename(os.path.dirname(program)) in ("bin", ".bin"):
            found += _around(os.path.dirname(program))
    for word in (server.command, *server.args):
        script = os.path.abspath(os.path.join(server.cwd, word))
        is_script = script.endswith(_SCRIPT_ENDINGS) and os.path.isfile(script)
        if is_script and not writable.touches(script):
            found += _program(script)
            project = _project_of(os.path.realpath(script))
            # Home, or a folder above the workspace, holds the user's other things.
            shared = writable.lies_below(project) or _too_wide(project)
            found += _modules_in(project, script) if shared else [project]
    return [path for path in found if not _too_wide(path)]


def _modules_in(folder: str, script: str) -> list[str]:
    """Return what a script could import: its language's files and packages, but no hidden ones."""
    ending = os.path.splitext(script)[1]
    wanted = (*(_NODE_ENDINGS if ending in _NODE_ENDINGS else [ending]), *_PROJECT_MARKS)
    paths = (os.path.join(folder, name) for name in os.listdir(folder) if name[0] != ".")
    return [
        path
        for path in paths
        if path.endswith((*wanted, "/node_modules")) or os.path.isfile(f"{path}/__init__{ending}")
    ]
