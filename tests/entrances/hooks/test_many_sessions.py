"""Sessions that never end, as when their agents are killed."""

import pytest

from support.hooks import before
from twogate.entrances.hooks import open_calls

pytestmark = pytest.mark.anyio


async def test_the_oldest_calls_give_way_and_can_still_end(site, hooks, monkeypatch):
    monkeypatch.setattr(open_calls, "MOST_OPEN", 3)
    arguments = {"file_path": str(site.write("a.txt", "a"))}
    calls = [before(site, "claude", "Read", arguments, session_id=f"s{n}") for n in range(5)]
    for call in calls:
        await hooks("claude", call)
    waiting = [entry.event.caller.session_id for entry in hooks.service.open_calls.calls]
    assert waiting == ["s2", "s3", "s4"]
    await hooks("claude", calls[0] | {"hook_event_name": "PostToolUse", "tool_response": "a"})
    ended = {call["session_id"]: call["status"] for call in site.listing("audit", "list")}
    assert (ended["s0"], ended["s1"]) == ("ok", "unresolved")
