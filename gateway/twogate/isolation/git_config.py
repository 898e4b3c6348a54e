"""Reads git's configuration, as git-config(1) lays it out.

The files are read anew for each call, so that an edit takes force at once. Asking git would cost
a process each time.
"""

import functools
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from twogate.isolation import git

HOOKS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit"),
    *("prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout"),
    *("post-merge", "pre-push", "pre-receive", "update", "proc-receive", "post-receive"),
    *("post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite"),
    *("sendemail-validate", "post-index-change"),
)
NAMES_A_FILE = (
    *("core.attributesfile", "core.hookspath", "init.templatedir", "commit.template"),
    *("blame.ignorerevsfile", "mailmap.file", "diff.orderfile", "format.signaturefile"),
    *("fsck.skiplist", "gpg.*.allowedsignersfile", "gpg.*.revocationfile"),
    *("http.sslcainfo", "http.*.sslcainfo", "http.sslcapath", "http.*.sslcapath"),
)
_DEEPEST, _MOST_FILES = 10, 1000
# Before Python 3.11.5, `(…)*+` can keep part of a repeat that failed. Atomic groups do not.
_BLANK = re.compile(r"(?:[ \t\r\n]+|[#;].*)*")
_HEADER = re.compile(r'\[([A-Za-z0-9.-]+)(?:[ \t\r]+"((?>(?:[^"\\\n]|\\.)*))")?\]')
_ESCAPE = r'\\(?:[\n"\\ntb]|\Z)'
_SETTING = re.compile(
    r"([A-Za-z][A-Za-z0-9-]*)[ \t]*"
    rf'(?:=((?>(?:[^"\\\n#;]|{_ESCAPE}|"(?>(?:[^"\\\n]|{_ESCAPE})*)")*))'
    r"(?:[#;].*)?)?(?:\n|\Z)"
)
_ESCAPES = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Entry(NamedTuple):
    """One setting. The section and the name are in lower case."""

    section: str
    subsection: str | None
    name: str
    value: str | None
    """None for a name that stands alone, which means true."""

    @property
    def key(self) -> str:
        """The key, with `*` for any subsection."""
        return f"{self.section}{'' if self.subsection is None else '.*'}.{self.name}"

    @property
    def is_include(self) -> bool:
        return bool(self.value) and self.key in ("include.path", "includeif.*.path")


class Parsed(NamedTuple):
    entries: tuple[Entry, ...]
    bad_line: int | None = None
    """The line at which git would give up."""


class Setting(NamedTuple):
    entry: Entry
    file: str
    is_conditional: bool
    """It comes from an `includeIf`, whose condition may or may not hold."""


def entry_of(key: str, value: str | None) -> Entry:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    return Entry(section.lower(), subsection if dot else None, name.lower(), value)


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Parsed:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    entries, section, at = list[Entry](), "", 0
    while (blank := _BLANK.match(text, at)) and (at := blank.end()) < len(text):
        if found := _HEADER.match(text, at):
            section = found[1].lower()
            section += "" if found[2] is None else "." + re.sub(r"\\(.)", r"\1", found[2])
        elif not (found := _SETTING.match(text, at)):
            return Parsed(tuple(entries), text.count("\n", 0, at) + 1)
        elif section:
            entries.append(entry_of(f"{section}.{found[1]}", found[2] and _unquoted(found[2])))
        at = found.end()
    return Parsed(tuple(entries))


def _unquoted(raw: str) -> str:
    value, spaces, is_quoted = list[str](), "", False
    for piece in re.findall(r"\\.?|.", raw, re.S):
        if piece in " \t\r" and not is_quoted:
            spaces += " " if any(value) else ""
            continue
        is_quoted ^= piece == '"'
        plain = _ESCAPES.get(piece[1:], piece[1:]) if piece[0] in '\\"' else piece
        value += (spaces, plain)
        spaces = ""
    return "".join(value)


