"""An OPA that Twogate pushes its policy to.

Rego cannot see which modules are loaded, so no rule can vouch for them. OPA's cache of prepared
queries can: every write and every restart empties it, and each reply says whether it was hit. So
Twogate asks for a path that nobody else knows (a ticket), then compares what OPA holds with the
program. While queries for that path hit the cache, OPA still holds what was compared.
"""

import random
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import anyio

from twogate.config.settings import OpaSettings
from twogate.errors import ConfigError, GatewayError
from twogate.model import Action, JsonObject, Verdict
from twogate.permission.engines import ENTRY
from twogate.permission.engines.opa.client import (
    Client,
    HungUpError,
    RefusedError,
    UnreachableError,
)
from twogate.permission.engines.opa.program import SETS, NamespacedPolicy
from twogate.permission.policy.active import Policy
from twogate.permission.policy.policy_set import PolicySet
from twogate.permission.rego.syntax import overlap

_CACHE_HIT = "counter_server_query_cache_hit"
_PUSH_TIME = 30.0
_KEPT_SETS = 4
_KEPT_SECONDS = 60


class PushedPolicy(Policy):
    """A policy that is pushed to OPA, and pushed again if it changes there."""

    def __init__(self, chosen: PolicySet, settings: OpaSettings, time_limit: float) -> None:
        self.engine, self._query, self._chosen = "opa", chosen.query, chosen
        self.digest, self.files, self.options = chosen.digest, chosen.files, chosen.options
        self._program = NamespacedPolicy(chosen.program, chosen.data)
        self._client = Client(settings, time_limit)
        # Only the first query after a write misses, so a ticket serves one query at a time.
        self._lock = anyio.Lock(fast_acquire=True)
        self._ticket: str | None = None
        self._last_unreachable = (0.0, "")

    async def _decide(self, actions: Sequence[Action], document: JsonObject) -> Verdict:
        asked = time.monotonic()
        async with self._lock:
            when, why = self._last_unreachable
            # Fail at once, or a queue of calls would wait for a stuck OPA one after another.
            if when > asked:
                raise GatewayError(why)
            try:
                answers = await self._evaluate(document)
            except ConfigError as error:
                raise GatewayError(f"the policy failed: {error}") from None
            except UnreachableError as error:
                self._last_unreachable = (time.monotonic(), str(error))
                raise
        return Verdict(self._query.read(actions, answers), self.digest)

    async def probe(self) -> None:
        """Check OPA with a new ticket, so that no call has to wait for the check."""
        self._ticket = await self._verified_ticket(anyio.current_time() + _PUSH_TIME)

    async def policy_set(self) -> PolicySet:
        return self._chosen

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _evaluate(self, document: JsonObject) -> Any:
        deadline = anyio.current_time() + _PUSH_TIME
        while True:
            # A query that fails or is cut short may have taken the miss, so its ticket is spent.
            reused, self._ticket = self._ticket, None
            ticket = reused or await self._verified_ticket(deadline)
            try:
                reply = await self._ask(ticket, document | {"ticket": ticket})
            except HungUpError:
                if reused:
                    continue
                raise
            except RefusedError as error:
                if reused or (error.file and error.file not in self._program.texts):
                    continue  # The fault may lie in a module that is not ours.
                raise self._as_config_error(error) from None
            if self._was_cached(reply):
                if "result" not in reply:
                    raise GatewayError(f"the policy failed: {ENTRY} is undefined")
                self._ticket = ticket
                return reply["result"]
            if not reused:
                await anyio.sleep(random.uniform(0, 0.1))  # Someone else is writing.

    async def _verified_ticket(self, deadline: float) -> str:
        """Use a new ticket once, check that OPA then holds the program, and return the ticket."""
        with anyio.CancelScope(deadline=deadline):
            while True:
                ticket = f"t{secrets.token_hex(16)}"
                await self._first_use(ticket)
                try:
                    if not await push_if_needed(self._client, self._program):
                        return ticket
                except RefusedError as error:
                    if error.file in self._program.sources:
                        raise self._as_config_error(error) from None
                    raise GatewayError(
                        f"{self._client.name} does not take Twogate's policy: {error.cause}. If "
                        "bundles feed it, give them `roots`, or set policy.opa.push to false"
                    ) from None
        raise UnreachableError(
            f"{self._client.name} did not hold Twogate's policy unchanged within {_PUSH_TIME:g} s: "
            "it is overloaded, something keeps writing to it, or the URL leads to several servers"
        )

    async def _first_use(self, ticket: str) -> None:
        try:
            try:
                reply = await self._ask(ticket, {})
            except HungUpError:
                reply = await self._ask(ticket, {})
        except RefusedError:
            return  # Whatever stands in the entry's place is about to be replaced.
        except GatewayError as error:
            raise UnreachableError(str(error)) from None
        self._was_cached(reply)

    async def _ask(self, ticket: str, document: JsonObject) -> Any:
        path = f"{self._program.home}.entry.decide.{ticket}"
        return await self._client.ask(path, document, metrics="true")

    def _was_cached(self, reply: Any) -> bool:
        try:
            return bool(reply["metrics"][_CACHE_HIT] == 1)
        except (KeyError, TypeError):
            raise UnreachableError(
                f"{self._client.name} does not report {_CACHE_HIT} as OPA 1.x does, so Twogate "
                "cannot tell whose policy it holds"
            ) from None

    def _as_config_error(self, error: RefusedError) -> ConfigError:
        error.cause = error.cause.replace(f"{self._program.root}.", "")
        return error.as_config_error(self._program.sources)


