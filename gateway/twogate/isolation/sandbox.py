"""One bubblewrap sandbox, seen from outside.

Starting one costs far more than a small command does, so a session's calls take turns in it.
"""

import asyncio
import contextlib
import json
import os
import select
import socket
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Self

from twogate.config.settings import Profile
from twogate.errors import GatewayError
from twogate.isolation.cell import Clip, Command, Drain
from twogate.isolation.evidence import Ending, Scene, Witness
from twogate.isolation.inside import guard
from twogate.isolation.inside.channel import Channel, Message
from twogate.isolation.layout import OWN_FILES

_INSIDE = os.path.join(os.path.dirname(os.path.realpath(__file__)), "inside")
_BOOT = f"import sys; sys.path.append({OWN_FILES!r}); from inside.init import main; main()"
_START_WITHIN = 20
# The observer enforces the time limit. This much later the gateway stops waiting for it.
_BACKSTOP = 5


def _memory_file(stack: contextlib.ExitStack, content: str) -> int:
    descriptor = os.memfd_create("twogate")
    stack.callback(os.close, descriptor)
    os.pwrite(descriptor, os.fsencode(content), 0)
    return descriptor


class Sandbox:
    def __init__(self, scene: Scene, env: Mapping[str, str]) -> None:
        self.scene, self.env = scene, env
        self.profile: Profile = scene.profile
        self._loop = asyncio.get_running_loop()
        self._resources = contextlib.ExitStack()
        self._process: asyncio.subprocess.Process | None = None
        self._reply: asyncio.Future[Message | None] = self._loop.create_future()
        self._witnesses: list[Witness] = []
        self._time_limit: float | None = None
        self._guard = guard.Guard(())
        self._usable = False
        self._mount_changes = select.poll()

    @classmethod
    async def open(
        cls, bwrap: str, scene: Scene, env: Mapping[str, str], files: Mapping[str, str]
    ) -> Self:
        """`files` maps paths in the sandbox to their text."""
        sandbox = cls(scene, env)
        try:
            await sandbox._boot(bwrap, files)
        except BaseException:
            await sandbox.close()
            raise
        return sandbox

    async def _boot(self, bwrap: str, files: Mapping[str, str]) -> None:
        complaints = Clip(2000)
        errors = self._resources.enter_context(contextlib.closing(Drain(complaints.add)))
        with contextlib.ExitStack() as lent:
            self._channel, channel = self._pair(lent)
            self._service, service = self._pair(lent)
            info = _memory_file(self._resources, "")
            data = {path: _memory_file(lent, text) for path, text in files.items()}
            options = _memory_file(lent, "".join(f"{word}\0" for word in self._options(data)))
            python = os.path.realpath(sys.executable)
            self._process = await asyncio.create_subprocess_exec(
                *(bwrap, "--args", str(options), "--info-fd", str(info), "--"),
                *(python, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(channel), str(service)),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=errors.writer,
                pass_fds=(options, info, channel, service, *data.values()),
                env={},
                start_new_session=True,
            )
        self._loop.add_reader(self._channel.connection, self._drain)
        self._resources.callback(self._loop.remove_reader, self._channel.connection)
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self._channel.send, self._setup())
        # bubblewrap fails with the same exit status as any tool, so only this word counts.
        await asyncio.wait([self._reply], timeout=_START_WITHIN)
        if not self._reply.done() or self._reply.result() is None:
            errors.read()
            cause = complaints.text().strip() or "it gave no reason"
            raise GatewayError(f"the sandbox did not start ({cause})")
        self.pid: int = json.loads(os.pread(info, 4096, 0))["child-pid"]
        table = os.open(f"/proc/{self.pid}/mountinfo", os.O_RDONLY)
        self._resources.callback(os.close, table)
        self._mount_changes.register(table, select.POLLPRI)
        self._usable = True

    def _pair(self, lent: contextlib.ExitStack) -> tuple[Channel, int]:
        ours, theirs = socket.socketpair()
        channel = self._resources.enter_context(contextlib.closing(Channel(ours)))
        return channel, lent.enter_context(theirs).fileno()

    def _options(self, data: Mapping[str, int]) -> Iterator[str]:
        yield from ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
        yield from ("--as-pid-1", "--chdir", "/")
        if self.profile.host_network:
            yield "--share-net"
        yield from self.scene.layout.arguments(observed=self.profile.observe)
        yield from ("--ro-bind", _INSIDE, f"{OWN_FILES}/inside")
        for path, descriptor in data.items():
            yield from ("--ro-bind-data", str(descriptor), path)
        yield from ("--tmpfs", "/dev/shm", "--remount-ro", "/dev")

    def _setup(self) -> Message:
        layout = self.scene.layout
        return {
            "observe": self.profile.observe,
            "kinds": layout.kinds,
            "identities": {path: mount.identity for path, mount in layout.mounts.items()},
            "guarded": sorted(layout.guarded),
            "sockets": layout.sockets,
        }

    def _drain(self) -> None:
        while True:
            try:
                message = self._channel.receive(wait=False)
            except BlockingIOError:
                return
            except (EOFError, ValueError, OSError):
                self._loop.remove_reader(self._channel.connection)
                self._usable = False
                self._answer(None)
                return
            if message["type"] in ("ready", "finished"):
                self._answer(message)
            else:
                for witness in self._witnesses:
                    witness.hear(message)

    def _answer(self, message: Message | None) -> None:
        if not self._reply.done():
            self._reply.set_result(message)

    def is_reusable(self) -> bool:
        """Replacing a file on the host takes the mount off it, and so changes the table."""
        if self._usable:
            self._drain()
            self._usable &= self._reply.done() and not self._mount_changes.poll(0)
        return self._usable

    async def start(self, command: Command) -> None:
        self._time_limit = self.profile.limits.time if command.timed else None
        self._reply = self._loop.create_future()
        if not self.profile.observe:
            self._guard = guard.Guard(self.scene.layout.guarded)
        request = {
            "argv": list(command.argv),
            "cwd": command.cwd,
            "env": dict(command.env),
            "terminal": command.terminal,
            "limits": asdict(self.profile.limits) | {"time": self._time_limit},
        }
        try:
            self._channel.send(request, command.stdio)
        except OSError as error:
            self._usable = False
            raise GatewayError(f"the sandbox ended before the command began ({error})") from error

    async def wait(self) -> Ending:
        await asyncio.wait([self._reply], timeout=self._time_limit and self._time_limit + _BACKSTOP)
        if self._reply.done() and (reply := self._reply.result()):
            self._usable &= reply["limit"] is None
            self._restore_guarded()
            return Ending(reply["code"], reply["limit"], tuple(map(" ".join, reply["ended"])))
        late = not self._reply.done()
        await self.close()
        return Ending(137, "time") if late else Ending(None)

    def _restore_guarded(self) -> None:
        """With no observer, nothing stopped a command from making a protected name."""
        changes, self._guard = self._guard.changes(), guard.Guard(())
        for path, state in changes.items():
            guard.put_back(path, state)
            for witness in self._witnesses:
                witness.undone(path)

    @contextlib.contextmanager
    def watch(self, request: str) -> Iterator[Witness]:
        self._drain_if_open()
        witness = Witness(self.scene, request, self.env)
        self._witnesses.append(witness)
        if len(self._witnesses) > 1:
            for overlapping in self._witnesses:
                overlapping.uncertain = True
        try:
            yield witness
        finally:
            # A refusal is sent before its process goes on, so it is here by the time of the answer.
            self._drain_if_open()
            self._witnesses.remove(witness)

    def _drain_if_open(self) -> None:
        if self._process is not None:
            self._drain()

    async def close(self) -> None:
        process, self._process, self._usable = self._process, None, False
        self._resources.close()
        self._answer(None)
        if process is None:
            return
        # The observer exits when its sockets close, and bubblewrap once the sandbox is empty.
        try:
            await asyncio.wait_for(process.wait(), 2)
        except TimeoutError:
            process.kill()
            await process.wait()
        finally:
            self._restore_guarded()
