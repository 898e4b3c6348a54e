"""`twogate approvals`: see what is waiting, and answer it."""

import asyncio
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from twogate.approvals.answers import Approvals, listing
from twogate.approvals.display import approval_fields
from twogate.cli import output
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.options import ConfigOption, JsonOption
from twogate.cli.output import print_field
from twogate.config.folders import local_authentication, local_principal
from twogate.entrances import stdio
from twogate.errors import UsageError
from twogate.formats.text import visible
from twogate.model import JsonObject
from twogate.state import State, presence
from twogate.state.approvals import Reviewer, Scope

app = typer.Typer()

IdArgument = Annotated[
    str,
    typer.Argument(
        metavar="ID", callback=lambda text: text.strip(), help="From `twogate approvals list`."
    ),
]
ReasonOption = Annotated[
    str | None,
    typer.Option(
        metavar="TEXT", help="Kept in the log. The model is told the reason for a denial."
    ),
]

_POLL = 0.2
_READING_TIME, _READING_TIME_AFTER_A_MISS = 0.7, 2.0
"""Seconds in which keys do not count: after a call is shown, and after one went unanswered."""
_QUESTION = "Approve once [y], for the rest of the session [a], deny [n], or skip [s]? "
_APPROVALS: dict[str, Scope] = {"y": "once", "yes": "once", "a": "session"}


