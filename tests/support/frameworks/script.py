"""What the tests of all frameworks share. A script is a list of turns, each a list of calls."""

from pathlib import Path
from typing import NamedTuple

LONG = "start " + "x" * 3000 + " HIDDEN " + "x" * 3000 + " end"
"""The gateway cuts out its middle, so a model that reads HIDDEN was not told by the gateway."""
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "YPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)


class Seen(NamedTuple):
    """A result as the model was sent it."""

    text: str
    is_error: bool | None
    """None where the framework has no errors."""
    images: tuple[str, ...] = ()
    """Each in base64."""


def mark(path: str) -> str:
    """Add a line to a file."""
    with Path(path).open("a") as file:
        file.write("ran\n")
    return f"marked {path}"


def ramble() -> str:
    """Say too much."""
    return LONG


def marking(call_id, path):
    return call_id, "mark", {"path": path}


def shell(call_id, command):
    return call_id, "run_shell_command", {"command": command}


def runs(path):
    return len(Path(path).read_text().splitlines()) if Path(path).exists() else 0


def log(site):
    return sorted((call["call_id"], call["status"]) for call in site.listing("audit", "list"))


def answer(site, verb, approval_id, *more):
    done = site.twogate("approvals", verb, approval_id, *more)
    assert done.returncode == 0, done.stderr
