"""Puts the refs of a push to the policy, before any of them reaches the remote."""

import os
from collections.abc import Iterator
from itertools import pairwise

from twogate.credentials.fast_forward import is_fast_forward
from twogate.formats.git_packets import Push, RefUpdate
from twogate.formats.git_url import GitUrl, change_phrase
from twogate.isolation import git
from twogate.isolation.requester import Requester
from twogate.model import Access, Action, Blocked, Decision
from twogate.threads import in_thread


async def push_refusal(
    requester: Requester, url: GitUrl, push: Push, cwd: str | None = None
) -> str | None:
    """Return why a push may not go on, or None. Either way it is on record.

    One refused ref stops them all. `cwd` is the pushing process's folder, in the sandbox.
    """
    if not push.updates:
        return None
    if requester.call is None:
        return "only an agent's command can push, since no policy judges any other"
    actions = await in_thread(_actions, requester, url, push, cwd)
    refused = await requester.call.refusal_of(actions, Decision.ALLOW)
    if refused is None:
        return None
    lifted_by = refused.lifted_by and Access(push=(str(url),)) | refused.lifted_by
    rule = "requests" if lifted_by else "policy"
    requester.report(Blocked("network", str(url), rule, "gateway", lifted_by=lifted_by))
    forced = [action.facts["ref"] for action in actions if action.facts["force"]]
    why = f" No commits show that {forced[0]} would be fast-forwarded." if forced else ""
    return f"Twogate refused the push to {url}. {refused.reason}{why}"


def _actions(requester: Requester, url: GitUrl, push: Push, cwd: str | None) -> list[Action]:
    program = requester.writable.find_program("git")
    directories = list(dict.fromkeys(_git_directories(requester, cwd)))

    def is_forced(update: RefUpdate) -> bool:
        if update.creates or update.deletes or update.old == update.new:
            return False
        # git asks for force to move a tag, wherever it goes.
        if update.ref.startswith("refs/tags/") or program is None:
            return True
        state = requester.spec.state
        return not is_fast_forward(program, directories, state, update.old, update.new)

    return [action_for_ref(str(url), each, push, force=is_forced(each)) for each in push.updates]


def action_for_ref(url: str, update: RefUpdate, push: Push, *, force: bool) -> Action:
    ref, verb = update.ref, "delete" if update.deletes else "force-push" if force else "push"
    branch = ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None
    facts = {
        "url": url,
        "ref": ref,
        "branch": branch,
        "branches": [branch] if branch else [],
        "old": None if update.creates else update.old,
        "new": None if update.deletes else update.new,
        "deletes": update.deletes,
        "force": force,
        "options": list(push.options),
        "summary": change_phrase(verb, ref, url),
    }
    return Action("push", facts)


def _git_directories(requester: Requester, cwd: str | None) -> Iterator[str]:
    """Yield the host's paths of the repositories that may have the commits, the likeliest first."""
    assert requester.call is not None
    folders, checkout = [cwd] if cwd else [], requester.writable.checkout
    for action in requester.call.admitted.actions:
        if action.kind == "exec" and action.facts["subcommand"] == "push":
            words = (part for word in action.facts["argv"] for part in word.split("=", 1))
            named = (value for option, value in pairwise(words) if option in ("-C", "--git-dir"))
            folders.append(os.path.join(action.facts["cwd"] or checkout, *named))
    for folder in (*folders, checkout):
        place = requester.spec.layout.on_host(os.path.normpath(folder))
        if os.path.isdir(f"{place}/objects"):
            yield place
        if found := git.checkout_around(place):
            # A `.git` file names its directory as the sandbox has it.
            is_named = found[1] != f"{found[0]}/.git"
            yield from (found[1], requester.spec.layout.on_host(found[1]))[: 1 + is_named]
    yield from git.submodule_directories(checkout)
