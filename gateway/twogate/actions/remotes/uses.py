"""Collects the remotes of one git command, with those of its submodules and of LFS."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from twogate.formats.git_url import Direction, GitUrl, is_repository, parse_git_url
from twogate.isolation import git
from twogate.isolation.git_repository import Repositories, Repository

_UNKNOWN = re.compile(r"[$`]")
_MOST_SUBMODULES = 200


class Use(NamedTuple):
    url: GitUrl
    direction: Direction
    is_certain: bool
    """False if it depends on what is transferred, as for a submodule that is fetched on demand."""


@dataclass
class Uses:
    """What one command does with remotes."""

    repositories: Repositories
    found: list[Use] = field(default_factory=list)
    deleted_refs: list[str] = field(default_factory=list)
    is_settled: bool = False
    """False if it names no remote that exists. True also where only running it shows the URL."""
    _submodules_seen: int = 0

    def add(
        self, repository: Repository, remote: str, direction: Direction, *, is_certain: bool = True
    ) -> None:
        """Add a remote's name or URL."""
        for text in repository.urls(remote, direction):
            self._add_url(text, repository.top, direction, is_certain)
        for text in repository.lfs_urls(remote, direction):
            self._add_url(repository.rewritten(text), repository.top, direction, False)
        # Both ask the remote what it has, before the push itself.
        if direction == "push" and (repository.is_on("push.negotiate") or _has_lfs(repository)):
            self.add(repository, remote, "fetch", is_certain=False)

    def _add_url(self, text: str, cwd: str, direction: Direction, is_certain: bool) -> None:
        url = None if is_unknown(text) else parse_git_url(text, cwd)
        is_missing = url is not None and url.scheme == "file" and not is_repository(url.path)
        if url and not is_missing:
            self.found.append(Use(url, direction, is_certain))
        # A path may be a bundle, or be made by the call itself. A bare word is a remote's name.
        self.is_settled |= not is_missing or "/" in text or "." in text

    def add_populated(
        self, repository: Repository, direction: Direction, *, is_certain: bool
    ) -> None:
        """Add the remote of each submodule that is checked out, at any depth."""
        for inner in self.populated(repository, recursive=True):
            self.add(inner, inner.default_remote(direction), direction, is_certain=is_certain)

    def populated(self, repository: Repository, *, recursive: bool) -> Iterator[Repository]:
        """Yield each submodule that is checked out."""
        for _, folder in self._submodules(repository):
            if os.path.lexists(f"{folder}/.git"):
                yield (inner := self.repositories.around(folder))
                yield from self.populated(inner, recursive=True) if recursive else ()

    def add_updated(
        self, repository: Repository, paths: Sequence[str], *, init: bool, recursive: bool
    ) -> None:
        """Add what `git submodule update` fetches from. With no `paths`, that is for all."""
        self.is_settled, listed = True, repository.committed(".gitmodules")
        for name, folder in self._submodules(repository):
            key = f"submodule.{name}"
            how = repository.value(f"{key}.update") or listed.value(f"{key}.update")
            if how == "none" or (paths and not any(_is_named(folder, path) for path in paths)):
                continue
            kept = f"{git.own_directory(repository.top)}/modules/{name}"
            if os.path.lexists(f"{folder}/.git"):
                inner = self.repositories.around(folder)
                self.add(inner, inner.default_remote("fetch"), "fetch")
                if recursive:
                    self.add_updated(inner, (), init=init, recursive=True)
            elif init or repository.value(f"{key}.url", "submodule.active"):
                url = repository.value(f"{key}.url") or listed.value(f"{key}.url")
                # After `deinit` its repository stays, with the URL that it was cloned from.
                if is_repository(kept):
                    url = self.repositories.around(kept, kept).value("remote.origin.url") or url
                self.add_clone(repository, repository.submodule_url(url), repository.top)

    def add_clone(self, repository: Repository, url: str, cwd: str) -> None:
        self._add_url(repository.rewritten(url), cwd, "fetch", True)
        self.is_settled = True

    def _submodules(self, repository: Repository) -> Iterator[tuple[str, str]]:
        """Yield each one's name and folder."""
        listed = repository.committed(".gitmodules")
        for name in listed.subsections("submodule.*.path"):
            self._submodules_seen += 1
            path = listed.value(f"submodule.{name}.path").replace("\0", "")
            folder = os.path.realpath(os.path.join(repository.top, path))
            if self._submodules_seen <= _MOST_SUBMODULES and folder.startswith(
                f"{repository.top}/"
            ):
                yield name, folder


def is_unknown(word: str) -> bool:
    """Whether an `exec` action's word stands as it was written, since its value is not known."""
    return _UNKNOWN.search(word) is not None


def _is_named(folder: str, path: str) -> bool:
    return is_unknown(path) or f"{folder}/".startswith(f"{path}/") or fnmatch.fnmatch(folder, path)


def _has_lfs(repository: Repository) -> bool:
    directory = git.own_directory(repository.top)
    return directory is not None and os.path.isdir(f"{git.common_directory(directory)}/lfs")
