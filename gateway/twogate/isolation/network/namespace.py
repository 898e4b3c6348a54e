"""The ways in and out of a sandbox's empty network namespace.

The observer opens listeners in there and hands them over, and the gateway serves them: one as
the egress proxy, and one for each of the host's loopback ports that the sandbox may reach. A
sandbox with the host's network gets listeners only for its brokered hosts.
"""

import asyncio
import contextlib
import errno
import fcntl
import functools
import os
import socket
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path

from twogate.config.settings import HostRule, Profile
from twogate.isolation import egress, listeners
from twogate.isolation.git_wishes import with_remote
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.git_clients import wish_of
from twogate.isolation.network.clients import process_behind
from twogate.isolation.network.java import Java
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.peers import Stream, relay
from twogate.isolation.network.proxy import Proxy
from twogate.isolation.network.proxy_messages import Target
from twogate.isolation.network.router import Router
from twogate.isolation.requester import Requester
from twogate.isolation.toolchains import PROXY_VARIABLES
from twogate.model import Blocked

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
Ask = Callable[[Message], Awaitable[list[int]]]

LOOPBACK = ("127.0.0.1", "::1")
PROXY_PORT = 61080
"""Known before a sandbox starts, so that files can name it. Linux gives no client this port."""
# Each costs the gateway two descriptors, which one command must not be able to use up.
_MOST_CONNECTIONS = 256
_MOST_DETOURS = 64


