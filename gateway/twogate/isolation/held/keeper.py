"""What the pipeline does about held changes: before a command, around it, and after it."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, replace

from twogate.config.settings import Settings
from twogate.isolation.attribution.writes import Writes
from twogate.isolation.held import forecast
from twogate.isolation.held.broker import Broker
from twogate.isolation.held.change import Change
from twogate.isolation.held.shadows import Shadows
from twogate.isolation.offers import Offers
from twogate.isolation.paths import WritableFolders
from twogate.isolation.protected import Protected
from twogate.isolation.secrets import Secrets
from twogate.model import Blocked, Outcome, Status
from twogate.stages import Admitted, Judged
from twogate.threads import in_thread

_MOST_LISTED = 5


class Keeper:
    """Keeps the held changes of one workspace, and what a person has said to them."""

    def __init__(
        self, settings: Settings, writable: WritableFolders, secrets: Secrets, protected: Protected
    ) -> None:
        self._workspace, workspace = str(settings.workspace), writable.checkout
        self.shadows = Shadows(workspace, settings.state_dir, secrets, protected)
        offers = Offers(secrets, protected)
        self.broker = Broker(workspace, self.shadows, writable, protected, offers)
        self._forecast = forecast.Forecast(workspace, self.shadows, writable)
        self._running = 0
        self._held: set[Change] = set()
        self.has_looked = False
        """Whether it knows what was held already, as under an earlier gateway."""

    async def foreseen(self, judged: Judged) -> list[Change]:
        """Return the changes that a command needs a yes for, as far as they are known."""
        changes = [Change(*fields) for fields in judged.offer.changes] if judged.offer else []
        if any(action.facts.get("program") in forecast.PROGRAMS for action in judged.actions):
            with contextlib.suppress(OSError):  # what is not foreseen is held all the same
                changes = [*changes, *await in_thread(self._forecast.of, judged.actions)]
        return list(dict.fromkeys(changes))

    @contextlib.contextmanager
    def during(self, admitted: Admitted) -> Iterator[None]:
        """Let the changes that were accepted with this call reach the host."""
        consents = Counter(() if admitted.waived else admitted.accepts)
        self.shadows.consents += consents
        self.shadows.is_exposed = True
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self.shadows.consents -= consents
            self.shadows.is_exposed = self._running > 0
            if not self._running:
                self.broker.refused.clear()

    @property
    def is_running(self) -> bool:
        return self._running > 0

    def disown(self, held: list[Change]) -> None:
        """Note what has been changed or held outside any call, so that none is blamed for it."""
        self.shadows.applied.clear()
        self._held, self.has_looked = set(held), True

    def account(self, outcome: Outcome, held: list[Change], faults: dict[str, OSError]) -> Outcome:
        """Add to a command's outcome what became of its changes, once the shadows are settled."""
        if self.shadows.applied:
            writes = Writes((), observed=True)
            while self.shadows.applied:
                writes.record_applied(self.shadows.applied.pop())
        new = [change for change in held if change not in self._held]
        self._held = set(held)
        blocks, refused = [], []
        for block in outcome.isolation.blocked:
            if needed := self.broker.refused.pop(block.target, None):
                refused += needed
                block = replace(block, circumstance="unasked")
            blocks.append(block)
        notes = [f"What needs a yes: {self.words(each)}." for each in refused[:_MOST_LISTED]]
        blocks += (Blocked("fs_write", c.path, "protected", "gateway", "held") for c in new[:20])
        for path, error in faults.items():
            notes.append(f"The changes to {path} took no force ({error.strerror or error}).")
        while self.broker.failed_hooks:
            path, hook = self.broker.failed_hooks.popitem()
            needed_file = Blocked("fs_read", path, "read", "gateway")
            blocks = [needed_file, *(block for block in blocks if block.target != path)]
            notes.append(
                f"git's {hook} hook could not check anything without {path}, so it was made to "
                "fail. Do not skip the hook."
            )
            if outcome.status is Status.TOOL_ERROR:
                outcome = replace(outcome, status=Status.SANDBOX_DENIED)
        outcome = replace(outcome, unasked=tuple(map(astuple, refused))) if refused else outcome
        isolation = replace(outcome.isolation, blocked=tuple(blocks))
        return replace(outcome, isolation=isolation, notes=(*outcome.notes, *notes))

    def words(self, change: Change) -> str:
        """For example: .git/config sets core.hookspath to .husky/_"""
        return f"{change.path.removeprefix(self._workspace + os.sep)} {change.summary}"
