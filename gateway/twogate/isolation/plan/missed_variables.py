"""Tells of the variables that were kept from a program which seems to want them.

Looking up a variable is no system call, so the observer cannot see it. The evidence is that the
command, its error or the project's code has the variable's name.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from twogate.config.settings import Profile
from twogate.isolation.paths import opened
from twogate.isolation.plan.environment import REPLACED, SECRET, kept_out
from twogate.model import Action, Caller, Outcome
from twogate.threads import in_thread

_EXPANDED = re.compile(r"(?:\$\{?|\bprintenv +)([A-Za-z]\w+)")
_ASSIGNED = re.compile(r"(?<![\w$])([A-Za-z]\w+)=")
_NAME = re.compile(r"\b[A-Z][A-Z0-9_]{2,}\b")
_LOOKED_UP = re.compile(r"(?i)env\w*(?:\.get)?[\\.(\[{'\"]+(\w+)")
_CODE = re.compile(
    r"\.(py|[cm]?[jt]sx?|go|rs|rb|php|java|kts?|scala|cs|exs?|c|cpp|sh|mk|gradle|prisma|tf"
    r"|properties|toml|ini|cfg|ya?ml)\Z|\A(Makefile|[Jj]ustfile|package\.json|pom\.xml)\Z"
)
_NOT_THE_PROJECTS = ("node_modules", "venv", "vendor", "target", "build", "dist", "__pycache__")
_MOST_LISTED, _MOST_SESSIONS = 5, 1000
_MOST_ENTRIES, _MOST_OF_A_FILE, _MOST_BYTES = 5000, 256 << 10, 16 << 20
_REREAD_AFTER = 300


class MissedVariables:
    """Words the notes for one workspace."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._in_code: dict[str, bool] = {}
        self._reread_at = 0.0
        self._told: dict[Caller, set[str]] = {}

    async def noted(
        self,
        outcome: Outcome,
        profile: Profile,
        outside: Mapping[str, str],
        caller: Caller,
        text: str,
        actions: Iterable[Action] | None = None,
    ) -> Outcome:
        """Add a note to a command's outcome. Without `actions`, any program may have run.

        What only the project's code names is told once in a session.
        """
        if outcome.isolation.blocked:
            outcome = replace(outcome, variables=outside)
        out = {name: why for name, why in kept_out(profile, outside).items() if why != REPLACED}
        if not (names := out.keys() - set(_ASSIGNED.findall(text))):
            return outcome
        errors = outcome.content[0]["text"] if outcome.exit_code and outcome.content else ""
        missed = names & {*_EXPANDED.findall(text), *_NAME.findall(errors)}
        programs = [
            action.facts
            for action in actions or ()
            if action.kind in ("exec", "opaque") and not action.facts.get("read_only")
        ]
        if programs or actions is None:
            told = self._told_to(caller)
            scripts = [
                os.path.join(facts["cwd"], word)
                for facts in programs
                for word in facts.get("argv", ())
                if facts.get("cwd") and (_CODE.search(word) or word.startswith("./"))
            ]
            missed |= names & set(_LOOKED_UP.findall(text))
            missed |= await self._named_in_code(names - told, scripts)
            told |= missed
        if not missed:
            return outcome
        notes = (*outcome.notes, _note(profile, sorted(missed), out))
        return replace(outcome, notes=notes, variables=outside, missed=tuple(sorted(missed)))

    def _told_to(self, caller: Caller) -> set[str]:
        if len(self._told) > _MOST_SESSIONS:
            self._told.clear()
        return self._told.setdefault(caller, set())

    async def _named_in_code(self, names: set[str], scripts: list[str]) -> set[str]:
        if time.monotonic() > self._reread_at:
            self._in_code, self._reread_at = {}, time.monotonic() + _REREAD_AFTER
        if new := names - self._in_code.keys():
            found = await in_thread(_names_in, _code_files(self._workspace), new)
            self._in_code |= {name: name in found for name in new}
        inside = (s for s in scripts[:8] if os.path.realpath(s).startswith(self._workspace + "/"))
        return {name for name in names if self._in_code.get(name)} | _names_in(inside, names)


def _note(profile: Profile, missed: list[str], reasons: Mapping[str, str]) -> str:
    has_secret = any(reasons[name] == SECRET for name in missed)
    more = f" and {len(missed) - _MOST_LISTED} more" if len(missed) > _MOST_LISTED else ""
    return (
        f"Profile '{profile.name}' keeps {', '.join(missed[:_MOST_LISTED])}{more} out of the "
        f"environment, as {'a possible secret' if has_secret else 'a way out of the sandbox'}. "
        f"If that matters, ask the user to run `twogate open --env {missed[0]} --for COMMAND`"
        + (
            ", or to list a token under `credentials`, which keeps it hidden."
            if has_secret
            else "."
        )
    )


def _code_files(workspace: str) -> Iterator[str]:
    """Yield the project's own code, nearest first, as far as a bounded walk gets."""
    folders, left = [workspace], _MOST_ENTRIES
    for folder in folders:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (left := left - 1) < 0:
                    return
                if entry.name.startswith(".") or entry.name in _NOT_THE_PROJECTS:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif _CODE.search(entry.name) and not entry.name.startswith("twogate."):
                    yield entry.path


def _names_in(files: Iterable[str], names: Collection[str]) -> set[str]:
    found: set[str] = set()
    patterns = {name: re.compile(rb"\b%s\b" % re.escape(os.fsencode(name))) for name in names}
    left = _MOST_BYTES
    for path in files if names else ():
        flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)
        with contextlib.suppress(OSError, ValueError), opened(path, flags) as file:
            code = os.read(file, _MOST_OF_A_FILE) if stat.S_ISREG(os.fstat(file).st_mode) else b""
            likely = (name for name in names if os.fsencode(name) in code)
            found.update(name for name in likely if patterns[name].search(code))
            if (left := left - len(code)) < 0:
                break
    return found
