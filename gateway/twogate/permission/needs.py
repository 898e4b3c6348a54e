"""Works out the access that a yes to a call adds, so that the call then works."""

import os
import re

from twogate.config.sections.network import host_rule
from twogate.config.settings import Settings
from twogate.errors import GatewayError
from twogate.formats.text import shorten
from twogate.isolation.isolator import Isolator
from twogate.model import Access, Rule
from twogate.stages import Judged


class Needs:
    """Only a call that asks gains access here, so only a person's yes widens the sandbox."""

    def __init__(self, settings: Settings, isolator: Isolator) -> None:
        self._settings, self._isolator = settings, isolator

    def added_to(self, judged: Judged) -> Judged:
        """Return a call that asks, with what its rules ask for and what its actions need."""
        for rule in judged.verdict.rules:
            judged = judged.with_access(self._asked_by(rule))
        return judged

    def _asked_by(self, rule: Rule) -> Access:
        """Return a rule's access in the one spelling that is shown, recorded and granted."""
        exact = []
        for key, thing in rule.access.items():
            if (spelt := self._spelt(key, thing)) is None:
                raise GatewayError(
                    f"the rule '{rule.id}' asks for access whose `{key}` cannot hold "
                    f"{shorten(thing, 100)!r}"
                )
            exact.append((key, spelt))
        return Access.of(exact)

    def _spelt(self, key: str, thing: str) -> str | None:
        if not thing.isprintable():
            return None
        if key in ("read", "write", "sockets"):
            return os.path.realpath(self._settings.workspace / os.path.expanduser(thing))
        if key == "hosts":
            rule = host_rule(thing)
            return str(rule) if rule and (rule.port is None or 0 < rule.port < 1 << 16) else None
        return None if key == "env" and not re.fullmatch(r"[A-Za-z_]\w*", thing) else thing
