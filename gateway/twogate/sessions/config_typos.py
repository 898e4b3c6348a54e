"""Finds tool and server names in the config that look misspelt, and so would never apply."""

import difflib
from collections.abc import Collection, Iterator

from twogate.config.settings import Settings

# An agent's own tools and servers are not known here, so only a near miss is suspect.
_NEAR = 0.85


def likely_typos(settings: Settings, tools: Collection[str]) -> Iterator[str]:
    """Yield a warning for each name that is not on offer, but is close to one that is."""
    named = [("session.remember", settings.session.remember, tools)]
    named += [(f"handlers.{each.name}.tools", each.tools, tools) for each in settings.handlers]
    for label, sources in settings.session.labels.items():
        key = f"session.labels.{label}"
        named += [(key, sources.tools, tools), (key, sources.servers, settings.servers)]
    for key, names, known in named:
        for name in names:
            if name in known or "*" in name or "?" in name:
                continue
            for near in difflib.get_close_matches(name, known, n=1, cutoff=_NEAR):
                yield f"{key} names {name!r}, which is not on offer; did you mean {near!r}?"
