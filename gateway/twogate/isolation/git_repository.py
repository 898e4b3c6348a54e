"""A repository's settings, and the URLs that git chooses by them."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from twogate.formats.git_url import Direction
from twogate.isolation import git, git_config
from twogate.isolation.git_config import Entry, entry_of

_TIME_LIMIT = 3
_OF_THE_USER = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_")


@dataclass
class Repository:
    """It is changed as the commands of a chain would change it."""

    top: str
    """The folder from which a relative URL begins."""
    entries: list[Entry]
    branch: str = ""

    def values(self, key: str) -> list[str]:
        wanted = entry_of(key, None)[:3]
        return ["true" if e.value is None else e.value for e in self.entries if e[:3] == wanted]

    def value(self, *keys: str) -> str:
        """Return the value of the first of these keys that is set, or ""."""
        return next((values[-1] for values in map(self.values, keys) if values), "")

    def is_on(self, *keys: str) -> bool:
        return git_config.is_true(self.value(*keys))

    def set(self, key: str, *values: str) -> None:
        wanted = entry_of(key, None)[:3]
        self.entries = [entry for entry in self.entries if entry[:3] != wanted]
        self.entries += (entry_of(key, value) for value in values)

    def given(self, settings: Iterable[str]) -> "Repository":
        """Return it as a command with these values of `-c` sees it."""
        pairs = (setting.partition("=") for setting in settings)
        more = [entry_of(key, value if equals else None) for key, equals, value in pairs]
        return replace(self, entries=self.entries + more) if more else self

    def subsections(self, key: str) -> list[str]:
        """Return what stands for the `*` in each setting of a key such as `remote.*.url`."""
        return list(dict.fromkeys(e.subsection or "" for e in self.entries if e.key == key))

    @property
    def remotes(self) -> list[str]:
        return self.subsections("remote.*.url")

    def default_remote(self, direction: Direction) -> str:
        keys = [f"branch.{self.branch}.pushremote", "remote.pushdefault"] * (direction == "push")
        named = self.value(*keys, f"branch.{self.branch}.remote")
        return named or (self.remotes[0] if len(self.remotes) == 1 else "origin")

    def urls(self, remote: str, direction: Direction) -> list[str]:
        """Return the URLs that git uses for a remote's name, or for a URL in its place."""
        urls = self._listed(f"remote.{remote}.url") or [remote]
        if direction == "fetch":
            return [self.rewritten(urls[0])]
        if own := self._listed(f"remote.{remote}.pushurl"):
            return [*map(self.rewritten, own)]
        for_pushing = [new for url in urls if (new := self._rewrite(url, "pushinsteadof"))]
        return for_pushing or [*map(self.rewritten, urls)]

    def _listed(self, key: str) -> list[str]:
        """An empty value clears the list."""
        values = self.values(key)
        return values[len(values) - values[::-1].index("") :] if "" in values else values

    def rewritten(self, url: str) -> str:
        return self._rewrite(url, "insteadof") or url

    def _rewrite(self, url: str, name: str) -> str | None:
        rules = (e for e in self.entries if e.key == f"url.*.{name}")
        fitting = [(e.value or "", e.subsection) for e in rules if url.startswith(e.value or "")]
        start, base = max(fitting, key=lambda rule: len(rule[0]), default=("", None))
        return None if base is None else base + url.removeprefix(start)

    def committed(self, name: str) -> "Repository":
        """Return the settings of a file in the checkout, such as `.gitmodules`."""
        text = os.fsdecode(git.start_of(f"{self.top}/{name}", 1 << 20) or b"")
        return Repository(self.top, list(git_config.parse(text).entries))

    def lfs_urls(self, remote: str, direction: Direction) -> list[str]:
        """Return the server for large files, if the settings name one apart from the remote."""
        is_push, own = direction == "push", f"remote.{remote}"
        keys = ["lfs.pushurl"] * is_push + ["lfs.url"]
        keys += [f"{own}.lfspushurl"] * is_push + [f"{own}.lfsurl"]
        settings = Repository(self.top, self.committed(".lfsconfig").entries + self.entries)
        return [url] if (url := settings.value(*keys)) else []

    def submodule_url(self, url: str) -> str:
        """Return a URL of `.gitmodules`, which may be relative to this repository's remote."""
        if not url.startswith(("./", "../")):
            return url
        base = self.value(f"remote.{self.default_remote('fetch')}.url").rstrip("/") or self.top
        if ":" not in base.partition("/")[0]:
            return os.path.normpath(os.path.join(self.top, base, url))
        separator = "/"
        while url.startswith(("./", "../")):
            step, _, url = url.partition("/")
            if step == "..":
                base, separator, _ = base.rpartition("/" if "/" in base else ":")
        return base + separator + url


class Repositories:
    """Those that one call works in. `program` is a git that the agent cannot have replaced."""

    def __init__(self, program: str) -> None:
        self._program = program
        self._known: dict[str, Repository] = {}
        self._planned: dict[str, Repository] = {}
        self.visited: list[str] = []
        """The folders in which the latest `git submodule foreach` runs its commands."""

    def around(self, folder: str, directory: str | None = None) -> Repository:
        """Return the repository that git finds from a folder, or that `--git-dir` names."""
        real = os.path.realpath(folder)
        top = directory or (git.checkout_around(real) or [real])[0]
        planned = [each for each in self._planned if f"{real}/".startswith(f"{each}/")]
        if planned and not directory and len(deepest := max(planned, key=len)) >= len(top):
            return self._planned[deepest]
        if top not in self._known:
            branch = "".join(self._ask(top, "symbolic-ref", "-q", "HEAD")).strip()
            found = Repository(top, self._entries(top), branch.removeprefix("refs/heads/"))
            self._known[top] = found
        return self._known[top]

    def plan(self, folder: str) -> Repository:
        """Return a repository that a command is about to make."""
        top = os.path.realpath(folder)
        made = self._planned[top] = Repository(top, self._entries("/"))
        return made

    def _entries(self, folder: str) -> list[Entry]:
        listed = self._ask(folder if os.path.isdir(folder) else "/", "config", "--list", "--null")
        pairs = (each.partition("\n") for each in listed if each)
        return [entry_of(key, value if has_value else None) for key, has_value, value in pairs]

    def _ask(self, folder: str, *arguments: str) -> Iterator[str]:
        """git itself knows which `includeIf` holds. Neither command runs what a config names."""
        env = {name: value for name, value in os.environ.items() if name.startswith(_OF_THE_USER)}
        try:
            done = subprocess.run(
                (self._program, "--no-pager", *arguments),
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIME_LIMIT,
            )
        except (OSError, subprocess.TimeoutExpired):
            return
        yield from os.fsdecode(done.stdout).split("\0")
