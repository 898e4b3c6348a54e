"""What `twogate open` has opened in words, and the line that makes some access last."""

import shlex
from datetime import UTC, datetime

from twogate.config.openings import Opening
from twogate.model import Access, JsonObject
from twogate.views.access import access_phrases
from twogate_audit import times

OPTIONS = {
    "read": "--read",
    "write": "--write",
    "hosts": "--host",
    "sockets": "--socket",
    "env": "--env",
    "credentials": "--credential",
    "registries": "--registries",
    "fetch": "--fetch",
}
"""The option for each key of `Access` that can last. A push or a request asks each time."""
PUSH_ASKS = "A push with your credentials asks each time. No grant or opening ends that."


def can_last(access: Access) -> Access:
    """Return the part of some access that `twogate open` takes."""
    return Access.of(item for item in access.items() if item[0] in OPTIONS)


def open_line(access: Access, command: str | None = None) -> str | None:
    """Return the line that opens all of it that can last, for the project or for one command.

    None if nothing can. A name that a terminal would not show as it is gets no place in the line.
    """
    items = [(key, thing) for key, thing in can_last(access).items() if thing.isprintable()]
    # Only an install asks for every host, and its registries are the part that it always needs.
    for_installs = [item for item in items if item[0] == "registries" or item == ("hosts", "*")]
    named = (item for item in items if item not in for_installs)
    words = [word for key, thing in named for word in (OPTIONS[key], thing)]
    words += [OPTIONS["registries"]] if for_installs else []
    only = ["--for", command] if command else []
    return shlex.join(["twogate", "open", *words, *only]) if words else None


def opening_json(opening: Opening) -> JsonObject:
    """Return an opening as the log and `--json` give it."""
    end = opening.until and datetime.fromtimestamp(opening.until, UTC)
    return {
        "key": opening.key,
        "target": opening.thing,
        "for": shlex.join(opening.command) or None,
        "until": end.isoformat(timespec="milliseconds").replace("+00:00", "Z") if end else None,
    }


def opening_phrase(opening: Opening) -> str:
    """For example: connect to db:5432, for `psql`, until 2026-03-01 14:00:00+01:00"""
    shown = opening_json(opening)
    parts = access_phrases({opening.key: [opening.thing]})
    parts += [f"for `{shown['for']}`"] if opening.command else []
    parts += [f"until {times.local(shown['until'], None)}"] if opening.until else []
    return ", ".join(parts)
