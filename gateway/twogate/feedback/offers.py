"""Words for what sending a blocked call again would ask for, or for why it would not ask."""

from collections.abc import Sequence

from twogate.formats.text import shorten, visible
from twogate.model import Access, Blocked, Ruling
from twogate.views.access import access_phrases
from twogate.views.opening import open_line

ENV_FILE_AND_NETWORK = "A .env file does not go together with the network or a socket"
LOAD_ENV_FILE = (
    "If the program needs the file's variables, put `set -a; . FILE;` before the command, and the "
    "user is asked."
)
_MOST_REASONS = 3


def invitation(offered: Access, *, is_command: bool) -> str:
    """Say how to have a person asked. It follows a sentence that names the blocks."""
    again = "command again, or just the part that is left" if is_command else "call again"
    listed = "; ".join(shorten(phrase, 300) for phrase in access_phrases(offered.to_json()))
    is_secret = any(path.rpartition("/")[2].startswith(".env") for path in offered.read)
    # The prompt's line keeps a credential to one program, which this one could not.
    line = None if is_secret or offered.credentials else open_line(offered)
    lasting = f" They can make that last with `{line}`." if line and len(line) < 500 else ""
    return visible(
        f"If the work needs that, send the same {again}, and the user is asked whether it may, "
        f"this once: {listed}.{lasting}"
    )


def for_one_program(block: Blocked) -> str:
    """Say how the user can give a program the socket that no prompt offers."""
    line = open_line(Access(sockets=(block.target,)), block.argv[0])
    return visible(
        "That socket leads out of the sandbox. Give the user the command to run. To let commands "
        f"that run only this program have it, they can run `{line}`."
    )


def denied(ruling: Ruling) -> str:
    """Say that the policy denies a request for access."""
    rule = ruling.rules[0] if ruling.rules else None
    who = f"Rule '{rule.id}' ({shorten(rule.reason, 300).rstrip('.')})" if rule else "The policy"
    return f"{who} denies a request to {shorten(ruling.action.facts['summary'], 300)}"


def never_offered(reasons: Sequence[str]) -> list[str]:
    shown = list(dict.fromkeys(reasons))[:_MOST_REASONS]
    return [f"{shorten(reason, 700)}, so no prompt offers it." for reason in shown]
