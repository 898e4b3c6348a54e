"""The bubblewrap process, and the two sockets to the observer inside it."""

import asyncio
import contextlib
import json
import os
import select
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence

from twogate.diagnostics import log
from twogate.errors import GatewayError
from twogate.isolation.inside import init, masks, request, view
from twogate.isolation.inside.channel import Channel, Message
from twogate.isolation.plan.layout import EMPTY_FOLDER, NO_FILE, OWN_FILES, SPARE_ROOT, SandboxSpec
from twogate.isolation.sandbox.children import kill_child
from twogate.isolation.sandbox.masks import mask_file
from twogate.isolation.sandbox.pipes import OutputPipe
from twogate.masking.truncation import ClippedOutput

# Importing it here also leaves it compiled, which it could not be in its read-only mount.
_INSIDE = os.path.dirname(os.path.realpath(init.__file__))
_BOOT = f"import sys; sys.path.append({OWN_FILES!r}); from inside.init import main; main()"
_START_WITHIN, _ANSWER_WITHIN, _END_WITHIN = 20, 10, 2


def _unnamed_file(stack: contextlib.ExitStack, content: str) -> int:
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.write(os.fsencode(content))
    file.seek(0)
    return file.fileno()


def _options(spec: SandboxSpec, files: Mapping[str, int]) -> Iterator[str]:
    mask = mask_file(spec.state, observed=spec.profile.observe)
    yield from ("--unshare-all", "--unshare-user", "--cap-drop", "ALL")
    yield from ("--die-with-parent", "--new-session", "--as-pid-1", "--chdir", "/")
    if spec.profile.host_network:
        yield "--share-net"
    yield from spec.layout.arguments(mask)
    yield from ("--ro-bind", _INSIDE, f"{OWN_FILES}/inside", "--dir", SPARE_ROOT)
    yield from ("--tmpfs", EMPTY_FOLDER, "--remount-ro", EMPTY_FOLDER)
    yield from ("--ro-bind", "/dev/null", NO_FILE, "--ro-bind", mask, masks.MASK)
    yield from ("--symlink", f"twogate-{os.urandom(16).hex()}", request.ADDRESS)
    for path, descriptor in files.items():
        yield from ("--ro-bind-data", str(descriptor), path)
    yield from ("--tmpfs", "/dev/shm", "--remount-ro", "/dev")
    if os.geteuid() == 0:
        # Root owns the kernel's files in /proc, and needs no capability to change them.
        yield from ("--remount-ro", "/proc")


def _setup(spec: SandboxSpec) -> Message:
    layout, of_workspace = spec.layout, view.covering(spec.layout.mounts, spec.workspace)
    installed = (p for p, m in layout.mounts.items() if m.kind == view.READ or m.overlay)
    return {
        "installed": [path for path in installed if path != of_workspace],
        "observe": spec.profile.observe,
        "host_network": spec.profile.host_network,
        "kinds": layout.kinds,
        "identities": {path: mount.identity for path, mount in layout.mounts.items()},
        "guarded": sorted(layout.guarded),
        "sockets": layout.sockets,
        "secret_names": layout.secret_names,
    }


