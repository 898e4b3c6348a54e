"""Works out the access that a yes to a call adds, so that the call then works."""

import os
import re

from msgspec import structs

from twogate.config.sections.network import host_rule
from twogate.config.settings import Profile, Settings
from twogate.credentials.foreseen import credentials_needed
from twogate.errors import GatewayError
from twogate.formats.git_url import spelt
from twogate.formats.text import shorten
from twogate.isolation.isolator import Isolator
from twogate.model import UNOBSERVED, Access, Action, Rule
from twogate.permission.remotes import Remotes
from twogate.stages import Judged
from twogate.threads import in_thread


class Needs:
    """The pipeline makes every call ask that gains access here."""

    def __init__(self, settings: Settings, isolator: Isolator) -> None:
        self._settings, self._isolator = settings, isolator
        self.remotes = Remotes(isolator)

    async def added_to(self, judged: Judged, *, dry_run: bool) -> Judged:
        """Return a sandboxed call with the access that a yes would add.

        A dry run plans no sandbox, so it lacks the files and hosts that the call merely names.
        """
        if judged.asks or (not dry_run and self._would_stop_at_a_remote(judged)):
            judged = await self.with_foreseen(judged)
        return judged if dry_run or judged.is_denied else await self._with_named(judged)

    def _would_stop_at_a_remote(self, judged: Judged) -> bool:
        """An allowed `git commit && git push` would run half, and then fail when sent again."""
        profile = self._isolator.profile_of(judged)
        return not judged.is_denied and self.remotes.is_any_closed(judged.actions, profile)

    async def with_foreseen(self, judged: Judged) -> Judged:
        """Return a call with what it is known to need before it runs, less what is opened."""
        judged = await in_thread(self._with_foreseen, judged)
        return structs.replace(judged, access=judged.access - judged.opened)

    def _with_foreseen(self, judged: Judged) -> Judged:
        """Add what the rules ask for, and what the call's programs are known to need."""
        for rule in judged.verdict.rules:
            judged = judged.with_access(self._asked_by(rule))
        if credentials := self._settings.credentials:
            judged = judged.with_access(credentials_needed(judged, credentials.values()))
        if any(action.facts.get("downloads") for action in judged.actions):
            judged = judged.with_access(self._for_install(judged))
        remotes = self.remotes.needs(judged.actions, self._isolator.profile_of(judged))
        return judged.with_access(remotes)

    def _for_install(self, judged: Judged) -> Access:
        from twogate.isolation.registries.installs import install_access  # few calls need it

        profile = self._isolator.profile_of(judged)
        access = install_access(profile, self._isolator.registries_of(judged))
        return access | Access(write=() if profile.writes_workspace else (str(judged.workspace),))

    async def _with_named(self, judged: Judged) -> Judged:
        """Add the files and hosts that the call names, or mark it if no yes could open one.

        A call that is allowed finds out by running, unless git would leave a checkout half made.
        """
        isolator, profile = self._isolator, self._isolator.profile_of(judged)
        actions = [
            action
            for action in judged.actions
            if (judged.asks or action.facts.get("checkout")) and _may_lie_outside(action, profile)
        ]
        if not actions:
            return judged
        from twogate.isolation.named_needs import NamedNeeds  # which only Linux can import

        layout = await isolator.layout_of(judged)
        named = NamedNeeds(judged.actions, profile, layout, isolator.writable)
        access, block = await in_thread(named.offer, actions, isolator.offers)
        if block:
            return structs.replace(judged, unreachable=block)
        return judged.with_access(access)

    def _asked_by(self, rule: Rule) -> Access:
        """Return a rule's access in the one spelling that is shown, recorded and granted."""
        exact = []
        for key, thing in rule.access.items():
            if (spelling := self._spelt(key, thing)) is None:
                raise GatewayError(
                    f"the rule '{rule.id}' asks for access whose `{key}` cannot hold "
                    f"{shorten(thing, 100)!r}"
                )
            exact.append((key, spelling))
        return Access.of(exact)

    def _spelt(self, key: str, thing: str) -> str | None:
        if not thing.isprintable():
            return None
        if key in ("read", "write", "sockets"):
            return os.path.realpath(self._settings.workspace / os.path.expanduser(thing))
        if key == "credentials":
            return thing if thing in self._settings.credentials else None
        if key == "unobserved":
            return thing if thing in UNOBSERVED.unobserved else None
        if key in ("fetch", "push"):
            return spelt(thing, str(self._settings.workspace))
        if key == "hosts":
            rule = host_rule(thing)
            return str(rule) if rule and (rule.port is None or 0 < rule.port < 1 << 16) else None
        return None if key == "env" and not re.fullmatch(r"[A-Za-z_]\w*", thing) else thing


def _may_lie_outside(action: Action, profile: Profile) -> bool:
    if action.kind in ("read", "write") and action.facts["in_workspace"]:
        return action.kind == "write" and not profile.writes_workspace
    return action.kind in ("read", "write", "connect")
