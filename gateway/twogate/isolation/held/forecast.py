"""Works out which held changes a command is about to make, so that a person can be asked first.

A wrong guess costs a prompt, or leaves a change held. It never lets one through, since a yes
covers only the very content that was shown.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise

from twogate.isolation import git
from twogate.isolation.agent_folders import AGENT_NAMES, agent_folder
from twogate.isolation.held import git_keys, tree
from twogate.isolation.held.change import Change, file_change, way_back
from twogate.isolation.held.shadows import Shadows
from twogate.isolation.held.tree import Content
from twogate.isolation.inside.view import within
from twogate.isolation.paths import WritableFolders
from twogate.model import Action

_VISITS = ("checkout", "switch")
# How to compare, for each command that brings in the files of the revision `{}`.
_COMPARISONS = {
    **dict.fromkeys((*_VISITS, "reset"), ("HEAD", "{}")),
    **dict.fromkeys(("merge", "rebase"), ("--merge-base", "HEAD", "{}")),
    "cherry-pick": ("{}^", "{}"),
    "revert": ("{}", "{}^"),
}
_KINDS = {"100644": "file", "100755": "program", "120000": "link"}
_RAW_LINE = re.compile(rb":\d+ (\d+) \w+ (\w+) \w+\0([^\0]+)\0")
_TAKES_A_VALUE = ("-b", "-B", "-c", "-C", "-m", "-s", "-X", "--message", "--strategy")
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
_RUNNERS = ("npx", "pnpx", "bunx", *_PACKAGE_MANAGERS)
_RUNS_PREPARE = re.compile(r"|i|install|ci|(run )?(prepare|postinstall)")
_HUSKY_SCRIPT = re.compile(r'"(?:prepare|postinstall)"\s*:\s*"[^"]*\bhusky\b')
_OLD_HUSKY = re.compile(r'"husky"\s*:\s*"\D*[5-8]\.')
_MOST_FILES = 200

PROGRAMS = frozenset({"git", "husky", *_RUNNERS})


class Forecast:
    """Forecasts for the commands of one workspace."""

    def __init__(self, workspace: str, shadows: Shadows, writable: WritableFolders) -> None:
        self._workspace, self._shadows, self._writable = workspace, shadows, writable

    def of(self, actions: Iterable[Action]) -> list[Change]:
        """Return the changes that these commands would make, and that need a yes."""
        changes: list[Change] = []
        for facts in (action.facts for action in actions if action.kind == "exec"):
            argv, cwd = facts["argv"], facts["cwd"] or self._workspace
            if argv[0] == "git" and facts["subcommand"]:
                before = argv[: len(argv) - len(facts["args"])]
                folders = (value for option, value in pairwise(before) if option == "-C")
                cwd = os.path.realpath(os.path.join(cwd, *folders))
                argv = ["git", facts["subcommand"], *facts["args"]]
            found = git.checkout_around(cwd) if within(cwd, self._workspace) else None
            # Only this repository's config is sure not to be the agent's, so git may read it.
            own = git.checkout_around(self._workspace)
            if found and own and git.common_directory(found[1]) == git.common_directory(own[1]):
                changes += self._of_command(*found, argv, cwd)
        return list(dict.fromkeys(changes))

    def _of_command(
        self, checkout: str, directory: str, argv: list[str], cwd: str
    ) -> Iterable[Change]:
        program, *words = argv
        config = f"{git.common_directory(directory)}/config"
        if program != "git":
            return self._husky(checkout, config, argv) if cwd == checkout else ()
        if words[:1] == ["config"] or words[:2] == ["remote", "set-url"]:
            return self._setting(checkout, config, words)
        if words and words[0] in _COMPARISONS:
            return self._files(checkout, directory, words[0], words[1:])
        return ()

    def _git(self, directory: str, *arguments: str) -> bytes:
        if (program := self._writable.find_program("git")) is None:
            return b""
        env = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_CONFIG_NOSYSTEM": "1"}
        # By the common directory's config alone: a new worktree's own may be the agent's work.
        env |= {"GIT_DIR": directory, "GIT_COMMON_DIR": git.common_directory(directory)}
        command = [program, "--bare", "-c", "core.fsmonitor=false", *arguments]
        try:
            done = subprocess.run(
                command, cwd="/", env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
            )
        except subprocess.TimeoutExpired:
            return b""
        return b"" if done.returncode else done.stdout

    def _files(
        self, checkout: str, directory: str, name: str, words: list[str]
    ) -> Iterator[Change]:
        guarded = self._shadows.always_guarded()
        others = [os.path.relpath(path, checkout) for path in guarded if within(path, checkout)]
        patterns = [f":(glob)**/{each}{rest}" for each in AGENT_NAMES for rest in ("", "/**")]
        for revision in _revisions(name, words):
            # git also takes the name of a remote's branch.
            if name in _VISITS and not self._git(directory, "rev-parse", "--verify", revision):
                revision = f"origin/{revision}"
            sides = [side.format(revision) for side in _COMPARISONS[name]]
            listed = self._git(directory, "diff-tree", "-r", "-z", *sides, "--", *patterns, *others)
            for mode, blob, relative in _RAW_LINE.findall(listed)[:_MOST_FILES]:
                kind, path = _KINDS.get(mode.decode()), f"{checkout}/{os.fsdecode(relative)}"
                # A visit to a commit that lacks a file can end as it began, so that asks nothing.
                if kind or name not in _VISITS:
                    data = self._git(directory, "cat-file", "blob", blob.decode()) if kind else b""
                    new = Content(kind, data) if kind else None
                    if change := self._file(guarded, path, new):
                        remark = f" (all of it: git show {blob[:12].decode()})" if kind else ""
                        yield replace(change, summary=change.summary + remark)
                        yield from [way_back(path)] if name in _VISITS else ()

    def _file(self, guarded: dict[str, str], path: str, new: Content | None) -> Change | None:
        if top := next((each for each in guarded if within(path, each)), None):
            named = guarded[top]
        if folder := agent_folder(path.removeprefix(self._workspace + "/")):
            top, named = os.path.join(self._workspace, folder), os.path.basename(folder)
        if top is None or not within(path, self._workspace):
            return None
        entry, old = path.removeprefix(top), tree.read(path)
        has_folder = os.path.isdir(os.path.dirname(top))
        is_way_back = has_folder and self._shadows.of(top).is_way_back(entry, old, new)
        if old == new or is_way_back or self._shadows.is_free(path, named + entry, old, new):
            return None
        return file_change(path, old, new)

    def _setting(self, checkout: str, config: str, words: list[str]) -> list[Change]:
        options = {word for word in words if word.startswith("-")}
        operands = [word for word in words[1:] if word not in options]
        if words[0] == "remote" and len(operands) == 3 and options <= {"--push"}:
            kind = "pushurl" if options else "url"
            return self._set(checkout, config, f"remote.{operands[1]}.{kind}", operands[2:])
        operands = operands[1:] if operands[:1] == ["set"] else operands
        is_unset = "--unset" in options and len(operands) == 1
        if options <= {"--local", "--unset"} and (is_unset or len(operands) == 2):
            section, dot, rest = operands[0].partition(".")
            middle, other_dot, name = rest.rpartition(".")
            key = f"{section.lower()}{dot}{middle}{other_dot}{name.lower()}"
            return self._set(checkout, config, key, operands[1:]) if dot else []
        return []

    def _set(self, checkout: str, config: str, key: str, values: list[str]) -> list[Change]:
        program, text = self._writable.find_program("git"), tree.read(config)
        if program is None or text is None:
            return []
        old = git_keys.parse(program, text.data)
        if [value for each, value in old if each == key] == values:
            return []
        new = [*(entry for entry in old if entry[0] != key), *((key, value) for value in values)]
        return git_keys.ConfigEdit(
            config, checkout, old, new, self._writable.touches
        ).needing_consent()

    def _husky(self, checkout: str, config: str, argv: list[str]) -> list[Change]:
        program, *rest = (word for word in argv if not word.startswith("-"))
        package = git.read_text(f"{checkout}/package.json")
        is_named = program == "husky" or (program in _RUNNERS and "husky" in rest[:2])
        if is_named and {"add", "i", "uninstall", "remove"}.isdisjoint(rest):
            is_run = rest[:1] != ["install"] or program == "husky"
        else:
            is_run = program in _PACKAGE_MANAGERS and "--ignore-scripts" not in argv
            is_run &= bool(
                _RUNS_PREPARE.fullmatch(" ".join(rest)) and _HUSKY_SCRIPT.search(package)
            )
            is_run &= bool(rest) or program == "yarn"
        folder = ".husky" if _OLD_HUSKY.search(package) else ".husky/_"
        return self._set(checkout, config, "core.hookspath", [folder]) if is_run else []


def _revisions(name: str, words: list[str]) -> list[str]:
    """Return the words that may name the revision whose files a command brings in."""
    if "--" in words or (name == "reset" and {"--hard", "--merge", "--keep"}.isdisjoint(words)):
        return []
    operands = [
        "@{-1}" if word == "-" else word
        for before, word in pairwise(["", *words])
        if (word == "-" or not word.startswith("-")) and before not in _TAKES_A_VALUE
    ]
    if name in ("merge", "rebase") and not words:
        return ["@{upstream}"]
    return operands[:1] if name in (*_VISITS, "rebase") else operands[:20]
