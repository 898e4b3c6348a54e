"""Makes a running sandbox's mounts and guards match its layout."""

import asyncio
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.inside import guard, view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.processes import mount_points
from twogate.isolation.plan.layout import Layout, SandboxSpec
from twogate.isolation.plan.private_folders import make_mount_points
from twogate.isolation.sandbox import fuse_root
from twogate.isolation.sandbox.bubblewrap import Bubblewrap
from twogate.isolation.sandbox.calls import Calls
from twogate.isolation.sandbox.growth import growth, is_bypassed
from twogate.isolation.sandbox.restrictions import (
    add_missing,
    first_steps,
    restrict,
)


class Mounts:
    """A bubblewrap, and what has been mounted in it. Set `spec`, and then call `apply`."""

    def __init__(
        self,
        spec: SandboxSpec,
        calls: Calls,
        on_message: Callable[[Message], None],
        add_mark: Callable[[Layout], None],
        is_shared: Callable[[], bool],
    ) -> None:
        self.spec, self._calls = spec, calls
        self._on_message, self._add_mark, self._is_shared = on_message, add_mark, is_shared
        self.bubblewrap = Bubblewrap(on_message)
        self.is_outgrown = False
        """Whether the layout has changed in a way that the sandbox cannot follow."""
        self.were_changed = False
        """Whether a mount has ever come or gone since the start."""
        self._has_fuse_root = False
        self._told, self._kinds = spec.layout, spec.layout.kinds
        """The last layout that was applied, and the mounts as the observer knows them."""
        self._applied: Layout | None = None
        """The layout that the mounts were last found to match."""
        self.applied_at = -math.inf
        self._restricting = asyncio.Lock()
        self._guarded = set(spec.layout.guarded)
        self._unobserved_guard = guard.Guard(())

    async def start(
        self, bwrap: Sequence[str], files: Mapping[str, str], *, low_ports: bool, may_use_fuse: bool
    ) -> None:
        """Start bubblewrap and add the first mounts, with a FUSE root if that can be had."""
        layout, failure = self.spec.layout, None
        await self.bubblewrap.start(bwrap, self.spec, files)
        steps = list(first_steps(layout))
        if may_use_fuse and not fuse_root.why_no_fuse():
            plan = fuse_root.replacements(layout)
            try:
                with self.bubblewrap.serving(plan["stand_ins"]) as connection:
                    plan["to_observer"] = connection
                    await restrict(self.bubblewrap.pid, steps, low_ports=low_ports, fuse=plan)
            except GatewayError as error:
                failure = str(error)
            else:
                self._has_fuse_root = True
                return
            # Its mounts may be half moved.
            await self.bubblewrap.close()
            self.bubblewrap = Bubblewrap(self._on_message)
            await self.bubblewrap.start(bwrap, self.spec, files)
        await restrict(self.bubblewrap.pid, steps, low_ports=low_ports)
        if failure:
            fuse_root.failures.append(failure)

    async def set_up(self) -> None:
        """Have the observer check the first mounts, and watch them from now on."""
        await self.bubblewrap.set_up(self.spec)
        self._have_changed = self.bubblewrap.watch_mounts()

    def doubt(self) -> None:
        """Have the next `apply` check each mount, even if the layout is the same."""
        self._applied = None

    def have_changed(self) -> bool:
        """Return whether a mount has come or gone since this was last asked."""
        if changed := self._have_changed():
            self.were_changed, self._applied = True, None
        return changed

    async def apply(self) -> None:
        """Add the mounts and guards that the layout calls for and the sandbox lacks."""
        # With no observer, a new protected name may be the command's work, so revert it first.
        self.restore_guarded()
        if self._applied is self.spec.layout:
            return
        async with self._restricting:
            self.restore_guarded()
            layout = self.spec.layout
            if self._applied is layout:
                return
            await self._grow(layout)
            kinds, gone = self._changed_kinds(layout), layout.unguarded() - self._guarded
            self._told = layout
            if gone or kinds:
                self._guarded |= gone
                self._unobserved_guard.add(gone if not self.spec.profile.observe else ())
                news = {"type": "layout", "paths": sorted(gone), "kinds": kinds}
                await self.bubblewrap.ask(news)
            # A name that has only just been made may have been covered read-only meanwhile.
            shadows = [path for path, kind in kinds.items() if kind == view.SHADOW]
            await add_missing(self.bubblewrap.pid, layout, shadows)
            covers = (view.SECRET, view.PROTECTED, view.SHADOW)
            added = [path for path, kind in kinds.items() if kind in covers]
            self.is_outgrown |= self._is_shared() and is_bypassed(self.bubblewrap.pid, added)
            self._applied, self.applied_at = layout, time.monotonic()

    def _changed_kinds(self, layout: Layout) -> dict[str, str | None]:
        """Return what the observer must learn: each changed mount's kind, or None if it is gone."""
        earlier, now = self._kinds, dict(layout.kinds)
        # One that is needed no more still stands in the way, until the broker removes its path.
        fixed = (view.PINNED, view.PROTECTED)
        if needless := {path for path in earlier.keys() - now.keys() if earlier[path] in fixed}:
            now |= {path: earlier[path] for path in needless & mount_points(self.bubblewrap.pid)}
        self._kinds = now
        return {path: now.get(path) for path, _ in earlier.items() ^ now.items()}

    async def _grow(self, layout: Layout) -> None:
        """Show the session's sandbox what a new one would show."""
        if not self._is_shared() or self._told is layout or self._told == layout:
            return
        gains = growth(self._told, layout, mount_points(self.bubblewrap.pid))
        self.is_outgrown |= gains is None
        try:
            if gains is not None:
                if any(layout.kinds[path] == view.WRITE for _, path, _ in gains.shown):
                    self._add_mark(layout)
                make_mount_points(layout)
                if self._has_fuse_root and gains.places:
                    await self.bubblewrap.ask({"type": "places", "places": gains.places})
                    gains = replace(gains, places=[])
                await restrict(self.bubblewrap.pid, (), gains=gains)
        except (GatewayError, OSError) as error:
            log.warning("a running sandbox could not be extended", cause=str(error))
            self.is_outgrown = True

    def renew_guarded(self) -> list[str]:
        """Return the names that need a guard now, and forget the others."""
        self._guarded = self.spec.layout.unguarded()
        return sorted(self._guarded)

    def guard_unobserved(self) -> None:
        """Note the state of the guarded names, before a command that has no observer."""
        self._unobserved_guard = guard.Guard(self._guarded)

    def end_guard(self) -> None:
        """Check the guarded names a last time, once no process is left."""
        self.restore_guarded()
        self._unobserved_guard = guard.Guard(())

    def restore_guarded(self) -> None:
        """Revert changes to protected names, which nothing stopped if there is no observer."""
        for path, state in self._unobserved_guard.changes().items():
            guard.put_back(path, state)
            if call := self._calls.only_one():
                for collector in call.collectors:
                    collector.record_reverted(path)
            else:
                self._calls.tell(f"A change to {path}, which is protected, was undone.")
