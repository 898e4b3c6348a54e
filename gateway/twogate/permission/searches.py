"""Applies the policy to the files that a call would open or remove along with their folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from twogate.actions.files import Paths
from twogate.actions.limits import TooLargeError, unfollowed
from twogate.actions.searches.opened_files import OpenedFiles
from twogate.actions.searches.search import FolderRead, Search
from twogate.config.settings import Profile
from twogate.model import Action, Decision, JsonObject, Rule, Ruling
from twogate.permission.policy.active import Policy
from twogate.permission.policy.path_rules import fragments
from twogate.threads import in_thread

_SECRET_RULE = "read-secret"
_BATCH = 1000
_MOST_ALIKE = 3


def with_advice(ruling: Ruling) -> Ruling:
    """Add to each rule's hint how the search could leave the file out."""
    if (advice := ruling.action.facts.get("advice")) is None:
        return ruling
    # The hint of read-secret says to try no other way, so the advice replaces it.
    hints = ("" if rule.id == _SECRET_RULE else rule.hint or "" for rule in ruling.rules)
    pairs = zip(ruling.rules, hints, strict=True)
    rules = tuple(replace(rule, hint=f"{hint} {advice}".lstrip()) for rule, hint in pairs)
    return replace(ruling, rules=rules)


async def with_searched_files(
    policy: Policy, facts: JsonObject, actions: Sequence[Action], paths: Paths, profile: Profile
) -> tuple[Action, ...]:
    """Return the call's actions, and one more for some of the files that a rule objects to."""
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
                reads = await in_thread(opened_files.files, folder, search)
                if not (objections := await _objections(policy, facts, folder, reads)):
                    continue
                if search.can_leave_out:
                    own[at] = folder = replace(folder, left_out=(*folder.left_out, *objections))
                    continue
                advice = _advice(folder, search, list(objections))
                advice = advice.encode(errors="backslashreplace").decode()
                for ruling in objections.values():
                    alike[key := (ruling.decision, rules_without_wording(ruling))] += 1
                    if alike[key] <= _MOST_ALIKE:
                        found.append(Action(folder.kind, {**ruling.action.facts, "advice": advice}))
    except TooLargeError as error:
        found.append(unfollowed(str(error)))
    return (*own, *found)


def _advice(folder: Action, search: Search, files: list[str]) -> str:
    if folder.kind == "read":
        return search.advice(files)
    return f"This call would remove or move {files[0]} with its folder. Name only the other files."


async def _objections(
    policy: Policy, facts: JsonObject, folder: Action, reads: dict[str, Action]
) -> dict[str, Ruling]:
    """Return the ruling for each file that the policy treats more strictly than its folder."""
    if not reads:
        return {}
    actions, rulings = [folder, *reads.values()], list[Ruling]()
    for at in range(0, len(actions), _BATCH):
        rulings += (await policy.decide(facts, actions[at : at + _BATCH])).rulings
    checks_secrets = _SECRET_RULE not in policy.options.get("disable", ())
    of_folder = rulings.pop(0)

    def stops(ruling: Ruling) -> bool:
        if ruling.action.facts["secret"] and folder.kind == "write":
            # The pack's rule does not stop a folder's removal just because it holds a secret.
            return any(rule.id != "write-secret" for rule in ruling.rules)
        if ruling.action.facts["secret"]:
            return checks_secrets or bool(ruling.rules)
        if ruling.decision is of_folder.decision:
            return not rules_without_wording(ruling) <= rules_without_wording(of_folder)
        return of_folder.decision is not Decision.DENY

    pairs = zip(reads, rulings, strict=True)
    return {
        path: each for path, each in pairs if each.decision is not Decision.ALLOW and stops(each)
    }


def rules_without_wording(ruling: Ruling) -> frozenset[Rule]:
    """Return its rules less their reasons and hints, which may name the file."""
    return frozenset(replace(rule, reason="", hint=None) for rule in ruling.rules)