@app.command("list")
def list_approvals(
    everything: Annotated[
        bool, typer.Option("--all", help="Include answered and expired approvals.")
    ] = False,
    approved: Annotated[
        bool, typer.Option("--approved", help="List those that are given and still usable instead.")
    ] = False,
    unmasked: Annotated[
        bool, typer.Option("--unmasked", help="Show the personal data that the log masks.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List pending approvals, each with all that it would allow."""
    found, status = False, "approved" if approved else "pending"
    with reading_log(place := place_of(config)) as store:
        sealer = None
        if store and unmasked:
            with closing(State.open(place)) as state:
                sealer = state.sealer
        approvals = (
            listing(store, everything=everything, status=status, sealer=sealer) if store else ()
        )
        for approval in approvals:
            if as_json:
                output.print_json(approval)
            else:
                _print_approval(approval, apart=found)
            found = True
    if not found and not as_json:
        which = "on record" if everything else "in force" if approved else "pending"
        output.say(f"No approvals are {which}.")


@app.command()
def approve(
    approval_id: IdArgument,
    reason: ReasonOption = None,
    for_session: Annotated[
        bool, typer.Option("--session", help="Also each same call, for the rest of its session.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Let the call run, once."""
    scope: Scope = "session" if for_session else "once"
    with _approvals(config, approval_id) as approvals:
        answer = approvals.answer(approval_id, True, local_reviewer(), reason, scope)
        _print_approval(asyncio.run(answer))


@app.command()
def deny(approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None) -> None:
    """Refuse the call, or withdraw its approval for the session."""
    with _approvals(config, approval_id) as approvals:
        _print_approval(asyncio.run(approvals.answer(approval_id, False, local_reviewer(), reason)))


@app.command()
def withdraw(
    approval_id: IdArgument, reason: ReasonOption = None, config: ConfigOption = None
) -> None:
    """Take back an approval that is given and still usable."""
    with _approvals(config, approval_id) as approvals:
        _print_approval(asyncio.run(approvals.withdraw(approval_id, local_reviewer(), reason)))


@app.command()
def watch(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show each approval as it comes, and answer it. While this runs, calls wait for you."""
    with closing(State.open(place_of(config))) as state:
        raise typer.Exit(stdio.run(_Watcher(state, asks=not as_json).watch()))


def local_reviewer() -> Reviewer:
    """Return the user who runs this command, as the log names an approver."""
    user = local_principal()
    return Reviewer(user.id, local_authentication(), channel="cli", groups=user.groups)


@contextmanager
def _approvals(config: Path | None, approval_id: str) -> Iterator[Approvals]:
    """Open the approvals of a log that exists, since a mistyped answer should not make one."""
    with reading_log(place := place_of(config)) as store:
        if store is None:
            raise UsageError(f"there is no approval {approval_id!r}: {place} holds no log")
    with closing(State.open(place)) as state:
        yield Approvals(state)


def _print_approval(approval: JsonObject, apart: bool = False) -> None:
    print("\n" * apart + visible(f"{approval['id']}: {approval['status']}"))
    for name, text in approval_fields(approval):
        print_field(name, text)


class _Watcher:
    """Shows pending approvals one at a time. It asks for each answer, or else only prints JSON."""

    def __init__(self, state: State, *, asks: bool) -> None:
        self._state, self._reviewer, self._asks = state, local_reviewer(), asks
        self._approvals = Approvals(state)
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._ended = False
        self._ignore_keys_until = 0.0

    async def watch(self) -> None:
        """Run until cancelled. Meanwhile, calls wait for an answer."""
        if self._asks:
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._read, args=(loop,), daemon=True).start()
        async with presence.watching(self._state, secrets.token_hex(8)):
            output.warn("watching for approvals; Ctrl-C stops")
            seen: set[str] = set()
            while True:
                pending = self._approvals.list()
                seen &= {approval["id"] for approval in pending}
                if unseen := next((one for one in pending if one["id"] not in seen), None):
                    seen.add(unseen["id"])
                    await self._review(unseen)
                else:
                    await asyncio.sleep(_POLL)

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Unbuffered, since a thread that holds stdin's lock makes the interpreter abort at exit.
        with (
            suppress(RuntimeError, OSError),
            open(sys.stdin.fileno(), "rb", 0, closefd=False) as keys,
        ):
            while line := keys.readline():
                loop.call_soon_threadsafe(self._lines.put_nowait, line.decode(errors="replace"))
            self._ended = True

    async def _review(self, approval: JsonObject) -> None:
        if not self._asks:
            return output.print_json(approval)
        _print_approval(approval, apart=True)
        if sys.stdin.isatty() or time.monotonic() < self._ignore_keys_until:
            await self._discard_keys()
        question = f"{approval['id']}: {_QUESTION}"
        while (choice := await self._ask(question, approval)) is not None:
            if (choice := choice.lower()) in ("s", "skip"):
                return None
            if choice in _APPROVALS:
                now = self._approvals.get(approval["id"]) or approval
                if now["status"] == "pending" and now["sessions"] != approval["sessions"]:
                    output.say("Another session has sent this call since it was shown.")
                    return await self._review(now)
                return await self._answer(approval, True, None, _APPROVALS[choice])
            if choice in ("n", "no"):
                reason = await self._ask("Reason, for the model to read: ", approval)
                return await self._answer(approval, False, reason or None, "once")
        return None

    async def _discard_keys(self) -> None:
        """Drop what is typed before a call can have been read, since it is no answer to it."""
        await asyncio.sleep(max(_READING_TIME, self._ignore_keys_until - time.monotonic()))
        if sys.platform != "win32" and sys.stdin.isatty():
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        while not self._lines.empty():
            self._lines.get_nowait()

    async def _ask(self, question: str, approval: JsonObject) -> str | None:
        """Return the typed line, or None if no answer is needed any more or none can come."""
        print(question, end="", flush=True)
        while self._lines.empty() and not self._ended:
            now = self._approvals.get(approval["id"]) or {"status": "gone"}
            if now["status"] != "pending":
                output.say(f"\n{approval['id']} is now {now['status']}.")
                self._ignore_keys_until = time.monotonic() + _READING_TIME_AFTER_A_MISS
                return None
            await asyncio.sleep(_POLL / 2)
        await asyncio.sleep(0)
        if self._lines.empty():
            print(flush=True)
            return None
        return self._lines.get_nowait().strip()

    async def _answer(
        self, approval: JsonObject, approve: bool, reason: str | None, scope: Scope
    ) -> None:
        try:
            answered = await self._approvals.answer(
                approval["id"], approve, self._reviewer, reason, scope
            )
        except UsageError as error:
            output.warn(str(error))
        else:
            print(f"{approval['id']}: {answered['status']}", flush=True)
