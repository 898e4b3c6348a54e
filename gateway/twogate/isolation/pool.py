"""Keeps started sandboxes between calls, for as long as their layout is still the right one."""

import asyncio
import os
from collections.abc import Mapping

from twogate.config.settings import Profile, Server, Settings
from twogate.isolation import git, toolchains
from twogate.isolation.environment import environment
from twogate.isolation.evidence import Scene
from twogate.isolation.inside import view
from twogate.isolation.layout import OWN_FILES, Layout
from twogate.isolation.paths import AgentGround
from twogate.isolation.planner import Planner
from twogate.isolation.private import PrivateFolders, make_mount_points
from twogate.isolation.protected import Protected
from twogate.isolation.sandbox import Sandbox
from twogate.isolation.secrets import Secrets
from twogate.model import Caller

_MOST_IDLE = 8
_GIT_CONFIG, _GIT_IGNORE = f"{OWN_FILES}/gitconfig", f"{OWN_FILES}/gitignore"


class Pool:
    def __init__(
        self,
        bwrap: str,
        settings: Settings,
        ground: AgentGround,
        secrets: Secrets,
        protected: Protected,
    ) -> None:
        self._bwrap, self._ground = bwrap, ground
        self._workspace, self._state = str(settings.workspace), os.path.realpath(settings.state_dir)
        self._private = PrivateFolders(settings)
        self._planner = Planner(settings, ground, secrets, protected)
        self._identity = git.Identity(self._workspace, ground)
        self._idle: list[Sandbox] = []
        self._sweeping = asyncio.create_task(asyncio.to_thread(self._private.sweep))

    async def take(self, profile: Profile, caller: Caller) -> Sandbox:
        # A session's private folders are part of the layout, so no other session's will match.
        layout = self._planner.plan(profile, self._private.for_session(caller, profile))
        for sandbox in reversed(self._idle):
            if sandbox.profile is profile and sandbox.scene.layout == layout:
                self._idle.remove(sandbox)
                if sandbox.is_reusable():
                    return sandbox
                await sandbox.close()
                break
        return await self._open(profile, layout, environment(profile))

    async def give_back(self, sandbox: Sandbox) -> None:
        if not sandbox.is_reusable():
            await sandbox.close()
            return
        self._idle.append(sandbox)
        if len(self._idle) > _MOST_IDLE:
            await self._idle.pop(0).close()

    async def for_server(self, server: Server, profile: Profile, env: Mapping[str, str]) -> Sandbox:
        code = toolchains.server_code(server, env["PATH"], self._ground)
        layout = self._planner.plan(
            profile, self._private.for_server(server), code, str(server.cwd)
        )
        return await self._open(profile, layout, env)

    async def _open(self, profile: Profile, layout: Layout, env: Mapping[str, str]) -> Sandbox:
        make_mount_points(layout)
        files = {
            _GIT_CONFIG: self._identity.config(_GIT_IGNORE),
            _GIT_IGNORE: self._identity.ignore_list(self._workspace, layout.of_kind(view.SECRET)),
        }
        scene = Scene(profile, layout, self._workspace, self._state)
        return await Sandbox.open(
            self._bwrap, scene, {"GIT_CONFIG_SYSTEM": _GIT_CONFIG, **env}, files
        )

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(self._sweeping, *(sandbox.close() for sandbox in idle))
        self._planner.close()
        self._private.close()
