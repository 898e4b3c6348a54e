"""Reads what kind of failure a program reports, when it does not name what the sandbox refused.

This only chooses between refusals that were seen. It never stands in for one.
"""

import contextlib
import os
import re
from collections.abc import Sequence
from functools import cached_property

_LAST_LINES, _LINES_AFTER, _MOST_ENTRIES = 20, 4, 2000
_EXCEPTION = re.compile(
    r"^(?:E +|# |Caused by: |Exception in thread \S+ |Uncaught )?[\w.$]*(?:Error|Exception)\b"
    r"(?: \[\w+\])?(?::|$)"
)
_FAILED_CHECK = re.compile(
    r"AssertionError|AssertionFailed|^E +assert |^\s*(--- FAIL|not ok )|\b[Aa]ssertion\b.*failed"
    r"|^\s*expect\(received\)"
)
_NOT_THERE = (
    r"not found|no such|does ?n.t exist|does not exist|no module|no matching|unresolved import"
    r"|(can ?not|can't|could ?n.t|could not|unable to|failed to) (find|locate|load|open|read)"
    r"|NotFound|NoClassDef|missing"
)
_LACKS_A_THING = re.compile(_NOT_THERE, re.I)
_LACKS_A_VALUE = re.compile(
    rf"{_NOT_THERE}|KeyError|IndexError|NoneType|\bNo[A-Z]\w+|NullPointer|\b(null|nil|None)\b"
    r"|undefined|uninitiali[sz]ed|unbound|not (set|defined|configured|logged|running|available)"
    r"|unset|required|must be set|empty|\bno \w+|nothing|\bfirst\b|unavailable|offline|\b401\b"
    r"|unauthori[sz]ed|authenticat|log ?in\b|credential|\b(key|token|secret)\b|config|settings",
    re.I,
)
_LACKS_A_VARIABLE = re.compile(
    r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b|['\"][A-Z]{3,}['\"]"
    r"|\b[A-Z]{3,}(?=:? (is|not|must|unbound|param))"
    r"|(?i:\benv|config|settings|credential|password|\b(key|token|secret|401)\b|unauthori[sz]ed)"
)
_LACKS_A_MODULE = re.compile(r"No module named|Cannot find (module|package)|ImportError")
_FAULT_IN_THE_INPUT = re.compile(
    r"^\W*(\w+: )?[\w./-]+\.\w+(:\d+:\d+|:\d+: error|\(\d+,\d+\))|^error\[E\d+\]|^ *--> |^usage:"
    r"|syntax ?error|pars(e|ing) error|line \d+,? column \d+|undefined reference|^CONFLICT "
    r"|(unknown|unrecogni[sz]ed|invalid) (option|argument|command)|command not found",
    re.I,
)
_LACKS_A_ROOT = {
    ".git": "not a git repository",
    "Cargo.toml": "workspace root",
    "go.mod": "main module",
    "go.work": "main module",
}
_NAME = re.compile(
    r"""['"`\u2018]([\w@./:+-]+)['"`\u2019]|(?<!\S)(\S*\w[./_=-]\w\S*)|\b(\w+)\W*$"""
)
_IN_EVERY_PREFIX = frozenset(("bin", "lib", "lib64", "include", "share", "src", "cmake", "etc"))


def _stem(name: str) -> str:
    """Return what `libacme.so.1`, `-lacme` and `acme-1.0.whl` have in common."""
    stem = re.split(r"\.|-\d|[=<>]", re.sub(r"\A(lib|-l)", "", name.lower()))[0]
    return stem.replace("_", "-").strip("'\"`:,()")


class Complaint:
    """The lines in which a failed program says what went wrong."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = [line for line in lines if line.strip()]
        raised = [line for line in self._lines if _EXCEPTION.match(line)]
        self._last = raised[-_LAST_LINES:] or self._lines[-_LAST_LINES:]
        self.is_a_crash = bool(raised)
        """Whether it ended with an exception, and not in words of its own."""

    @cached_property
    def is_a_failed_check(self) -> bool:
        return any(map(_FAILED_CHECK.search, self._lines))

    @cached_property
    def lacks_a_value(self) -> bool:
        """Whether it fails as a program does that has gone on without something."""
        return not self._lines or any(map(_LACKS_A_VALUE.search, self._last))

    @cached_property
    def lacks_a_variable(self) -> bool:
        """Whether what it lacks is of the kind that a `.env` holds."""
        return not self._lines or any(map(_LACKS_A_VARIABLE.search, self._last))

    @cached_property
    def lacks_a_module(self) -> bool:
        return any(map(_LACKS_A_MODULE.search, self._last))

    def lacks_a_root(self, name: str) -> bool:
        """Return whether it looked upwards in vain for this name, which marks a project's top."""
        words = _LACKS_A_ROOT.get(name)
        return any(
            (words and words in line.lower()) or (name in line and _LACKS_A_THING.search(line))
            for line in self._last
        )

    @cached_property
    def blames_its_input(self) -> bool:
        """Whether it found a fault in the project's code or data, or in its own arguments."""
        faults = [line for line in self._last if _FAULT_IN_THE_INPUT.search(line)]
        # A compiler says in the same form that it lacks a package.
        lacks = (line for line in faults if "command not" not in line)
        return bool(faults) and not any(map(_LACKS_A_THING.search, lacks))

    @cached_property
    def _lacked(self) -> set[str]:
        """The stems of the names in, and right after, the lines that say something is not there."""
        starts = [at for at, line in enumerate(self._lines) if _LACKS_A_THING.search(line)]
        near = (self._lines[at : at + _LINES_AFTER] for at in starts[-_LAST_LINES:])
        names = (
            "".join(found) for lines in near for line in lines for found in _NAME.findall(line)
        )
        # An absolute path is most often a place where it looked.
        parts = (name.rpartition("/")[2] for name in names if not name.startswith("/"))
        return {stem for stem in map(_stem, parts) if len(stem) > 2} - _IN_EVERY_PREFIX

    @property
    def lacks_a_name(self) -> bool:
        return bool(self._lacked)

    def lacked_in(self, folder: str) -> str | None:
        """Return the entry of a folder that is, or holds, what it says that it could not find."""
        folders, left = [(folder, "")] if self._lacked else [], _MOST_ENTRIES
        for path, top in folders:
            with contextlib.suppress(OSError), os.scandir(path) as entries:
                for entry in entries:
                    if _stem(entry.name) in self._lacked:
                        return top or entry.path
                    if (left := left - 1) < 0:
                        return None
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((entry.path, top or entry.path))
        return None
