"""The MCP clients of one gateway, and the notifications to them that belong to no request."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from twogate.masking import masked
from twogate.mcp.peers import Client, Peer
from twogate.model import Caller, JsonObject
from twogate.tools.upstream.tasks import BackgroundTasks


@dataclass(frozen=True)
class Requester:
    """The caller behind a request to a server, with its MCP client if it has one."""

    caller: Caller
    peer: Peer | None = None
    log_level: str | None = None
    """The level that its client last set."""

    @property
    def owner(self) -> object:
        """The key that decides which stateful session of a server this request uses."""
        return self.peer.client if self.peer else (self.caller.principal.id, self.caller.session_id)


class Clients:
    """The connected clients and their log levels."""

    def __init__(self) -> None:
        self.log_levels: WeakKeyDictionary[Client, str] = WeakKeyDictionary()
        self._attached: dict[object, Client] = {}
        self._queued: set[tuple[Client, str, object]] = set()
        self._background = BackgroundTasks()

    def requester(self, caller: Caller, peer: Peer | None) -> Requester:
        return Requester(caller, peer, self.log_levels.get(peer.client) if peer else None)

    def attach(self, client: Client) -> None:
        self._attached[client] = client

    def detach(self, client: Client) -> None:
        self._attached.pop(client, None)
        self.log_levels.pop(client, None)

    def announce(self, method: str, only: object = None) -> None:
        """Notify every client, or `only` one."""
        for key, client in self._attached.items():
            if only is None or only is key:
                self.tell(client, method, {})

    def tell(self, client: Client, method: str, params: JsonObject) -> None:
        """Notify a client in the background, unless the same notification is still being sent."""
        key = (client, method, params.get("uri"))
        if key not in self._queued:
            self._queued.add(key)
            task = self._background.start(client.notify(method, masked(params)))
            task.add_done_callback(lambda _: self._queued.discard(key))

    async def aclose(self) -> None:
        await self._background.aclose()
