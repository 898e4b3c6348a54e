"""Printing. Whatever an agent wrote stays text on its way to a terminal."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from twogate.formats.text import visible
from twogate.masking import masked_text
from twogate.views.text import field_line

if TYPE_CHECKING:  # rich is slow to import, and most output is plain lines
    from rich.console import Console
    from rich.text import Text

STATUS_STYLES = {
    "ok": "green",
    "tool_error": "yellow",
    "invalid_input": "yellow",
    "approval_pending": "cyan",
    "permission_denied": "red",
    "sandbox_denied": "magenta",
    "budget_exhausted": "red",
    "unresolved": "bold yellow",
    "gateway_error": "bold red",
}


def console() -> "Console":
    """Return a console that interprets no markup in what it prints."""
    from rich.console import Console

    # A pipe gets whole lines, so that grep finds what is in them.
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, emoji=False, highlight=False, width=width)


def say(*messages: str) -> None:
    """Print each message, with control characters spelled out."""
    for message in messages:
        print(visible(message, keep="\n"))


def print_lines(lines: Iterable[str]) -> None:
    """Print lines with their own line ends spelled out too, so that no text can forge a line."""
    for line in lines:
        print(visible(line))


def warn(text: str) -> None:
    """Print a message on stderr, with secrets masked."""
    print(f"twogate: {visible(masked_text(text), keep=chr(10))}", file=sys.stderr)


def confirm(question: str, *, default: bool = False) -> bool:
    """Ask a yes-or-no question. If nobody is there to answer, return False."""
    try:
        return typer.confirm(visible(question), default=default, err=True)
    except typer.Abort:
        print(file=sys.stderr)
        return False


def moment(time: str) -> str:
    """Return a record's time to the second."""
    return time[:19].replace("T", " ")


def print_json(*values: object) -> None:
    for value in values:
        print(json.dumps(value), flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence["str | Text"]]) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(visible(cell)) if isinstance(cell, str) else cell for cell in row))
    console().print(table)


def print_field(name: str, text: str) -> None:
    print(field_line(name, text))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total), which draws a bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Redirecting would pull a command's own output into the bar's stream.
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
