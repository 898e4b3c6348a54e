"""Routes: what the proxy hands a sandbox's requests to, for the hosts that it brokers."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType

from twogate.config.settings import HostRule, Profile, Settings
from twogate.isolation.network.exchange import Reply, Request
from twogate.isolation.network.roots import Roots
from twogate.isolation.paths import WritableFolders
from twogate.isolation.running_call import Refusal
from twogate.model import Blocked


class RefusedRequestError(Exception):
    """A route refuses a request. The program gets a 403 with `text`, and the call gets `block`."""

    def __init__(self, text: str, block: Blocked) -> None:
        super().__init__(text)
        self.block = block

    @classmethod
    def by_policy(cls, request: Request, summary: str, refusal: Refusal) -> "RefusedRequestError":
        """The error for what `RunningCall.refusal_of` returned."""
        rule = "requests" if refusal.lifted_by else "policy"
        block = Blocked("network", request.endpoint, rule, "proxy", lifted_by=refusal.lifted_by)
        verb = "needs a person's approval" if refusal.lifted_by else "is denied"
        return cls(f"{summary} {verb}, and was not sent. {refusal.reason}".rstrip("."), block)


class Route(ABC):
    """Serves some of one sandbox's requests. The first route that takes a request has it."""

    hosts: Sequence[HostRule]
    """The proxy ends TLS for these, and reaches them at private addresses too."""
    env: Mapping[str, str] = MappingProxyType({})
    """Variables for the sandbox's commands."""

    @abstractmethod
    def takes(self, request: Request) -> bool:
        """Whether a request to one of `hosts` is this route's."""

    @abstractmethod
    async def serve(self, request: Request) -> Reply:
        """Return the reply, usually from `request.send()`.

        Raises RefusedRequestError, or a TwogateError whose message the program may read.
        """


@dataclass(frozen=True)
class Brokering:
    """What the routes of a sandbox are made from."""

    settings: Settings
    profile: Profile
    outside: Mapping[str, str] = field(repr=False)
    """The variables of the agent's shell over the gateway's, with their secrets."""
    writable: WritableFolders
    """With the folders that were added for this call."""
    roots: Roots
    for_agent: bool = True
    """False for a handler and for `twogate run`, whose requests belong to no call."""


RouteSource = Callable[[Brokering], Awaitable[Sequence[Route]]]
