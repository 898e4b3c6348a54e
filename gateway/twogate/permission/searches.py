"""Holding the rules against the files that a call would open or remove with their folder."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.actions.searches.opened_files import OpenedFiles
from twogate.actions.searches.search import FolderRead, Search, TooLargeError
from twogate.actions.unfollowed import unfollowed
from twogate.config.settings import Profile
from twogate.model import Action, Decision, JsonObject, Rule, Ruling
from twogate.permission.policy.active import Policy
from twogate.permission.policy.path_rules import fragments

_SECRET_RULE = "read-secret"
_BATCH = 1000
_MOST_ALIKE = 3


def advised(ruling: Ruling) -> Ruling:
    """Adds to each rule's hint how the search could leave the file out."""
    if (advice := ruling.action.facts.get("advice")) is None:
        return ruling
    # That rule's own hint is to try no other way.
    hints = ("" if rule.id == _SECRET_RULE else rule.hint or "" for rule in ruling.rules)
    pairs = zip(ruling.rules, hints, strict=True)
    rules = tuple(replace(rule, hint=f"{hint} {advice}".lstrip()) for rule, hint in pairs)
    return replace(ruling, rules=rules)


async def with_searched_files(
    policy: Policy, facts: JsonObject, actions: Sequence[Action], paths: Paths, profile: Profile
) -> tuple[Action, ...]:
    """The call's own actions, and one for some of the files that a rule objects to."""
    folders = [(at, each) for at, each in enumerate(actions) if isinstance(each, FolderRead)]
    if not folders:
        return tuple(actions)
    own, found, alike = list(actions), list[Action](), Counter[object]()
    named = {kind: fragments(policy.files, kind) for kind in ("read", "write")}
    opened_files = OpenedFiles(paths, profile, actions, named)
    try:
        for at, folder in folders:
            for search in folder.searches:
                if not opened_files.needs_listing(folder, search):
                    continue
                reads = await asyncio.to_thread(opened_files.files, folder, search)
                if not (stopped := await _stopped(policy, facts, folder, reads)):
                    continue
                if search.can_leave_out:
                    own[at] = folder = replace(folder, left_out=(*folder.left_out, *stopped))
                    continue
                advice = _advice(folder, search, list(stopped))
                advice = advice.encode(errors="backslashreplace").decode()
                for ruling in stopped.values():
                    alike[sort := (ruling.decision, _grounds(ruling))] += 1
                    if alike[sort] <= _MOST_ALIKE:
                        found.append(Action(folder.kind, {**ruling.action.facts, "advice": advice}))
    except TooLargeError as error:
        found.append(unfollowed(str(error)))
    return (*own, *found)


def _advice(folder: Action, search: Search, files: list[str]) -> str:
    if folder.kind == "read":
        return search.advice(files)
    return f"This call would remove or move {files[0]} with its folder. Name only the other files."


async def _stopped(
    policy: Policy, facts: JsonObject, folder: Action, reads: dict[str, Action]
) -> dict[str, Ruling]:
    """The files of which the policy says more than of their folder."""
    if not reads:
        return {}
    actions, rulings = [folder, *reads.values()], list[Ruling]()
    for at in range(0, len(actions), _BATCH):
        rulings += (await policy.decide(facts, actions[at : at + _BATCH])).rulings
    minds_secrets = _SECRET_RULE not in policy.options.get("disable", ())
    whole = rulings.pop(0)

    def stops(ruling: Ruling) -> bool:
        if ruling.action.facts["secret"] and folder.kind == "write":
            # The pack's rule does not keep a folder from going because it holds a secret.
            return any(rule.id != "write-secret" for rule in ruling.rules)
        if ruling.action.facts["secret"]:
            return minds_secrets or bool(ruling.rules)
        if ruling.decision is whole.decision:
            return not _grounds(ruling) <= _grounds(whole)
        return whole.decision is not Decision.DENY

    pairs = zip(reads, rulings, strict=True)
    return {
        path: each for path, each in pairs if each.decision is not Decision.ALLOW and stops(each)
    }


def _grounds(ruling: Ruling) -> frozenset[Rule]:
    """Without the wording, which may name the file."""
    return frozenset(replace(rule, reason="", hint=None) for rule in ruling.rules)
