"""Finds the program that a word names, and the examiner for it."""

import functools
import os
import re

from twogate.actions.files import Paths
from twogate.actions.repository import checkout_root
from twogate.actions.shell.programs import find, git, launchers, network, readers, writers
from twogate.actions.shell.programs.installs import note_install
from twogate.actions.shell.programs.invocation import Examiner, Invocation
from twogate.actions.shell.state import ShellState
from twogate.isolation.checkouts import is_too_wide

_EXAMINERS: dict[str, Examiner] = {
    **readers.EXAMINERS,
    **writers.EXAMINERS,
    **network.EXAMINERS,
    **launchers.EXAMINERS,
    "find": find.find,
    "git": git.git,
}
_SYSTEM = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin")
_VERSIONED = re.compile(r"(python|pip|perl|ruby|php|lua)[\d.]+|(node)js")
# Not yarn, pnpm, cargo, go or pytest, which first run or fetch what the project names.
_VERSION_OPTIONS = {
    **dict.fromkeys(("python", "pip", "uv", "curl", "jq"), ("--version", "-V")),
    **dict.fromkeys(("node", "npm", "perl", "ruby", "php", "docker", "make"), ("--version", "-v")),
    **dict.fromkeys(("java", "javac"), ("--version", "-version")),
    **dict.fromkeys(("bash", "zsh", "gcc", "g++", "cc", "clang", "cmake", "tar"), ("--version",)),
    **dict.fromkeys(("sed", "wget", "psql", "sqlite3"), ("--version",)),
}


def examine(call: Invocation) -> None:
    """Fill in what is known of this run."""
    if len(call.args) == 1 and call.args[0].text in _VERSION_OPTIONS.get(call.name, ()):
        call.read_only = True
    elif examiner := _EXAMINERS.get(call.name):
        examiner(call)
        note_install(call)


def family(program: str) -> str:
    """Return a program's name with no folder or version: `python` for `.venv/bin/python3.12`."""
    name = program.rpartition("/")[2]
    return found[1] or found[2] if (found := _VERSIONED.fullmatch(name)) else name


def program_named(word: str, state: ShellState) -> str:
    """Return the bare name of a program in a system folder, and the path of any other."""
    if "/" not in word:
        return f"$PATH/{word}" if "PATH" in state.variables else word
    path = os.path.join(state.cwd or "", word)
    # Tidying `..` away could skip a link.
    path = path if ".." in path.split("/") else re.sub(r"/(?:\.?/)+", "/", path)
    folder, name = os.path.split(path)
    return name if folder in _SYSTEM and name else path


def may_be_planted(program: str, paths: Paths, cwd: str | None) -> bool:
    """Whether the agent may have written it: it is a path, or PATH finds it in the workspace."""
    folders = _path_folders_in_workspace(os.environ.get("PATH", os.defpath), paths)
    places = (os.path.join(cwd or paths.workspace, folder, program) for folder in folders)
    return "/" in program or any(map(os.path.lexists, places))


@functools.lru_cache(maxsize=16)
def _path_folders_in_workspace(path: str, paths: Paths) -> tuple[str, ...]:
    folders = (folder for folder in path.split(os.pathsep) if folder not in _SYSTEM)
    # A sandbox can write the rest of the repository that the workspace is a subfolder of.
    top = checkout_root(paths.workspace)
    around = paths if top is None or is_too_wide(top) else Paths(top, paths.secrets)
    return tuple(folder for folder in folders if not os.path.isabs(folder) or around.holds(folder))
