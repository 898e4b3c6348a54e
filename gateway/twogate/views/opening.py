"""The `twogate open` line that makes some access last."""

import shlex

from twogate.model import Access

OPTIONS = {
    "read": "--read",
    "write": "--write",
    "hosts": "--host",
    "sockets": "--socket",
    "env": "--env",
    "credentials": "--credential",
    "registries": "--registry",
    "fetch": "--fetch",
}
"""The option for each key of `Access` that can last. A push or a request asks each time."""


def can_last(access: Access) -> Access:
    """Return the part of some access that `twogate open` takes."""
    return Access.of(item for item in access.items() if item[0] in OPTIONS)


def open_line(access: Access, command: str | None = None) -> str | None:
    """Return the line that opens all of it that can last, for the project or for one command.

    None if nothing can. A name that a terminal would not show as it is gets no place in the line.
    """
    items = [(key, thing) for key, thing in can_last(access).items() if thing.isprintable()]
    words = [word for key, thing in items for word in (OPTIONS[key], thing)]
    only = ["--for", command] if command else []
    return shlex.join(["twogate", "open", *words, *only]) if words else None
