"""The part of git's configuration that the agent cannot have written."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from twogate.credentials.outside import Outside
from twogate.errors import GatewayError
from twogate.isolation import git, git_config, own_repository
from twogate.isolation.git_config import Entry

_LIST = ("git", "config", "--list", "--null", "--show-scope", "--show-origin")
_WITHIN = 10


@dataclass(frozen=True)
class UserConfig:
    """Settings in git's order, with includes resolved. A value may still name any path."""

    entries: tuple[Entry, ...]

    def all(self, *keys: str) -> list[str]:
        wanted = {git_config.entry_of(key, None)[:3] for key in keys}
        return [each.value or "" for each in self.entries if each[:3] in wanted]

    def get(self, *keys: str) -> str:
        """Return the last value of any of these keys, or ""."""
        return "".join(self.all(*keys)[-1:])


def only(entries: Iterable[Entry]) -> dict[str, str]:
    """Return the variables under which git has these settings and no others."""
    none = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_DIR": os.devnull}
    none |= {"GIT_CONFIG_COUNT": "0", "GIT_CONFIG_PARAMETERS": ""}
    return none | git_config.as_variables(entries)


async def user_config(outside: Outside, folder: str | None = None) -> UserConfig:
    """Return the user's settings for the repository at `folder`, or else for the project's.

    A repository's own config counts only if it is the project's, and the user made it. `folder`
    may be the agent's word: it only chooses among the user's `includeIf` sections.
    """
    checkout = outside.writable.checkout
    users = own_repository.users_directory(outside.requester.spec.state, checkout)
    found = git.checkout_around(checkout if folder is None else os.path.realpath(folder))
    is_at_hand = found and outside.writable.holds(found[0])
    directory = found[1] if found and is_at_hand else os.devnull
    scopes = {"system", "global", "command"}
    if users and git.common_directory(directory) == users:
        # The agent may have made a linked worktree, with its config and its way to the rest.
        scopes |= {"local", "worktree"} if directory == users else {"local"}
        directory = users
    try:
        ended = await outside.run(_LIST, within=_WITHIN, env={"GIT_DIR": directory})
    except TimeoutError:
        raise GatewayError("git did not finish reading the user's configuration") from None
    if ended.status:
        raise GatewayError("git cannot read the user's configuration")
    protected = set(map(os.path.realpath, git_config.obeyed([checkout])))

    def is_users(origin: str) -> bool:
        kind, _, file = origin.partition(":")
        return kind != "file" or outside.is_users_file(file) or os.path.realpath(file) in protected

    words = iter(os.fsdecode(ended.output).split("\0"))
    entries = (
        _entry(line)
        for scope, origin, line in zip(words, words, words, strict=False)
        if scope in scopes and is_users(origin)
    )
    return UserConfig(tuple(each for each in entries if not each.is_include))


def _entry(line: str) -> Entry:
    key, has_value, value = line.partition("\n")
    return git_config.entry_of(key, value if has_value else "true")
