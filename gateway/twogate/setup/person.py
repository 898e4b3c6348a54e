"""Asking the person who runs `init`."""

import sys

import typer

from twogate.errors import UsageError
from twogate.formats.text import visible


class Person:
    """Whoever is at the terminal. With `yes`, each question takes its default unasked."""

    def __init__(self, yes: bool) -> None:
        self._yes = yes
        self._present = sys.stdin is not None and sys.stdin.isatty()

    def agrees(self, question: str, *, default: bool) -> bool:
        """Ask a question. With no terminal, the answer is no."""
        if self._yes:
            return default
        try:
            return self._present and typer.confirm(visible(question), default=default, err=True)
        except typer.Abort:  # Ctrl-C ends the run, and does not count as a no
            print(file=sys.stderr)
            raise UsageError("nothing was changed") from None

    def must_agree(self, question: str, *, default: bool = True) -> None:
        """Ask a question, and raise UsageError unless the answer is yes."""
        if self._yes:
            return
        if not self._present:
            raise UsageError(
                "nothing was changed, since there is no terminal to ask on; pass --yes"
            )
        if not self.agrees(question, default=default):
            raise UsageError("nothing was changed")

    def tell(self, *lines: str) -> None:
        for line in lines:
            print(visible(line.expandtabs(4)), flush=True)
