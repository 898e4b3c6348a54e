"""Plans a sandbox's mounts from a profile and the present state of the host's files."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from twogate.config.settings import Profile, Settings
from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.formats.text import visible
from twogate.isolation import git, git_config
from twogate.isolation.inside import view
from twogate.isolation.paths import WritableFolders, follow, within_any
from twogate.isolation.plan import toolchains
from twogate.isolation.plan.certificates import certificates_at
from twogate.isolation.plan.hidden_files import MOST_ON_LOOP, SecretHider
from twogate.isolation.plan.host_sockets import unix_paths
from twogate.isolation.plan.layer_mounts import LayerMounts
from twogate.isolation.plan.layout import Layout, Mount
from twogate.isolation.plan.named_paths import NamedPaths, UnavailablePath
from twogate.isolation.plan.surroundings import Additions
from twogate.isolation.plan.user_git import worktrees
from twogate.isolation.plan.user_git.mounts import UserGit
from twogate.isolation.protected import Protected
from twogate.isolation.secrets import Secrets
from twogate.isolation.temporary import top_below
from twogate_audit.event_loop import before_slow_step

_NO_LAYER = LayerMounts()


class Planner:
    """Plans the sandboxes of one workspace, one plan at a time."""

    def __init__(
        self,
        settings: Settings,
        writable: WritableFolders,
        secrets: Secrets,
        protected: Protected,
        mount_shadows: Callable[[Layout, set[str], bool], Iterable[str]],
    ) -> None:
        """`mount_shadows` covers the agents' settings: see `held.shadows.Shadows.mount`."""
        self._mount_shadows, self._secrets = mount_shadows, secrets
        self._workspace, self._writable = str(settings.workspace), writable
        if self._workspace == "/":
            # Some MCP clients start their servers there.
            raise GatewayError("the workspace is /, which confines nothing; set `workspace`")
        self._state, self._governing = protected.hidden, protected.with_links()
        self._real_state = [os.path.realpath(folder) for folder in self._state]
        self._warned: set[UnavailablePath] = set()
        self._named = NamedPaths(self._workspace, writable, secrets, protected)
        self.hider = SecretHider(writable.checkout, secrets)
        self._repository = (git.checkout_around(self._workspace) or [self._workspace])[0]
        self._user_git = UserGit(settings, writable, secrets)
        self._fixed = protected.fixed
        self.plan_base()

    def plan_base(self) -> None:
        """Plan what the agent cannot write, and so stays as it is until more is opened."""
        writable = self._writable
        self._git_directory = git.outside_directory(writable.checkout, writable)
        self._protected = [
            path
            for path in self._fixed
            if writable.touches(path) or writable.lies_below(os.path.realpath(path))
        ]
        needed = [
            *toolchains.SYSTEM,
            *toolchains.toolchains(writable),
            os.path.realpath("/etc/resolv.conf"),
        ]
        self._needed = [path for path in needed if writable.touches(path)]
        self._base = Layout({"/proc": Mount(view.OWN), "/dev": Mount(view.OWN)})
        self._show(self._base, (path for path in needed if path not in self._needed), view.READ)

    def plan(
        self,
        profile: Profile,
        private: Mapping[str, str],
        code: Sequence[str] = (),
        start: str | None = None,
        *,
        for_agent: bool = False,
        additions: Callable[[], Additions] = Additions,
        layer: LayerMounts = _NO_LAYER,
        governing: Callable[[], Iterable[str]] = tuple,
    ) -> Layout:
        """Return the layout for a profile.

        `private` maps folders in the sandbox to the host's folders that back them. For a server,
        `code` lists the files that it runs from, and `start` is its working folder. `for_agent`
        marks a sandbox for the agent's own calls. `governing` gives more paths to protect.
        """
        if self.hider.count() > MOST_ON_LOOP:
            before_slow_step()
        layout = Layout(dict(self._base.mounts), dict(self._base.links))
        workspace = [self._writable.checkout, *filter(None, [self._git_directory])]
        for unavailable in self._named.prepare(profile):
            self._note_unavailable(layout, unavailable)
        if profile.writes_workspace and profile.write:
            # Together, so that a path in the workspace gets no mount that would fix it in place.
            self._show(layout, (*workspace, *map(str, profile.write)), view.WRITE)
        writes = self._show(layout, map(str, profile.write), view.WRITE)
        self._show(layout, workspace, view.WRITE if profile.writes_workspace else view.READ)
        if layout.kind_at(self._workspace) == view.ABSENT:
            raise GatewayError(f"the workspace {self._workspace} is gone, or in the state folder")
        reads = self._show(layout, map(str, profile.read), view.READ)
        of_git = self._user_git.named_files()
        code = self._show(layout, (*code, *of_git.shown), view.READ)
        if self._git_directory:
            worktrees.hide_worktrees_within(layout, self._git_directory, self._writable.checkout)
        self._show(layout, self._needed, view.READ)
        layout.sockets = self._show(layout, map(str, profile.sockets), view.READ)
        granted = dict.fromkeys(reads, view.READ) | dict.fromkeys(writes, view.WRITE)
        self._add_private(layout, private)
        overlays = layer.show(layout, granted)
        self.hider.installed.find()
        added = set(map(os.path.realpath, (*profile.access.read, *profile.access.write)))
        self.hider.hide(layout, granted, code, added)
        if start is not None:
            # A server lives on, so no edit of the user's could be told from one of its own.
            layout.protect(self._governing)
        self._protect(layout, for_agent=for_agent)
        layout.protect(governing())
        self._mask_sockets(layout)
        layer.finish(layout, overlays, granted)
        if start is not None:
            self._add_start_folder(layout, start)
        worktrees.keep_unseen_worktrees(layout, self.hider.checkouts)
        self._shield(layout, "/tmp")
        self._add(layout, additions())
        self._user_git.add_copies(layout, profile, of_git)
        self.hider.installed.part(layout)
        return layout

    def _show(self, layout: Layout, paths: Iterable[str], kind: str) -> list[str]:
        """Mount each path that exists and is not yet as open as `kind`. Return those that exist."""
        shown = []
        for named in sorted(paths):
            real, links = follow(named)
            if self._writable.planted_link(links) or within_any(real, self._real_state):
                continue
            if not os.path.exists(real) or view.within(real, "/proc") or real == "/dev":
                continue
            shown.append(real)
            layout.links.update(links)
            if kind == view.WRITE:
                for below in layout.of_kind(view.READ):
                    if view.within(below, real):
                        del layout.mounts[below]
            # What the host has under /tmp is not shown by showing /, since /tmp is private.
            root = view.covering(layout.mounts, real)
            shadowed = root == "/" and view.within(real, "/tmp")
            if layout.kind_at(real) not in (kind, view.WRITE) or shadowed:
                layout.cover(real, kind)
        return shown

    def _note_unavailable(self, layout: Layout, unavailable: UnavailablePath) -> None:
        if unavailable.state != "link":
            layout.unavailable.append((unavailable.key, os.path.realpath(unavailable.path)))
        # A shared config may well name a .env that this checkout does without.
        if unavailable.state != "absent_secret" and unavailable not in self._warned:
            self._warned.add(unavailable)
            log.warning(visible(f"not granted by {unavailable}"))

    @staticmethod
    def _add_private(layout: Layout, private: Mapping[str, str]) -> None:
        for named, source in private.items():
            path, links = follow(named)
            kind = layout.kind_at(path)
            # A read-only folder of the host's has no room for a new mount point.
            fits = kind in (view.ABSENT, view.PRIVATE) or (
                kind == view.READ and os.path.isdir(path)
            )
            if path not in layout.mounts and path != "/" and fits:
                layout.mounts[path] = Mount(view.PRIVATE, source=source)
                layout.links.update(links)

    def _protect(self, layout: Layout, *, for_agent: bool) -> None:
        of_agents = list(self._mount_shadows(layout, self.hider.agent_folders(), for_agent))
        of_git = set(git_config.obeyed({*self.hider.checkouts, self._repository}))
        of_git -= set(layout.of_kind(view.SHADOW))
        layout.protect((*self._protected, *of_agents, *of_git, *self._state))
        for folder in self._real_state:
            if layout.kind_at(folder) in view.SHOWN:
                layout.cover(folder, view.ABSENT)

    @staticmethod
    def _mask_sockets(layout: Layout) -> None:
        """Hide the host's Unix sockets, since a read-only mount does not stop a connection.

        The masks are mounted only when a sandbox starts, so the list is not declared as an input.
        """
        for path in unix_paths():
            real = os.path.realpath(path)
            open_to_it = layout.kind_at(real) in view.SHOWN and not within_any(real, layout.sockets)
            if open_to_it and os.access(real, os.W_OK) and Path(real).is_socket():
                layout.cover(real, view.SOCKET)

    @staticmethod
    def _add_start_folder(layout: Layout, start: str) -> None:
        """Give a server an empty working folder if its profile does not show the real one."""
        real, links = follow(start)
        if layout.kind_at(real) in (view.ABSENT, view.PRIVATE) and real != "/":
            layout.mounts.setdefault(real, Mount(view.ABSENT))
        layout.links.update(links)

    @staticmethod
    def _shield(layout: Layout, folder: str) -> None:
        """Make the folders above a workspace in /tmp read-only, although /tmp itself is private."""
        if layout.kind_at(folder) != view.PRIVATE:
            return
        for path in (*layout.mounts, *layout.links):
            if path.startswith(f"{folder}/") and path != (top := top_below(folder, path)):
                layout.mounts.setdefault(top, Mount(view.ABSENT))

    def _add(self, layout: Layout, added: Additions) -> None:
        """Add what the session's environment names, where the profile has left room for it."""
        room = (view.ABSENT, view.PRIVATE)
        for folder, source in sorted(added.temporary.items(), reverse=True):
            if folder not in layout.mounts and layout.kind_at(folder) in room:
                layout.mounts[folder] = Mount(view.PRIVATE, source=source)
                self._shield(layout, folder)
        layout.links.update(added.links)
        files = [f for path in added.certificates for f in certificates_at(path, self._secrets)]
        for paths, kind in (((*files, *added.read), view.READ), (added.write, view.WRITE)):
            kinds = (layout.kind_at(os.path.realpath(path)) for path in paths)
            fitting = [p for p, at in zip(paths, kinds, strict=True) if at in (*room, view.READ)]
            self._show(layout, fitting, kind)

    def close(self) -> None:
        self.hider.close()