def as_text(entries: Iterable[Entry]) -> str:
    """Return a config file that holds these settings."""

    def quoted(text: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'

    lines, last = [], None
    for section, subsection, name, value in entries:
        if last != (last := (section, subsection)):
            lines.append(f"[{section}{'' if subsection is None else ' ' + quoted(subsection)}]\n")
        lines.append(f"\t{name}\n" if value is None else f"\t{name} = {quoted(value)}\n")
    return "".join(lines)


def as_variables(entries: Iterable[Entry]) -> dict[str, str]:
    """Return the variables that give git these settings."""
    variables = {}
    for number, entry in enumerate(entries):
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
        variables[f"GIT_CONFIG_KEY_{number}"] = ".".join(p for p in entry[:3] if p is not None)
        variables[f"GIT_CONFIG_VALUE_{number}"] = entry.value or ""
    return variables


def is_true(value: str | None) -> bool:
    return value is None or value.lower() not in ("", "false", "no", "off", "0")


def in_xdg_folder(name: str) -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(os.path.abspath(folder), "git", name)


def usual_global_files() -> list[str]:
    return [in_xdg_folder("config"), os.path.expanduser("~/.gitconfig")]


def global_files() -> list[str]:
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    return usual_global_files() if named is None else [os.path.abspath(named or os.devnull)]


def system_files() -> list[str]:
    if is_true(os.environ.get("GIT_CONFIG_NOSYSTEM", "")):
        return []
    named = os.environ.get("GIT_CONFIG_SYSTEM")
    if named is None:
        return [_built_in_system_file(os.environ.get("PATH"))]
    return [os.path.abspath(named or os.devnull)]


@functools.lru_cache(maxsize=4)
def _built_in_system_file(search_path: str | None) -> str:
    """A git that is installed outside /usr keeps the file below its own prefix."""
    program = shutil.which("git", path=search_path) or "/usr/bin/git"
    file = os.path.join(os.path.dirname(os.path.dirname(program)), "etc", "gitconfig")
    return file if os.path.isfile(file) else "/etc/gitconfig"


def local_files(directory: str) -> list[str]:
    """Return the config files of a checkout, given its git directory."""
    return [f"{git.common_directory(directory)}/config", f"{directory}/config.worktree"]


def path_in(value: str | None, start: str) -> str:
    """Return the path that a value names. A relative one begins at the folder `start`."""
    return os.path.join(start, os.path.expanduser((value or "").partition("\0")[0]))


def included_by(setting: Setting) -> str:
    return path_in(setting.entry.value, os.path.dirname(setting.file))


def read(files: Iterable[str]) -> list[Setting]:
    """Return the settings of these files and of all that they may include, in git's order."""
    found: list[Setting] = []
    budget = iter(range(_MOST_FILES))

    def add(file: str, is_conditional: bool, depth: int) -> None:
        if depth <= _DEEPEST and next(budget, None) is not None:
            for entry in parse(git.read_text(file)).entries:
                found.append(setting := Setting(entry, file, is_conditional))
                if entry.is_include:
                    depends = is_conditional or entry.section == "includeif"
                    add(included_by(setting), depends, depth + 1)

    for file in files:
        add(file, False, 0)
    return found


def of_environment() -> Iterator[Setting]:
    count = os.environ.get("GIT_CONFIG_COUNT", "")
    for number in range(min(int(count), len(os.environ)) if count.isdecimal() else 0):
        key, value = (os.environ.get(f"GIT_CONFIG_{n}_{number}", "") for n in ("KEY", "VALUE"))
        yield Setting(entry_of(key, value), "/", False)


def of_user() -> list[Setting]:
    return read((*system_files(), *global_files()))


def of_checkout(checkout: str) -> list[Setting]:
    directory = git.own_directory(checkout)
    return read(local_files(directory)) if directory else []


def _hooks_named(settings: Iterable[Setting], checkout: str) -> list[str]:
    values = (each.entry.value for each in settings if each.entry.key == "core.hookspath")
    return [_with_scripts(PurePath(path_in(each, checkout)), checkout) for each in values if each]


def _with_scripts(folder: PurePath, checkout: str) -> str:
    """husky's folder `_` holds only stubs, which run the hooks of the same names beside it."""
    is_huskys = folder.name == "_" and PurePath(checkout) in folder.parent.parents
    return str(folder.parent if is_huskys and not os.path.islink(folder) else folder)


def hooks_folders(checkout: str) -> list[str]:
    """Return each folder that `core.hooksPath` names for a checkout, in any scope."""
    return _hooks_named((*of_user(), *of_environment(), *of_checkout(checkout)), checkout)


def _templates_named(settings: Iterable[Setting]) -> list[str]:
    values = [each.entry.value for each in settings if each.entry.key == "init.templatedir"]
    named = (path_in(each, "") for each in (*values, os.environ.get("GIT_TEMPLATE_DIR")))
    return list(filter(os.path.isabs, named))


def templates() -> list[str]:
    """Return the user's folders from which git fills a new repository."""
    return _templates_named((*of_user(), *of_environment()))


def obeyed(checkouts: Iterable[str]) -> Iterator[str]:
    """Yield all that the user's own git would run or obey in these checkouts."""
    settings = [*of_user(), *of_environment()]
    yield from {*system_files(), *global_files(), *usual_global_files()} - {os.devnull}
    yield from (included_by(each) for each in settings if each.entry.is_include)
    yield from _templates_named(settings)
    shared = [each for each in settings if each.entry.key == "core.hookspath"]
    for checkout in checkouts:
        local = of_checkout(checkout)
        yield from git.runs_outside(checkout)
        yield from (included_by(each) for each in local if each.entry.is_include)
        for folder in _hooks_named((*shared, *local), checkout):
            is_above = PurePath(checkout).is_relative_to(os.path.realpath(folder))
            yield from (f"{folder}/{name}" for name in HOOKS) if is_above else [folder]