class Bubblewrap:
    """Starts bubblewrap and exchanges messages with the observer. Events go to `on_event`."""

    pid: int
    """The observer's process id on the host."""

    def __init__(self, on_event: Callable[[Message], None]) -> None:
        self._on_event = on_event
        self._loop = asyncio.get_running_loop()
        self._resources = contextlib.ExitStack()
        self._process: asyncio.subprocess.Process | None = None
        self._stderr = ClippedOutput(2000)
        self._asking = asyncio.Lock()
        self._readable = select.poll()
        self.reply: asyncio.Future[Message | None] = self._loop.create_future()
        """The observer's answer to a step of its set-up, or None if it has gone."""
        self.lost: asyncio.Future[None] = self._loop.create_future()
        self.alive = self._is_set_up = False

    async def start(
        self, bwrap: Sequence[str], spec: SandboxSpec, files: Mapping[str, str]
    ) -> None:
        """Start bubblewrap and wait for the observer. `files` maps sandbox paths to their text."""
        errors = self._errors = OutputPipe(self._stderr.add)
        self._resources.callback(errors.close)
        with contextlib.ExitStack() as inherited:
            self._channel, channel = self._pair(inherited)
            self._service, service = self._pair(inherited)
            info = _unnamed_file(self._resources, "")
            data = {path: _unnamed_file(inherited, text) for path, text in files.items()}
            options = _unnamed_file(
                inherited, "".join(f"{word}\0" for word in _options(spec, data))
            )
            python = os.path.realpath(sys.executable)
            self._process = await asyncio.create_subprocess_exec(
                *(*bwrap, "--args", str(options), "--info-fd", str(info), "--"),
                *(python, "-I", "-S", "-X", "utf8", "-c", _BOOT, str(channel), str(service)),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.DEVNULL,
                stderr=errors.writer,
                pass_fds=(options, info, channel, service, *data.values()),
                env={},
                start_new_session=True,
            )
        self.alive = True
        self._readable.register(self._channel.connection, select.POLLIN)
        self._loop.add_reader(self._channel.connection, self.drain)
        self._resources.callback(self._loop.remove_reader, self._channel.connection)
        await self._until_ready()
        self.pid = json.loads(os.pread(info, 4096, 0))["child-pid"]

    @contextlib.contextmanager
    def serving(self, stand_ins: Sequence[str]) -> Iterator[int]:
        """Have the observer serve these folders. Yield a socket on which it awaits /dev/fuse."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self.order({"stand_ins": stand_ins}, [theirs.fileno()])
            yield ours.fileno()

    async def set_up(self, spec: SandboxSpec) -> None:
        """Send the layout to the observer, which checks that all its mounts are in place."""
        with contextlib.ExitStack() as inherited:
            self.reply = self._loop.create_future()
            self.order({}, [_unnamed_file(inherited, json.dumps(_setup(spec)))])
        await self._until_ready()
        self._is_set_up = True

    async def _until_ready(self) -> None:
        # bubblewrap fails with the same exit status as any tool, so only "ready" proves a start.
        await asyncio.wait([self.reply], timeout=_START_WITHIN)
        if not self.reply.done() or self.reply.result() is None:
            cause = self.error_output()
            raise GatewayError(f"the sandbox did not start ({cause}); run `twogate doctor`")

    def error_output(self) -> str:
        self._errors.read()
        return self._stderr.text().strip() or "it gave no reason"

    def _pair(self, inherited: contextlib.ExitStack) -> tuple[Channel, int]:
        ours, theirs = socket.socketpair()
        channel = self._resources.enter_context(contextlib.closing(Channel(ours)))
        return channel, inherited.enter_context(theirs).fileno()

    def watch_mounts(self) -> Callable[[], bool]:
        """Return a function that says whether the sandbox's mounts changed since its last call."""
        table, changes = os.open(f"/proc/{self.pid}/mountinfo", os.O_RDONLY), select.poll()
        self._resources.callback(os.close, table)
        changes.register(table, select.POLLPRI)
        return lambda: bool(changes.poll(0))

    def order(self, message: Message, fds: Sequence[int] = ()) -> None:
        """Send the observer an order. What comes of it arrives as events."""
        try:
            self._channel.send(message, fds)
        except OSError as error:
            self._mark_lost()
            raise GatewayError(f"the sandbox ended before the command began ({error})") from error

    def drain(self) -> None:
        """Handle all the messages that the observer has sent so far."""
        if not self.alive or not (self._channel.has_message() or self._readable.poll(0)):
            return
        while self.alive:
            try:
                message = self._channel.receive(wait=False)
            except BlockingIOError:
                return
            except (EOFError, ValueError, OSError):
                self._loop.remove_reader(self._channel.connection)
                if self._is_set_up:
                    log.error("a sandbox was lost", cause=self.error_output())
                self._mark_lost()
                return
            if message["type"] != "ready":
                self._on_event(message)
            elif not self.reply.done():
                self.reply.set_result(message)

    def _mark_lost(self) -> None:
        self.alive = False
        for waiting in (self.reply, self.lost):
            if not waiting.done():
                waiting.set_result(None)

    async def ask(self, message: Message) -> list[int]:
        """Make a request while a command runs. Returns descriptors, or raises OSError."""
        # Once asked, the answer must be read, or the next asker would get it.
        return await asyncio.shield(self._ask(message))

    async def _ask(self, message: Message) -> list[int]:
        async with self._asking:
            try:
                self._service.send(message)
                connection, answered = self._service.connection.dup(), asyncio.Event()
                with connection:
                    self._loop.add_reader(connection, answered.set)
                    try:
                        await asyncio.wait_for(answered.wait(), _ANSWER_WITHIN)
                    finally:
                        self._loop.remove_reader(connection)
                answer = self._service.receive(wait=False)
            except EOFError:
                raise BrokenPipeError("the sandbox has ended") from None
        if answer["error"]:
            raise OSError(answer["error"], os.strerror(answer["error"]))
        return list(answer["fds"])

    async def close(self) -> None:
        self._mark_lost()
        self._resources.close()
        if self._process is None:
            return
        # The observer exits when its sockets close, and bubblewrap once the sandbox is empty.
        try:
            await asyncio.wait_for(self._process.wait(), _END_WITHIN)
        except TimeoutError:
            kill_child(self._process)
            await self._process.wait()
