"""Codex runs a hook only if the user's config holds its hash, and skips it silently if not."""

import hashlib
import json
import re
from pathlib import Path

from twogate.agents.setup import Hook, hooks_in
from twogate.config.documents import SettingsFile


class HookTrust:
    """What the user's config says of the hooks in one file. It knows each by its position."""

    def __init__(self, user_config: SettingsFile, hooks_file: Path) -> None:
        self._config, self._file = user_config, hooks_file
        home = user_config.path.parent
        # Codex follows the links in CODEX_HOME, and not those in its default.
        if hooks_file.parent == home and home != Path.home() / ".codex":
            self._file = home.resolve() / hooks_file.name

    def is_trusted(self, hook: Hook) -> bool:
        """Whether the config holds the hash of the hook as it now is."""
        return bool(self._config.get(*self._keys_of(hook), "trusted_hash") == _hash(hook))

    def is_disabled(self, hook: Hook) -> bool:
        """Whether the user has switched the hook off in Codex."""
        return self._config.get(*self._keys_of(hook), "enabled") is False

    def add(self, hook: Hook) -> None:
        """Trust the hook as it now is."""
        self._config.put(self._keys_of(hook), {"trusted_hash": _hash(hook)})

    def follow_removal(self, before: SettingsFile, after: SettingsFile) -> None:
        """Drop the entries of the hooks that are gone, and move those of the hooks behind them."""
        # Another project's removal may have moved these from where their receipt has them.
        left = [hook.handler for hook in hooks_in(after)]
        for hook in hooks_in(before):
            if hook.handler not in left:
                self._config.delete(self._keys_of(hook))
        for event in after.table("hooks"):
            old = before.items("hooks", event)
            for now, group in enumerate(after.items("hooks", event)):
                if group not in old or (was := old.index(group)) == now:
                    continue
                for at in range(len(after.items("hooks", event, now, "hooks"))):
                    if state := self._config.get(*(keys := self._keys(event, was, at))):
                        self._config.delete(keys)
                        self._config.put(self._keys(event, now, at), state)
        self._config.prune("hooks", "state")

    def _keys_of(self, hook: Hook) -> tuple[str, str, str]:
        return self._keys(hook.event, int(hook.keys[2]), int(hook.keys[-1]))

    def _keys(self, event: str, group: int, handler: int) -> tuple[str, str, str]:
        return "hooks", "state", f"{self._file}:{_snake_case(event)}:{group}:{handler}"


def _hash(hook: Hook) -> str:
    handlers = [{"async": False, "timeout": 600, **hook.handler}]
    identity = {**hook.group, "event_name": _snake_case(hook.event), "hooks": handlers}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _snake_case(event: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
