"""The sandbox that a session's commands share, for as long as it is lent or holds a process.

What a command leaves running there lasts until the session ends or has long been idle.
"""

import asyncio
import contextlib
import time
from pathlib import Path

import msgspec

from twogate.config.settings import Profile
from twogate.isolation.plan.private_folders import NEWS
from twogate.isolation.sandbox.sandbox import Sandbox
from twogate.model import Caller

_MOST_FOR_ONE = 32
"""How many of one principal's sessions may keep processes. Each costs a dozen descriptors."""


class Session(msgspec.Struct, eq=False):
    """A session, by its private folder, and its shared sandbox."""

    folder: Path
    caller: Caller
    sandbox: Sandbox
    used_at: float = msgspec.field(default_factory=time.monotonic)


def only_adds(new: Profile, old: Profile) -> bool:
    """Return whether a sandbox can go from one profile to another while its processes run."""
    fixed = ("isolated", "writes_workspace", "host_network", "sockets", "observe", "credentials")
    # The routes to brokered hosts, and the authority behind them, are set up when it starts.
    added = new.access - old.access
    if old.access - new.access or added.credentials or added.registries:
        return False
    return all(getattr(new, key) == getattr(old, key) for key in fixed) and all(
        set(getattr(old, key)) <= set(getattr(new, key))
        for key in ("read", "write", "network", "env")
    )


class SharedSandboxes:
    """The shared sandboxes of one pool."""

    def __init__(self, idle: float) -> None:
        self._idle = idle
        self.sessions: dict[Path, Session] = {}
        self.is_outdated = False
        """Whether a newer config is in force, so that this pool's last calls leave nothing."""
        self._expiring: asyncio.Task[None] | None = None
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def have_processes(self) -> bool:
        return any(each.sandbox.is_active for each in self.sessions.values())

    def add(self, session: Session) -> None:
        self.sessions[session.folder] = session
        if self._expiring is None or self._expiring.done():
            self._expiring = asyncio.create_task(self._expire())

    def touch(self, folder: Path) -> None:
        if session := self.sessions.get(folder):
            session.used_at = time.monotonic()

    def remove_if_unused(self, folder: Path) -> Sandbox | None:
        """Give up a session's sandbox if it is neither lent nor holds a process."""
        sandbox = session.sandbox if (session := self.sessions.get(folder)) else None
        if sandbox is None or len(sandbox.calls) or sandbox.is_active:
            return None
        return self.sessions.pop(folder).sandbox

    async def make_room(self, caller: Caller) -> None:
        """End the processes of a principal's idlest session, if too many have some."""
        own = [s for s in self.sessions.values() if s.caller.principal.id == caller.principal.id]
        if len(unlent := [each for each in own if not len(each.sandbox.calls)]) > _MOST_FOR_ONE:
            idlest = min(unlent, key=lambda each: each.used_at)
            await self.end(idlest.folder, "since too many sessions had processes")

    async def _expire(self) -> None:
        while self.sessions:
            due = min(each.used_at for each in self.sessions.values()) + self._idle
            await asyncio.sleep(due - time.monotonic())
            for session in tuple(self.sessions.values()):
                if len(session.sandbox.calls):
                    self.touch(session.folder)
                elif time.monotonic() >= session.used_at + self._idle:
                    await self.end(session.folder, "since the session was idle for so long")

    async def end(self, folder: Path, why: str | None) -> None:
        """End what a session's commands left, and share its sandbox no more.

        The model is told `why`. None means that the session is over, and ends running calls too.
        """
        if session := self.sessions.pop(folder, None):
            closing = asyncio.create_task(_end(session, why))
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            await asyncio.shield(closing)

    async def end_all(self, why: str) -> None:
        await asyncio.gather(*(self.end(each, why) for each in self.sessions), *self._closing)

    async def aclose(self) -> None:
        if self._expiring:
            self._expiring.cancel()
        await self.end_all("since its gateway exited")


async def _end(session: Session, why: str | None) -> None:
    sandbox = session.sandbox
    await sandbox.retire(why)
    if why and any(call.is_running for call in sandbox.calls):
        sandbox.calls.tell(
            f"New commands run in a new sandbox, {why}. They cannot reach the commands that were "
            "running then: stop those, and start them again."
        )
    if why:
        leave_news(sandbox, session.folder)
    if not len(sandbox.calls):
        await sandbox.close()


def leave_news(sandbox: Sandbox, folder: Path) -> None:
    """Keep what the model has not been told for the session's next sandbox, in any gateway."""
    if news := sandbox.calls.news:
        sandbox.calls.news = []
        with contextlib.suppress(OSError):
            folder.mkdir(exist_ok=True)
            with (folder / NEWS).open("ab") as file:
                file.write("".join(f"{each}\0" for each in news).encode(errors="replace"))


def collect_news(sandbox: Sandbox, folder: Path) -> None:
    with contextlib.suppress(OSError):
        news = (folder / NEWS).read_text("utf-8")
        (folder / NEWS).unlink()
        for sentence in filter(None, news.split("\0")):
            sandbox.calls.tell(sentence)
