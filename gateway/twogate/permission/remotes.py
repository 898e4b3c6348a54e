"""Tells the policy which remotes a call's git commands use, and works out the access for them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from twogate.actions.remotes.commands import may_use_remote, uses_of
from twogate.actions.remotes.uses import Use, Uses
from twogate.config.settings import Profile
from twogate.formats.git_url import Direction, GitUrl, change_phrase, parse_git_url
from twogate.isolation.git_repository import Repositories
from twogate.isolation.isolator import Isolator
from twogate.isolation.remote_reach import reaches
from twogate.model import Access, Action, Intent, JsonObject
from twogate.threads import in_thread

_FACTS: dict[Direction, str] = {"fetch": "fetches", "push": "pushes"}
# Each may cost git two processes. What is not foreseen is offered when it is blocked.
_MOST_COMMANDS = 100


class Remotes:
    def __init__(self, isolator: Isolator) -> None:
        self._offers, self._writable = isolator.offers, isolator.writable

    async def foreseen(self, intent: Intent, profile: Profile) -> Intent:
        """Return it with the facts on remotes, for each command that has some."""
        if not (profile.isolated and any(map(may_use_remote, intent.actions))):
            return intent
        return replace(intent, actions=await in_thread(self._with_facts, intent.actions, profile))

    def _with_facts(self, actions: Sequence[Action], profile: Profile) -> tuple[Action, ...]:
        if (program := self._writable.find_program("git")) is None:
            return tuple(actions)
        repositories, found = Repositories(program), list(actions)
        commands = [at for at, action in enumerate(actions) if action.facts.get("subcommand")]
        commands += [at for at, action in enumerate(actions) if may_use_remote(action)]
        for at in sorted(set(commands))[:_MOST_COMMANDS]:
            if facts := self._facts(uses_of(actions[at], repositories), profile):
                found[at] = replace(actions[at], facts={**actions[at].facts, **facts})
        return tuple(found)

    def _facts(self, uses: Uses, profile: Profile) -> JsonObject:
        def needs_access(use: Use) -> bool:
            url, direction, is_certain = use
            is_open = (direction, str(url)) in profile.access.items()
            is_open = is_open or self._reaches(profile, url, direction)
            return is_certain and not is_open and not self._offers.objection(direction, str(url))

        facts: JsonObject = {"deleted_refs": uses.deleted_refs}
        for direction, name in _FACTS.items():
            urls = (str(use.url) for use in uses.found if use.direction == direction)
            facts[name] = list(dict.fromkeys(urls))
        facts = {name: value for name, value in facts.items() if value}
        if uses.is_settled:
            facts["needs_access"] = any(map(needs_access, uses.found))
        return facts

    def is_any_closed(self, actions: Sequence[Action], profile: Profile) -> bool:
        """Whether git must fail as things are. A host that it reaches may take its own login."""
        return any(
            not self._reaches(profile, url, direction if url.scheme == "file" else "fetch")
            for action in actions
            if action.facts.get("needs_access")
            for direction, url in _urls(action)
        )

    def needs(self, actions: Sequence[Action], profile: Profile) -> Access:
        """Return the access for the remotes that `foreseen` has found."""
        return Access.of(item for action in actions for item in self._needs(action, profile))

    def _needs(self, action: Action, profile: Profile) -> Iterator[tuple[str, str]]:
        for direction, url in _urls(action):
            # A host that the sandbox reaches may still want the user's credentials.
            is_own = url.scheme == "file" and self._reaches(profile, url, direction)
            if is_own or self._offers.objection(direction, str(url)):
                continue
            yield direction, str(url)
            for ref in action.facts.get("deleted_refs", ()) if direction == "push" else ():
                if ref.isprintable():
                    yield "requests", change_phrase("delete", ref, str(url))

    def _reaches(self, profile: Profile, url: GitUrl, direction: Direction) -> bool:
        return reaches(profile, self._writable.checkout, url, direction)


def _urls(action: Action) -> Iterator[tuple[Direction, GitUrl]]:
    for direction, name in _FACTS.items():
        for url in filter(None, map(parse_git_url, action.facts.get(name, ()))):
            yield direction, url
