"""git's credential helper in a sandbox. It has no credential. See `credentials.git_http.helper`."""

import os
import sys

from .git_clients import wish_of
from .request import ask


def _could_prompt() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return os.environ.get("GIT_TERMINAL_PROMPT") != "0"


def main() -> None:
    if sys.argv[1:] == ["get"] and (wish := wish_of(os.getppid(), or_above=True)):
        os._exit(ask("git-login", [*wish, "terminal" * _could_prompt()]))
