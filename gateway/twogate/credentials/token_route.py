"""The route that gives a request one of the config's `credentials`, if the policy lets it."""

import asyncio
import hashlib
import time

from twogate.config.settings import Credential
from twogate.credentials import placeholders
from twogate.credentials.outside import Outside
from twogate.credentials.request_actions import LARGEST_READ, actions_of, check_no_override
from twogate.credentials.values import value_of
from twogate.errors import GatewayError
from twogate.isolation import egress
from twogate.isolation.half_done import as_repeat
from twogate.isolation.network import clients
from twogate.isolation.network.exchange import Reply, Request
from twogate.isolation.network.routes import Brokering, RefusedRequestError, Route
from twogate.model import Access, Blocked, Decision

_FRESH_FOR = 300.0


class TokenRoute(Route):
    """Takes each request that bears a placeholder towards one of that credential's hosts."""

    def __init__(self, brokering: Brokering) -> None:
        settings = brokering.settings
        self._credentials = list(settings.credentials.values())
        self._profiles = [brokering.profile, settings.profiles[settings.profile]]
        self._published = {port for each in settings.profiles.values() for port in each.listen}
        self.hosts = [rule for each in self._credentials for rule in each.hosts]
        self.env = {each.env: placeholders.placeholder_of(each) for each in self._credentials}
        self._outputs: dict[str, tuple[str, float]] = {}
        self._asking = asyncio.Lock()

    def _borne(self, request: Request) -> list[Credential]:
        return [
            credential
            for credential in self._credentials
            if egress.is_listed(credential.hosts, request.host, request.port)
            and placeholders.is_in(request.headers, credential)
        ]

    def takes(self, request: Request) -> bool:
        return request.is_private and bool(self._borne(request))

    async def serve(self, request: Request) -> Reply:
        borne, call = self._borne(request), request.requester.call
        if call is None:
            raise GatewayError("only the agent's commands can use a credential")
        body = await request.body_start(LARGEST_READ + 1)
        check_no_override(request, body)
        actions = [action for each in borne for action in actions_of(request, each.name, body)]
        writes = [each.facts["summary"] for each in actions if not each.facts["read_only"]]
        digest = hashlib.sha256(repr(writes).encode() + body).hexdigest()
        if digest in call.half_done:
            actions = [each if each.facts["read_only"] else as_repeat(each) for each in actions]
        closed = Access(credentials=tuple(each.name for each in borne)) - request.requester.access
        refusal = None
        # A write is judged even now, so that one yes can give both it and the credential.
        if writes or not closed:
            refusal = await call.refusal_of(actions, Decision.ASK if writes else Decision.ALLOW)
        if refusal and not (closed and refusal.lifted_by):
            summary = "; ".join(each.facts["summary"] for each in actions)
            raise RefusedRequestError.by_policy(request, summary, refusal)
        if closed:
            needed = closed | refusal.lifted_by if refusal else closed
            raise RefusedRequestError(
                f"using the credential {', '.join(closed.credentials)} needs a person's approval",
                Blocked("network", request.endpoint, "credentials", "proxy", lifted_by=needed),
            )
        await self._check_server(request)
        for credential in borne:
            value = await self._value(credential, request)
            for host in (request.host, *(rule.host for rule in credential.hosts)):
                request.conceal(credential.name, value, host)
            placeholders.swap(request.headers, credential, value)
        # A reply in parts could hold the value in parts, each too short to be known.
        request.headers.remove("range", "if-range")
        if writes:
            call.sent[digest] = tuple(writes)
        reply = await request.send()
        if 400 <= reply.status < 500:
            call.sent.pop(digest, None)
        if reply.status == 401:
            self._outputs.clear()
        # A session's cookie would be a credential that no rule is asked about.
        reply.headers.remove("set-cookie")
        return reply

    async def _check_server(self, request: Request) -> None:
        """Without TLS, nothing proves that a port on loopback is not the agent's own."""
        if request.scheme == "https":
            return
        shares_loopback = any(profile.host_network for profile in self._profiles)
        if request.port in self._published or (
            shares_loopback and await asyncio.to_thread(clients.is_a_sandboxs, request.port)
        ):
            raise GatewayError(
                f"a sandbox may be serving {request.endpoint}, so it gets no credential"
            )

    async def _value(self, credential: Credential, request: Request) -> str:
        async with self._asking:
            value, until = self._outputs.get(credential.name, ("", 0.0))
            if time.monotonic() >= until:
                value = await value_of(credential, Outside(request.requester))
                if credential.command:
                    self._outputs[credential.name] = value, time.monotonic() + _FRESH_FOR
            return value
