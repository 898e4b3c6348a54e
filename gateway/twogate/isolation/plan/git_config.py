"""The config and the ignore list that git is given inside a sandbox."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Iterable, Iterator

from twogate.isolation import git
from twogate.isolation.paths import WritableFolders
from twogate.isolation.secrets import FILE_NAMES, SAMPLES

MOST_IGNORED_BY_PATH = 1000
_HARMLESS_KEYS = (
    r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile)|pull\.rebase"
    r"|safe\.directory)$"
)


class GitConfig:
    """The user's name, e-mail and ignore list, without the credentials kept beside them."""

    def __init__(self, workspace: str, writable: WritableFolders) -> None:
        self._settings = list(self._ask_git(workspace, writable))
        default = os.path.join(os.environ.get("XDG_CONFIG_HOME", "~/.config"), "git/ignore")
        ignore_file = dict(self._settings).get("core.excludesfile", default)
        ignore_file = os.path.abspath(os.path.expanduser(ignore_file))
        self._ignored = "" if writable.touches(ignore_file) else git.read_text(ignore_file)

    @staticmethod
    def _ask_git(workspace: str, writable: WritableFolders) -> Iterator[tuple[str, str]]:
        program = writable.find_program("git")
        if program is None:
            return
        # Reading the global scope runs nothing, whatever the workspace's repository says.
        options = ("--global", "--includes", "-z", "--get-regexp")
        command = [program, "config", *options, _HARMLESS_KEYS]
        try:
            answer = subprocess.run(
                command, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
            )
        except (OSError, subprocess.TimeoutExpired):
            return
        for entry in os.fsdecode(answer.stdout).split("\0")[:-1]:
            key, _, value = entry.partition("\n")
            yield key, value

    def config(self, ignore_file: str) -> str:
        """Return the text of the config file, which points git to `ignore_file`."""
        lines = []
        for key, value in (
            ("include.path", "/etc/gitconfig"),
            *self._settings,
            ("core.excludesfile", ignore_file),
            # Its detached process would be ended with the call.
            ("maintenance.auto", "false"),
        ):
            section, _, name = key.partition(".")
            quoted = re.sub(r'(["\\])', r"\\\1", value).replace("\n", "\\n")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
        return "".join(lines)

    def ignore_list(self, workspace: str, hidden: Iterable[str], shown: set[str]) -> str:
        """Return the ignore list. It has the hidden files, since `git add -A` would fail on them.

        git tries every line on every file, so a name that very many hidden files have gets one
        line, with exceptions for the `shown` files that have it too.
        """
        names: list[str] = []
        left, exceptions = set(hidden), set[str]()
        shown = shown.difference(*(_named(sample, shown) for sample in SAMPLES))
        for name in FILE_NAMES if len(left) > MOST_IGNORED_BY_PATH else ():
            if len(paths := _named(name, left)) > MOST_IGNORED_BY_PATH:
                names += (name, *(f"!{other}" for other in (f"{name}/", *SAMPLES)))
                left -= {path for path in paths if os.path.isfile(path)}
                exceptions |= _named(name, shown)
        spared = (f"!{line}" for line in _patterns(workspace, exceptions))
        return "\n".join((*names, *spared, self._ignored, *_patterns(workspace, left), ""))


def _named(name: str, paths: Iterable[str]) -> set[str]:
    return {path for path in paths if fnmatch.fnmatchcase(path.rpartition("/")[2], name)}


def _patterns(workspace: str, paths: Iterable[str]) -> Iterator[str]:
    inside = (path.removeprefix(workspace) for path in paths if path.startswith(workspace + "/"))
    return (re.sub(r"([*?\[\\ ])", r"\\\1", path).replace("\n", "?") for path in inside)