class PublishedPorts:
    """The ports that a session's usual commands have published, whichever gateway runs them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, port: int) -> contextlib.ExitStack:
        """Announce a port until the result is closed. This is a lock, so a crash withdraws it."""
        self._folder.mkdir(exist_ok=True)
        stack = contextlib.ExitStack()
        fcntl.flock(stack.enter_context((self._folder / str(port)).open("w")), fcntl.LOCK_EX)
        return stack

    def is_empty(self) -> bool:
        return not os.access(self._folder, os.F_OK)

    def ports(self) -> Iterator[int]:
        for lock_file in self._folder.glob("*"):
            with lock_file.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield int(lock_file.name)


def listed_loopback(rules: Iterable[HostRule]) -> Iterator[tuple[str, int | None]]:
    """Yield the loopback addresses that rules list, each with its port if it has one."""
    for rule in rules:
        for address in egress.addresses_of(rule.host):
            if address.is_loopback:
                yield str(address), rule.port


def _loopback_places(rules: Iterable[HostRule]) -> set[tuple[str, int]]:
    listed = set(listed_loopback(rules))
    places = {(host, port) for host, port in listed if port is not None}
    # Of `localhost`, take the address that the host serves, or clients would try the other.
    if any(port is None or host == LOOPBACK[1] for host, port in listed):
        live = {(host, port) for host, port, _ in listeners.on_loopback()}
        places = {place for place in places if place[0] != LOOPBACK[1] or place in live}
        places |= {(host, port) for host, port in live if (host, None) in listed}
    return places


class Network:
    """One sandbox's proxy, its published ports, and its mirrors of the host's loopback ports."""

    def __init__(
        self,
        profile: Profile,
        pid: int,
        ask: Ask,
        published_ports: PublishedPorts,
        requester_at: Callable[[listeners.Ends], Callable[[], Requester]],
        router: Router | None,
        onward: Callable[[], Onward],
        java: Java,
    ) -> None:
        """`onward` is first called once there is a proxy."""
        self.router, self._onward, self._java = router, onward, java
        self.profile, self._pid, self._ask = profile, pid, ask
        self.is_announced = False
        """Whether the session's other sandboxes may reach the ports that this one publishes."""
        self._published_ports, self._requester_at = published_ports, requester_at
        self._proxy: asyncio.Server | None = None
        self._mirrors: dict[tuple[str, int], tuple[asyncio.Server, int]] = {}
        self._published: dict[int, contextlib.ExitStack] = {}
        self._connections: set[asyncio.Task[object]] = set()
        self._updating = asyncio.Lock()
        self._unpublished: dict[int, str] = {}
        self._reported: set[int] = set()

    def served(self) -> dict[int, str]:
        """Return the ports that commands themselves listen on, each with its address."""
        if self.profile.host_network:
            return {}
        ours = {inode for _, inode in self._mirrors.values()}
        if self._proxy:
            ours.add(os.fstat(self._proxy.sockets[0].fileno()).st_ino)
        found = listeners.on_loopback(self._pid)
        return {port: host for host, port, inode in found if inode not in ours}

    async def open_proxy(self) -> dict[str, str]:
        """Start the proxy if any host is in reach. Return the variables that point to it."""
        if not (self.profile.network or self.router):
            return {}
        if self._proxy is None:
            await asyncio.to_thread(self._onward)
            listen = functools.partial(self._listen_inside, LOOPBACK[0], serve=self._serve_proxy)
            try:
                self._proxy, _ = await listen(0 if self.profile.host_network else PROXY_PORT)
            except OSError:  # a command has taken it
                self._proxy, _ = await listen(0)
        if self.router:
            self.router.on_new_host = self.mirror
        port = self._proxy.sockets[0].getsockname()[1]
        url = f"http://127.0.0.1:{port}"
        names = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), url)
        names["no_proxy"] = "localhost,127.0.0.1,::1"
        if self.profile.host_network and not self.profile.observe:
            names["no_proxy"] = ""  # only the observer can make a detour
        names |= {name.upper(): value for name, value in names.items()}
        names |= dict.fromkeys(PROXY_VARIABLES, url)
        return names | {"NODE_USE_ENV_PROXY": "1"} | self._java.proxy_variables(port)

    async def _serve_proxy(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if proxy := self._proxy_for(writer):
            await proxy.serve((reader, writer))

    def _proxy_for(self, writer: asyncio.StreamWriter) -> Proxy | None:
        near, far = (writer.get_extra_info(end) or ("", 0) for end in ("peername", "sockname"))
        ends = (near[:2], far[:2])
        # On the host's network any process can connect, and none but the sandbox's is served.
        if self.profile.host_network and not process_behind(self._pid, ends):
            return None
        requester = self._requester_at(ends)

        def on_refused(refusal: egress.RefusedError) -> None:
            block, asker = Blocked("network", refusal.target, "network", "proxy"), requester()
            if process := process_behind(self._pid, ends):
                wish = wish_of(process.name, str(process.parent))
                block = with_remote(block, wish, asker.spec)
            asker.report(block)

        rules = None if self.profile.host_network else self.profile.network
        brokering = (self.router, requester) if self.router else None
        return Proxy(rules, on_refused, brokering, self._onward())

    async def publish(self) -> None:
        """Put on the host's loopback whichever of the `listen` ports the command now serves."""
        if not self.profile.listen and not self._published:
            return
        async with self._updating:
            served = {n: host for n, host in self.served().items() if n in self.profile.listen}
            for port in self._published.keys() - served.keys():
                self._published.pop(port).close()
            for port in served.keys() - self._published.keys():
                await self._publish(served[port], port)

    async def _publish(self, host: str, port: int) -> None:
        serve = self._tracked(
            functools.partial(self._forward, lambda: self._connect_inside(host, port))
        )
        with contextlib.ExitStack() as stack:
            for address in LOOPBACK:
                try:
                    stack.callback((await asyncio.start_server(serve, address, port)).close)
                except OSError as error:
                    # A host may have no IPv6, but another's listener there would pass for ours.
                    if address == LOOPBACK[0] or error.errno == errno.EADDRINUSE:
                        self._unpublished[port] = os.strerror(error.errno or 0)
                        return
            if self.is_announced:
                stack.enter_context(self._published_ports.add(port))
            self._published[port] = stack.pop_all()
        self._unpublished.pop(port, None)

    def newly_unpublished(self) -> dict[int, str]:
        """Return, once, each port that could not be published on the host, with the reason."""
        new = {port: why for port, why in self._unpublished.items() if port not in self._reported}
        self._reported, self._unpublished = set(self._unpublished), {}
        return new

    async def mirror(self) -> None:
        """Listen inside on each of the host's loopback ports that the sandbox may now reach."""
        if self.profile.host_network:
            await self._make_detours()
            return
        has_hosts = self.profile.network or self.router or self._mirrors
        if not has_hosts and self._published_ports.is_empty():
            return
        async with self._updating:
            wanted = self._reachable_ports() | self._brokered_ports()
            for place in self._mirrors.keys() - wanted:
                self._mirrors.pop(place)[0].close()
            for place in wanted - self._mirrors.keys():
                serve = functools.partial(self._serve_mirror, place)
                # The command may be using that port itself, or the namespace may have no IPv6.
                with contextlib.suppress(OSError):
                    self._mirrors[place] = await self._listen_inside(*place, serve)

    async def _make_detours(self) -> None:
        """Listen beside each brokered port on loopback. See `inside.detours`."""
        async with self._updating:
            # Or else a host with no port would come to stand for these very listeners.
            ours = {s.sockets[0].getsockname()[:2] for s, _ in self._mirrors.values()}
            ours |= {self._proxy.sockets[0].getsockname()} if self._proxy else set()
            if not (new := self._brokered_ports() - self._mirrors.keys() - ours):
                return
            for place in list(new)[: _MOST_DETOURS - len(self._mirrors)]:
                serve = functools.partial(self._serve_mirror, place)
                with contextlib.suppress(OSError):
                    self._mirrors[place] = await self._listen_inside(place[0], 0, serve)
            ports = {
                f"{host} {port}": server.sockets[0].getsockname()[1]
                for (host, port), (server, _) in self._mirrors.items()
            }
            await self._ask({"type": "detours", "ports": ports})

    def _brokered_ports(self) -> set[tuple[str, int]]:
        places = _loopback_places(self.router.hosts) if self.router else set()
        return {place for place in places if place[1] not in self.profile.listen}

    async def _serve_mirror(
        self, place: tuple[str, int], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        if place not in self._brokered_ports():
            await self._forward(functools.partial(self._reach, *place), reader, writer)
        elif proxy := self._proxy_for(writer):
            await proxy.serve_as((reader, writer), Target(*place))

    async def _reach(self, host: str, port: int) -> Stream:
        # A sibling that has just stopped must not leave a way to the host's own port.
        if (host, port) not in self._reachable_ports():
            raise ConnectionRefusedError
        return await asyncio.open_connection(host, port)

    def _reachable_ports(self) -> set[tuple[str, int]]:
        places = _loopback_places(self.profile.network)
        places = {place for place in places if place[1] not in self.profile.listen}
        siblings = set(self._published_ports.ports()) - self._published.keys()
        return places | {(LOOPBACK[0], port) for port in siblings}

    async def _listen_inside(
        self, host: str, port: int, serve: Handler
    ) -> tuple[asyncio.Server, int]:
        (descriptor,) = await self._ask({"type": "listen", "host": host, "port": port})
        inode = os.fstat(descriptor).st_ino
        listener = socket.socket(fileno=descriptor)
        return await asyncio.start_server(self._tracked(serve), sock=listener), inode

    async def _connect_inside(self, host: str, port: int) -> Stream:
        (descriptor,) = await self._ask({"type": "socket", "host": host})
        connection = socket.socket(fileno=descriptor)
        try:
            connection.setblocking(False)
            await asyncio.get_running_loop().sock_connect(connection, (host, port))
        except BaseException:
            connection.close()
            raise
        return await asyncio.open_connection(sock=connection)

    @staticmethod
    async def _forward(
        connect: Callable[[], Awaitable[Stream]],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        with contextlib.suppress(OSError):
            await relay((reader, writer), await connect())

    def _tracked(self, serve: Handler) -> Handler:
        async def tracked(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.current_task()
            assert task is not None
            self._connections.add(task)
            try:
                if len(self._connections) <= _MOST_CONNECTIONS:
                    with contextlib.suppress(asyncio.CancelledError):
                        await serve(reader, writer)
            finally:
                self._connections.discard(task)
                writer.close()

        return tracked

    def withdraw(self) -> None:
        """Unpublish every port, once no process is left."""
        while self._published:
            self._published.popitem()[1].close()
        self._reported = set()

    def close(self) -> None:
        self.withdraw()
        if self.router:
            self.router.close()
        if self._proxy:
            self._proxy.close()
        for server, _ in self._mirrors.values():
            server.close()
        for task in self._connections:
            task.cancel()
