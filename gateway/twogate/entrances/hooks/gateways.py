"""Keeps a gateway open for the config and the policies as they are now.

A hook must answer alike whether or not the background gateway was running already. So an edit
takes force at the next call, and one that does not load denies.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from twogate.approvals.waiting import APPROVAL_WAIT
from twogate.config.accepted import in_force
from twogate.config.files import Files
from twogate.config.folders import state_dir, user_config
from twogate.config.grants import GRANTS_NAME
from twogate.config.in_use import notes_folder
from twogate.config.load import (
    LOCAL_NAME,
    is_users_word,
    load_place,
    load_settings,
    nearest_trusted,
)
from twogate.config.projects import configs_over, in_worktree
from twogate.config.settings import Settings
from twogate.entrances.hooks import wire
from twogate.errors import GatewayError, UsageError
from twogate.model import Caller
from twogate.permission.policy.sources import version_of
from twogate.pipeline.gateway import Gateway
from twogate.threads import to_its_end
from twogate_audit.log.place import Place

_VARIABLE = re.compile(rb"\$\{(\w+)")


class Gateways:
    """The current gateway, and the outdated ones that still have open calls or processes."""

    def __init__(self, config: str, root: str) -> None:
        self._named, self._root = Path(config) if config else None, root
        self._config = self._named
        """The named config, unless it may have come with the tree and is not trusted."""
        self._places, self._own = configs_over(Path(root)), user_config()
        self._chosen_by: object = None
        self._project: Path | None = None
        self._files: list[Path] = []
        self._open: dict[Gateway, contextlib.AsyncExitStack] = {}
        self._current: Gateway | None = None
        self.settings: Settings | None = None
        """The latest that loaded, even if no gateway could be opened with them."""
        self._stamps: object = None
        self._lock = asyncio.Lock()

    async def current(self, env: Mapping[str, str]) -> Gateway:
        """Return the gateway, after opening a new one if the config or a policy has changed."""
        async with self._lock:
            os.chdir(self._root)
            self._choose(env)
            files = in_force(self._project)
            config = self._config_stamp(files, env)
            gateway = self._current
            if gateway and self._stamps == (config, version_of(gateway.settings.policy, files)):
                return gateway
            self._current = None
            must_govern = bool(self._named) or wire.FROM_HOME in env
            settings = load_settings(self._config, starts_servers=False, must_govern=must_govern)
            self.settings = settings = in_worktree(settings, Path(self._root))
            self._stamps = (config, version_of(settings.policy, files))
            stack = contextlib.AsyncExitStack()
            opening = Gateway.open(settings, APPROVAL_WAIT, start_servers=False)
            self._current = await stack.enter_async_context(opening)
            earlier, gateway = tuple(self._open), self._current
            self._open[gateway] = stack
            # A hook that is killed must not leave a process under the earlier config.
            await to_its_end(asyncio.create_task(_take_over(gateway, earlier)))
            return gateway

    @property
    def have_processes(self) -> bool:
        """Whether anything that a command left running is alive."""
        return any(gateway.isolator.has_processes for gateway in self._open)

    async def end_session(self, caller: Caller) -> None:
        for gateway in tuple(self._open):
            await gateway.isolator.end_session(caller)

    def place(self) -> Place:
        """Return where to record that no gateway could be opened."""
        try:
            return load_place(self._config)
        except UsageError:
            if self._config and not os.path.lexists(self._config):
                return Place(state_dir())
            raise

    def _config_stamp(self, files: Files, env: Mapping[str, str]) -> object:
        """Return all that the config depends on, and adopt the agent's values of its variables."""
        texts = [files.data(each) for each in self._files]
        names = {name.decode() for text in texts for name in _VARIABLE.findall(_as_ascii(text))}
        for name in names - {"TWOGATE_STATE_DIR", "TWOGATE_CONFIG", "TWOGATE_CONFIG_DIR"}:
            if name in env:
                os.environ[name] = env[name]
            else:
                os.environ.pop(name, None)
        in_use = _stamp(notes_folder())
        return texts, {name: env.get(name) for name in names}, self._chosen_by, in_use

    def _choose(self, env: Mapping[str, str]) -> None:
        """Find the files that govern, if trust has changed or a config has come or gone."""
        exported = os.path.join(self._root, os.path.expanduser(env.get("TWOGATE_CONFIG", "")))
        present = [os.path.lexists(file) for file in (*self._places, self._own)]
        if (facts := (_stamp(state_dir() / "trusted"), present, exported)) == self._chosen_by:
            return
        is_obeyed = self._named and (self._named == Path(exported) or is_users_word(self._named))
        self._config = self._named if is_obeyed else None
        self._project = self._config or nearest_trusted()
        configs = filter(None, (self._project, self._own))
        names = (LOCAL_NAME, GRANTS_NAME)
        self._files = [each for file in configs for each in (file, *map(file.with_name, names))]
        self._chosen_by = facts

    async def close_outdated(self, in_use: Collection[Gateway]) -> None:
        """A config that does not load ends no process: the next one that does takes them over."""
        lasting = (gateway for gateway in self._open if gateway.isolator.has_processes)
        await self._close(self._open.keys() - {self._current, *in_use, *lasting})

    async def _close(self, gateways: Collection[Gateway]) -> None:
        for gateway in gateways:
            with contextlib.suppress(GatewayError, OSError):
                await self._open.pop(gateway).aclose()

    async def aclose(self) -> None:
        self._current = None
        await self._close(tuple(self._open))


async def _take_over(gateway: Gateway, earlier: Collection[Gateway]) -> None:
    for each in earlier:
        await gateway.isolator.take_over(each.isolator)


def _as_ascii(text: bytes | None) -> bytes:
    """Make the ASCII characters of a file searchable, even if it is in UTF-16."""
    return (text or b"").replace(b"\0", b"")


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
