"""Admitted calls that were handed over to their caller, until their end is known."""

import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from twogate.feedback import results
from twogate.isolation.executor import Executor
from twogate.model import Caller, Outcome, Result, ToolCall
from twogate.pipeline.recorder import Recorder
from twogate.pipeline.steps import Pipeline
from twogate.stages import Admitted, Finished
from twogate.state import State
from twogate.telemetry.monitors import Monitor, note_result, watching


class Handovers:
    """`gateway.handovers`: the ways to end such a call other than `finish`, and to find it again.

    Some agents give a call no id, or use one twice. `digest` is then a hash of the call that
    the event which reports its end will give too, so that any process can work out the id.
    """

    def __init__(self, pipeline: Pipeline, recorder: Recorder, monitors: Sequence[Monitor]) -> None:
        self._pipeline, self._recorder, self._monitors = pipeline, recorder, monitors

    async def run(
        self, admitted: Admitted, run: Callable[[Executor], Awaitable[Outcome]]
    ) -> Result:
        """Run a wrapped command under its profile, and finish it. It runs once."""
        with watching(self._monitors, "run", admitted.id, admitted.call):
            work = self._pipeline.run_wrapped(admitted, run)
            return note_result(await self._pipeline.tasks.run(work))

    async def decline(self, admitted: Admitted) -> Result:
        """Record that the caller did not run it: its user said no, or a rule of its own did."""
        await self._pipeline.snapshots.withdraw(admitted.id)
        finished = Finished(admitted, results.declined(admitted.call, admitted.permission))
        with watching(self._monitors, "outcome", admitted.id, admitted.call):
            return note_result(await self._pipeline.record_outcome(finished))

    def abandon(self, admitted_id: str) -> None:
        """Expect no outcome any more. The call shows as `unresolved` unless one comes after all."""
        self._pipeline.snapshots.abandon(admitted_id)
        self._recorder.abandon(admitted_id)

    async def find(self, caller: Caller, call_id: str, digest: str = "") -> Admitted | None:
        """The admission of this call, whichever process gave it."""
        state = await self._recorder.open()
        return await state.read(_find, state, caller, call_id, digest)

    async def with_free_id(self, call: ToolCall, digest: str) -> ToolCall:
        """The call under an id that no other call has, and that `find` can work out again."""
        state = await self._recorder.open()
        return replace(call, call_id=await state.read(_free_id, state, call, digest))


def _numbered(digest: str) -> Iterator[str]:
    return (f"call_{digest}_{number}" for number in itertools.count(1))


def _free_id(state: State, call: ToolCall, digest: str) -> str:
    if not call.call_id:
        return next(name for name in _numbered(digest) if not state.handed(call.caller, name))
    # Some models number their calls anew on every turn.
    is_taken = state.handed(call.caller, call.call_id) and state.started_otherwise(call)
    return f"{call.call_id}_{digest}" if is_taken else call.call_id


def _find(state: State, caller: Caller, call_id: str, digest: str) -> Admitted | None:
    if not digest:
        return state.handed(caller, call_id)
    for name in (f"{call_id}_{digest}", call_id) if call_id else ():
        if admitted := state.handed(caller, name):
            return admitted
    latest = None
    for name in _numbered(digest):
        if (admitted := state.handed(caller, name)) is None:
            break
        latest = admitted
    return latest