async def push_if_needed(client: Client, program: NamespacedPolicy) -> bool:
    """Push, unless OPA holds exactly this program under its name. Return whether it pushed."""
    listed = await client.policies()
    held = {one["id"]: one["raw"] for one in listed if _touches(one, program)}
    if held == program.texts and await _holds_data(client, program):
        return False
    expected = {*program.texts.items(), *program.outlines.items()}
    if not expected.issuperset(held.items()):
        await _remove(client, held, program.outlines)
        held = {}
    note = {"time": time.time(), "outlines": program.outlines}
    await client.update_or_create_data(note, f"{SETS}/pushed/{program.name}")
    await client.update_or_create_data({"policy": program.data}, f"{SETS}/{program.name}")
    await _clear_old_sets(client, [one["id"] for one in listed])
    for name, text in (*program.outlines.items(), *program.texts.items()):
        if held.get(name) not in (text, program.texts[name]):
            await client.update_policy_from_string(text, name, rego_compat=False)
    return True


def _touches(policy: JsonObject, program: NamespacedPolicy) -> bool:
    package = tuple(part["value"] for part in policy["ast"]["package"]["path"])
    return policy["id"] in program.texts or overlap(package, ("data", SETS, program.name))


async def _holds_data(client: Client, program: NamespacedPolicy) -> bool:
    reply = await client.query_rule({}, f"{program.home}.entry.stored")
    return program.is_data(reply.get("result"))


async def _remove(client: Client, names: Iterable[str], outlines: Mapping[str, str]) -> None:
    """Delete modules in rounds, since OPA keeps a module while another needs it."""
    left, before = list(names), None
    for name in outlines.keys() & left:
        with suppress(RefusedError):
            await client.update_policy_from_string(outlines[name], name, rego_compat=False)
    while len(left) != before:
        before = len(left)
        for name in left[:]:
            with suppress(RefusedError):
                await client.delete_policy(quote(name))
                left.remove(name)


async def _clear_old_sets(client: Client, ids: list[str]) -> None:
    """Remove old sets, which slow every push. A gateway that still uses one pushes it again."""
    # Another gateway may be clearing them too, or someone may have changed the data.
    with suppress(RefusedError, KeyError, TypeError):
        pushed = (await client.query_rule({}, f"{SETS}.pushed"))["result"]
        for name in sorted(pushed, key=lambda name: pushed[name]["time"])[:-_KEPT_SETS]:
            if pushed[name]["time"] < time.time() - _KEPT_SECONDS:
                its = [one for one in ids if one.startswith(f"{SETS}/{name}/")]
                await _remove(client, its, pushed[name]["outlines"])
                await client.delete_data(f"{SETS}/pushed/{quote(name, safe='')}")
                await client.delete_data(f"{SETS}/{quote(name, safe='')}")
