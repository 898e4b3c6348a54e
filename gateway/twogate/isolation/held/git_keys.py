"""Decides which changes to a repository's config need no person: those that run no program."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable

import msgspec

from twogate.isolation.held.change import Change
from twogate.isolation.paths import follow

Entry = tuple[str, str]
"""A key as git spells it, and one of its values."""

_HARMLESS = re.compile(
    r"user\.(name|email)|init\.defaultbranch|(advice|color)\..+|gc\.auto|index\.sparse"
    r"|core\.(autocrlf|eol|safecrlf|filemode|ignorecase|symlinks|quotepath|longpaths|abbrev"
    r"|untrackedcache|sparsecheckout|sparsecheckoutcone|repositoryformatversion)"
    r"|extensions\.worktreeconfig|blame\.ignorerevsfile|rerere\.(enabled|autoupdate)"
    r"|pull\.(rebase|ff)|push\.(default|autosetupremote)|fetch\.prune|merge\.(ff|conflictstyle)"
    r"|rebase\.(autosquash|autostash)|lfs\.(repositoryformatversion|.+\.access|.+\.locksverify)"
    r"|branch\.(autosetupmerge|autosetuprebase|.+\.(merge|rebase|description))"
    r"|remote\..+\.(fetch|tagopt|prune|gh-resolved)|submodule\.(active|.+\.(active|branch))"
)
_NAMES_A_REMOTE = re.compile(r"branch\..+\.(push)?remote|remote\.pushdefault")
_URL = re.compile(r"(remote|submodule)\.(.+)\.(push)?url")
# Any other scheme, and any `NAME::`, starts a helper program.
_OF_A_HOST = re.compile(
    r"(https?|ssh|git)://(?!-)(?![^/]*@-)\S+|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)\S*"
)
_OF_A_SUBMODULE = re.compile(r"\.git/(worktrees/[^/]+/)?modules/")
_BRANCH_NAME = re.compile(r"(?<=^branch\.).+(?=\.)")


def parse(git: str, text: bytes) -> list[Entry]:
    """Read a config with git's own parser. Raises OSError if git refuses it."""
    command = [git, "config", "--file", "-", "--no-includes", "--list", "--null"]
    done = subprocess.run(command, input=text, capture_output=True, cwd="/", env={})
    if done.returncode:
        raise OSError("git cannot read it")
    entries = (entry.partition("\n") for entry in os.fsdecode(done.stdout).split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in entries]


def key_change(path: str, key: str, values: Iterable[str]) -> Change:
    """Describe that a key of the config at `path` gets these values, or with none is removed."""
    values = list(values)
    summary = f"sets {key} to {' and '.join(values)}" if values else f"loses {key}"
    return Change(path, repr((key, values)), summary, f"{path} {summary}")


class ConfigEdit(msgspec.Struct, frozen=True):
    """The old and new entries of the config at `path`, whose repository is at `checkout`."""

    path: str
    checkout: str
    old: list[Entry]
    new: list[Entry]
    is_writable: Callable[[str], bool]
    """Whether the agent can write a path."""

    def needing_consent(self) -> list[Change]:
        """Return the changes that are not harmless."""
        old = [entry for entry in self.old if not self._may_go(*entry)]
        new = [entry for entry in self.new if not self._may_come(*entry)]
        # A renamed branch takes its other keys along.
        if [*map(_without_branch, old)] == [*map(_without_branch, new)]:
            return []
        keys = dict.fromkeys(key for key, _ in (*old, *new))
        changed = [key for key in keys if _values(old, key) != _values(new, key)]
        # The order decides between an included file and a key, so it may not change either.
        is_in_order = [e for e in old if e[0] not in changed] == [
            e for e in new if e[0] not in changed
        ]
        changes = [key_change(self.path, key, _values(self.new, key)) for key in changed]
        return changes if is_in_order else [Change(self.path, repr(new), "is put in another order")]

    def _may_go(self, key: str, value: str) -> bool:
        if _URL.fullmatch(key):
            # A remote may go whole, but not lose the URL that keeps pushes from its other one.
            return value in _values(self.new, key) or not self._has_url(self.new, key)
        return self._is_plain(key, value) or bool(_NAMES_A_REMOTE.fullmatch(key))

    def _may_come(self, key: str, value: str) -> bool:
        if _URL.fullmatch(key):
            if value in _values(self.old, key):
                return True
            is_renamed = any(_URL.fullmatch(other) and value == was for other, was in self.old)
            return not self._has_url(self.old, key) and (is_renamed or self._is_safe(key, value))
        if _NAMES_A_REMOTE.fullmatch(key):
            is_known = value == "." or _values(self.new, f"remote.{value}.url")
            was_named = any(_NAMES_A_REMOTE.fullmatch(k) and value == was for k, was in self.old)
            return bool(is_known or was_named or _OF_A_HOST.fullmatch(value))
        return self._is_plain(key, value)

    def _is_plain(self, key: str, value: str) -> bool:
        if key == "core.worktree" and self._is_a_submodules:
            return self.is_writable(os.path.realpath(f"{os.path.dirname(self.path)}/{value}"))
        return bool(_HARMLESS.fullmatch(key))

    @property
    def _is_a_submodules(self) -> bool:
        return bool(_OF_A_SUBMODULE.search(self.path))

    @staticmethod
    def _has_url(entries: list[Entry], key: str) -> bool:
        return bool(_values(entries, f"{key.rpartition('.')[0]}.url"))

    def _is_safe(self, key: str, url: str) -> bool:
        if _OF_A_HOST.fullmatch(url):
            return True
        # git drops the host of `file://host/path`, so such a URL keeps its colon here.
        folder = re.sub("^file://(?=/)", "", url)
        if ":" in folder or "%" in url or folder.startswith("-"):
            return False
        if key.startswith("submodule."):  # which is only fetched from
            return True
        # A push runs the hooks of the repository that receives it.
        folder = os.path.expanduser(folder)
        is_placed = os.path.isabs(folder) or not self._is_a_submodules
        folder = os.path.join(self.checkout, folder)
        # A link in /proc leads elsewhere for the user's git than it does here.
        is_fixed = not any(link.startswith("/proc/") for link in follow(folder)[1])
        return is_placed and is_fixed and not self.is_writable(folder)


def _values(entries: list[Entry], key: str) -> list[str]:
    return [value for each, value in entries if each == key]


def _without_branch(entry: Entry) -> Entry:
    return _BRANCH_NAME.sub("", entry[0]), entry[1]
