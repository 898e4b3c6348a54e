"""Marks the workspace while a command runs in the agent's own sandbox.

That sandbox does not guard Twogate's config, so what changes there meanwhile must wait for a
person, as it does after a command in Twogate's.
"""

import sys
from collections.abc import Callable

from twogate.config.accepted.writer import Writer
from twogate.entrances.hooks.open_calls import OpenCall
from twogate.isolation.sandbox.mark import writer_of
from twogate.pipeline.gateway import Gateway


class AgentWrites:
    """A command whose end is not reported may still be running, until its session ends."""

    def __init__(self) -> None:
        self._marks: dict[Gateway, Writer] = {}
        self._running: list[OpenCall] = []

    def begin(self, call: OpenCall) -> None:
        if not call.admitted.may_change or sys.platform == "win32":
            return
        if call.gateway not in self._marks:
            settings = call.gateway.settings
            folders = sorted({str(settings.workspace), call.event.root})
            self._marks[call.gateway] = writer_of(settings, folders)
        self._marks[call.gateway].busy()
        self._running.append(call)

    def end(self, which: Callable[[OpenCall], bool]) -> None:
        self._running = [call for call in self._running if not which(call)]
        for gateway in self._marks.keys() - {call.gateway for call in self._running}:
            self._marks[gateway].idle()

    def close(self) -> None:
        while self._marks:
            self._marks.popitem()[1].close()
