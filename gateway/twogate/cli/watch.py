"""`twogate approvals watch`: show each approval as it comes, and take the answer from the keys."""

import asyncio
import contextlib
import secrets
import sys
import threading
import time
from collections.abc import Callable

from twogate.approvals.answers import Approvals
from twogate.cli import output
from twogate.errors import UsageError
from twogate.model import JsonObject
from twogate.state import State, presence
from twogate.state.approvals import Reviewer, Scope

_POLL = 0.2
_READING_TIME, _READING_TIME_AFTER_A_MISS = 0.7, 2.0
"""Seconds in which keys do not count: after a call is shown, and after one went unanswered."""
_QUESTION = "Approve once [y], for the rest of the session [a], deny [n], or skip [s]? "
_APPROVALS: dict[str, Scope] = {"y": "once", "yes": "once", "a": "session"}


class Watcher:
    """Shows pending approvals one at a time, and asks for an answer to each if `asks`."""

    def __init__(
        self, state: State, reviewer: Reviewer, show: Callable[[JsonObject], None], *, asks: bool
    ) -> None:
        self._state, self._reviewer, self._show, self._asks = state, reviewer, show, asks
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
            contextlib.suppress(RuntimeError, OSError),
            open(sys.stdin.fileno(), "rb", 0, closefd=False) as keys,
        ):
            while line := keys.readline():
                loop.call_soon_threadsafe(self._lines.put_nowait, line.decode(errors="replace"))
            self._ended = True

    async def _review(self, approval: JsonObject) -> None:
        self._show(approval)
        if self._asks and (sys.stdin.isatty() or time.monotonic() < self._ignore_keys_until):
            await self._discard_keys()
        question = f"{approval['id']}: {_QUESTION}"
        while self._asks and (choice := await self._ask(question, approval)) is not None:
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
