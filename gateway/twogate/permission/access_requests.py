"""Puts the access that a call would gain to the policy, each thing as an action of its own."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.config.settings import HostRule
from twogate.model import Access, Action, Decision, JsonObject, Rule, Ruling
from twogate.permission.policy.active import Policy
from twogate.stages import Judged
from twogate.views.access import access_phrases

MORE_ACCESS = Rule("more-access", "The sandbox would stop this call without more access.")


def asking_for_access(ruling: Ruling) -> Ruling:
    """Only a person widens the sandbox, so no `allow` passes a request for access."""
    is_open = ruling.decision is Decision.ALLOW or (
        ruling.decision is Decision.ASK and not ruling.rules
    )
    if ruling.action.kind != "access" or not is_open:
        return ruling
    return Ruling(ruling.action, Decision.ASK, (MORE_ACCESS,))


def access_actions(access: Access, paths: Paths) -> tuple[Action, ...]:
    return tuple(_action(key, thing, paths) for key, thing in access.items())


def _action(key: str, thing: str, paths: Paths) -> Action:
    (summary,) = access_phrases({key: [thing]})
    facts: JsonObject = {"key": key, "target": thing, "summary": summary}
    if key in ("read", "write", "sockets"):
        of_file = paths.action("read", thing).facts
        facts |= {name: of_file[name] for name in ("path", "in_workspace", "secret")}
    elif key == "hosts":
        facts |= vars(HostRule.of(thing))
    return Action("access", facts)


def access_in(actions: Iterable[Action]) -> Access:
    """The inverse of `access_actions`. Actions of other kinds are left out."""
    return Access.of((a.facts["key"], a.facts["target"]) for a in actions if a.kind == "access")


async def rulings_on(
    policy: Policy, judged: Judged, access: Access, paths: Paths, *, or_outright: bool
) -> list[Ruling]:
    """Return the policy's own ruling on each thing, were the call to ask for it.

    With `or_outright`, a thing is also denied if a rule would deny a call that named it.
    """
    requests = access_actions(access, paths)
    outright = [(request, plain) for request in requests for plain in _outright(request, paths)]
    own = [action for action in judged.actions if action.kind != "access"]
    facts, command_args = judged.policy_input, judged.command_args
    rulings = (await policy.decide(facts, [*own, *requests], command_args)).rulings[len(own) :]
    if not (or_outright and outright):
        return list(rulings)
    actions = [*own, *(plain for _, plain in outright)]
    theirs = (await policy.decide(facts, actions, command_args)).rulings[len(own) :]
    denials = {
        id(request): replace(ruling, action=request)
        for (request, _), ruling in zip(outright, theirs, strict=True)
        if ruling.decision is Decision.DENY and ruling.rules
    }
    return [denials.get(id(request), own) for request, own in zip(requests, rulings, strict=True)]


def _outright(request: Action, paths: Paths) -> Iterator[Action]:
    """Yield the actions of a call that does in plain words what this access lets it do."""
    facts = request.facts
    if facts["key"] in ("read", "write") and not facts["secret"]:
        # A rule about what lies in a folder may well end its path with a slash.
        for path in (facts["path"], *[f"{facts['path']}/-"] * os.path.isdir(facts["path"])):
            yield paths.action(facts["key"], path)
    elif facts["key"] == "hosts" and facts["host"] != "*":
        hosts = ("localhost", "127.0.0.1") if facts["host"] == "localhost" else (facts["host"],)
        yield from (Action("connect", {"host": h, "port": facts["port"] or 443}) for h in hosts)
