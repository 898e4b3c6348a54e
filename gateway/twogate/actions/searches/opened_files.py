"""Lists the files that a call's searches would open, as actions for the policy to decide on."""

import functools
import os
from collections.abc import Collection, Mapping, Sequence

from twogate import known_agents
from twogate.actions.files import Paths
from twogate.actions.limits import WorkLimit
from twogate.actions.searches.filters import RIPGREP
from twogate.actions.searches.search import Search
from twogate.config.settings import Profile
from twogate.isolation.secrets import is_link_to_secret
from twogate.model import Action

MOST_FILES = 50_000
_MOST_ENTRIES = 1_000_000
_IGNORE_SETTINGS = (
    *(*RIPGREP, ".gitconfig", ".git", "exclude", "ignore"),
    *(name for agent in known_agents.all_facts() for name in agent.ignore_files),
)


class OpenedFiles:
    """Lists the secrets that `profile` does not hide, and the files that rules may name."""

    def __init__(
        self,
        paths: Paths,
        profile: Profile,
        actions: Sequence[Action],
        fragments: Mapping[str, Collection[str]],
    ) -> None:
        """`fragments` has, for each kind of action, the texts that rules look for in a path."""
        self._paths, self._fragments, self._actions = paths, fragments, actions
        secrets, named = paths.secrets, map(os.path.realpath, (*profile.read, *profile.write))
        opened = [path for path in named if secrets.covers(path) or secrets.covers_folder(path)]
        self._visible_prefixes = tuple(f"{path}/" for path in opened) if profile.isolated else ("",)
        self._secret_places = tuple(place for place, _ in secrets.places)
        self._is_suspect_folder = functools.cache(
            lambda folder: any(map(secrets.could_be_named, folder.split(os.sep)))
        )
        why = f"it searches more than {_MOST_ENTRIES:,} files and folders"
        self._entries = WorkLimit(_MOST_ENTRIES, why)
        why = f"rules would have to judge more than {MOST_FILES:,} files"
        self._judged = WorkLimit(MOST_FILES, why)

    def needs_listing(self, folder: Action, search: Search) -> bool:
        """Whether any file in the folder could be decided differently from the folder."""
        return self._checks_secrets(search) or bool(self._fragments_for(folder, search))

    def _fragments_for(self, folder: Action, search: Search) -> Collection[str]:
        fragments = () if search.only_secrets else self._fragments[folder.kind]
        return [""] if any(each in folder.facts["path"] for each in fragments) else fragments

    def _checks_secrets(self, search: Search) -> bool:
        return bool(self._visible_prefixes) and not search.skips_secrets

    def files(self, folder: Action, search: Search) -> dict[str, Action]:
        """Return an action for each file, by the path that reaches it. Raises TooLargeError."""
        named = self._fragments_for(folder, search)

        def is_named(path: str) -> bool:
            return any(each in path for each in named)

        # `git diff` must stay quick, so its files are not checked for hard links.
        is_suspect = self._may_be_secret if search.only_secrets else self._is_suspect
        checks_secrets = self._checks_secrets(search)

        def is_wanted(path: str) -> bool:
            return is_named(path) or (checks_secrets and is_suspect(path))

        if self._may_change_ignore_files:
            search = search.without_ignore_files()
        found = {}
        for path in search.files(self._entries, is_wanted):
            if folder.kind == "write" and os.path.islink(path):
                continue
            if not self._is_suspect(path) and not os.path.islink(path):
                facts = {"path": path, "in_workspace": self._paths.holds(path), "secret": False}
            else:
                facts = dict(self._paths.action("read", path).facts)
            real = str(facts["path"])
            if folder.kind == "write":
                facts |= {"recursive": False, "removes": True}
            elif facts["secret"]:
                if not self._would_show(search, real):
                    continue
            elif not is_named(real) and (facts["in_workspace"] or not named):
                continue
            # Rego has only Unicode text.
            facts["path"] = real.encode(errors="backslashreplace").decode()
            found[path] = Action(folder.kind, facts)
            self._judged.spend_or_raise()
        return found

    def _is_suspect(self, path: str) -> bool:
        paths = self._paths
        return self._may_be_secret(path) or is_link_to_secret(path, paths.workspace, paths.secrets)

    def _would_show(self, search: Search, secret: str) -> bool:
        return self._checks_secrets(search) and f"{secret}/".startswith(self._visible_prefixes)

    @functools.cached_property
    def _may_change_ignore_files(self) -> bool:
        writes = (action.facts for action in self._actions if action.kind == "write")
        return any(
            facts["recursive"] or os.path.basename(facts["path"]) in _IGNORE_SETTINGS
            for facts in writes
        )

    def _may_be_secret(self, path: str) -> bool:
        """A quick test that every secret passes, and few other files."""
        folder, _, name = path.rpartition(os.sep)
        is_named = self._paths.secrets.could_be_named(name) or self._is_suspect_folder(folder)
        return bool(is_named) or path.startswith(self._secret_places)
