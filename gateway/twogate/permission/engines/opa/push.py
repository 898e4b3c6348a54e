"""Pushes a policy to OPA, and removes those that nobody has pushed for a while."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from urllib.parse import quote

from twogate.model import JsonObject
from twogate.permission.engines.opa.client import Client, RefusedError
from twogate.permission.engines.opa.program import SETS, NamespacedPolicy
from twogate.permission.rego.syntax import overlap

_KEPT_SETS = 4
_KEPT_SECONDS = 60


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
