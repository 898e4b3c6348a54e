"""Tells whether a run of a package manager installs packages, and whether it downloads them."""

import re

from twogate.actions.shell.programs.invocation import Invocation, texts

_LOCKS = "install, update, lock, sync"
_CONDA = "install, create, update, env create, env update"
_INSTALLS = {
    "npm": "install, ci, install-test, install-ci-test, update",
    "pnpm": "install, add, update, fetch, dlx",
    "yarn": "install, add, up, upgrade, dlx",
    "bun": "install, add, update",
    "deno": "install, add",
    "pip": "install, download, wheel",
    "python": "pip install, pip download, pip wheel",
    "pipx": "install, upgrade",
    "uv": "add, sync, lock, pip install, pip sync, pip compile, tool install, python install",
    **dict.fromkeys(("poetry", "pdm"), f"add, {_LOCKS}"),
    "pipenv": _LOCKS,
    **dict.fromkeys(("conda", "mamba", "micromamba"), _CONDA),
    "cargo": "install, add, fetch, update",
    "go": "get, install, mod download, mod tidy",
    "gem": "install, update",
    "bundle": "install, add, update",
    "composer": "install, require, update",
    "dotnet": "restore, add package, tool install",
}
_ONLY_TELLS = {"-h", "--help", "--version"}
_OFFLINE = {"cargo": ("--frozen",), "gem": ("--local",), "bundle": ("--local",)}
_LOCAL_WHEEL = re.compile(r"-[qvU]+|--(quiet|no-deps|force-reinstall|upgrade|user)|[^:]+\.whl")


def note_install(call: Invocation) -> None:
    """Add the facts `installs` and `downloads`, where they are true."""
    if call.name not in _INSTALLS or not _ONLY_TELLS.isdisjoint(given := texts(call.args)):
        return
    words = [call.facts.get("subcommand", ""), *call.facts.get("args", ())]
    commands = (each.split() for each in _INSTALLS[call.name].split(", "))
    command = next((each for each in commands if words[: len(each)] == each), None)
    if command is None and (call.name != "yarn" or words[0] or "-v" in given):
        return
    call.facts["installs"] = True
    if not _is_offline(call.name, given, words[len(command or words) :]):
        call.facts["downloads"] = True


def _is_offline(program: str, given: list[str], operands: list[str]) -> bool:
    """If this is wrong, the command is blocked, and asks when it is sent again."""
    if any(flag in given for flag in ("--offline", *_OFFLINE.get(program, ()))):
        return True
    if program == "go":
        # Without a version it builds from the project's own modules, as `go build` does.
        return "install" in given and not any("@" in word for word in operands)
    if "--no-index" in given:
        return not any(re.search("(?<!file)://", word) for word in operands)
    return "--no-deps" in operands and all(map(_LOCAL_WHEEL.fullmatch, operands))
