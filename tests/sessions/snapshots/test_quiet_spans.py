"""Calls that change nothing go by the journal, and must leave what a transaction would have."""

import json
import random
import sys
import time
from contextlib import ExitStack, closing

import pytest

from support.harness import ROOT, eventually
from support.snapshots import changed, changes_of, on_disk, undo
from twogate.config.settings import Settings
from twogate.sessions.snapshots import journal
from twogate.sessions.snapshots.spans import Spans
from twogate.sessions.snapshots.store import SnapshotStore, Span
from twogate.sessions.snapshots.stores import forget

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")


class Keeper:
    """One gateway's snapshots, with a count of the steps that went by the journal."""

    def __init__(self, stack, workspace, state, quietly=True):
        state.mkdir(exist_ok=True)
        self.store = stack.enter_context(closing(SnapshotStore(state)))
        self.spans = stack.enter_context(closing(Spans(Settings(workspace, state), self.store)))
        self.workspace, self.quietly, self.quiet = workspace, quietly, 0

    def begin(self, name, session="s"):
        span = Span(name, session, bytes(self.workspace), time.time(), "[null, []]", None)
        if self.quietly and self.spans.begin_in_journal(span):
            self.quiet += 1
        else:
            self.spans.begin(span)

    def end(self, name):
        if self.quietly and self.spans.end_in_journal(name):
            self.quiet += 1
            return []
        return [change.path for change in changes_of(self.store, self.spans.end(name))]

    def rows(self):
        with self.store.writing():
            return [
                span._replace(time=0, ended=0, notes=span.notes or "")
                for span in self.store.spans("1 ORDER BY rowid")
            ]


@pytest.mark.parametrize("seed", range(3))
def test_the_journal_leaves_the_same_spans(site, monkeypatch, seed):
    monkeypatch.setattr(journal, "_LONGEST", 600)
    chance, running = random.Random(seed), {}
    with ExitStack() as stack:
        worlds = [
            [Keeper(stack, site.ws, site.folder / f"state-{quietly}", quietly) for _ in range(2)]
            for quietly in (True, False)
        ]
        for number in range(400):
            luck = chance.random()
            if luck < 0.03:
                site.write(f"file-{number}", "x")
            elif luck < 0.05:
                quiet, plain = (world[1].rows() for world in worlds)
                assert telling(quiet) == telling(plain)
            elif running and (luck < 0.6 or len(running) > 3):
                name = chance.choice(list(running))
                gateway = running.pop(name)
                assert worlds[0][gateway].end(name) == worlds[1][gateway].end(name)
            else:
                name, session = str(number), chance.choice("st")
                running[name] = int(chance.random() < 0.04)
                for world in worlds:
                    world[running[name]].begin(name, session)
        assert telling(worlds[0][1].rows()) == telling(worlds[1][1].rows())
        assert worlds[0][0].quiet > 100


def telling(spans):
    newest = {span.session: span for span in spans}
    return [span for span in spans if span.before != span.after], newest


def test_overlapping_calls_come_to_need_no_transaction(site):
    with ExitStack() as stack:
        keeper = Keeper(stack, site.ws, site.state)
        for number in range(32):
            keeper.begin(str(number))
        keeper.rows()
        earlier = keeper.quiet
        for number in range(101):
            keeper.begin(str(number + 32))
            keeper.end(str(number))
        assert keeper.quiet - earlier == 200  # only the first pair finds the journal shut


def test_the_journal_survives_a_rollback_and_a_torn_end_but_not_erasure(site):
    with ExitStack() as stack:
        keeper, other = (Keeper(stack, site.ws, site.state) for _ in range(2))
        keeper.begin("first")
        keeper.end("first")
        keeper.begin("noted-call")
        assert keeper.quiet == 1
        with (site.state / "snapshots.sqlite-calls").open("ab") as file:
            file.write(b'\0\0\0\n"noted-call"')
        with pytest.raises(KeyError), other.store.writing():
            raise KeyError
        assert [(span.id, span.after) for span in other.rows()][-1] == ("noted-call", None)
        keeper.end("noted-call")
        keeper.begin("last-call")
        assert b"last-call" in on_disk(site)
        forget(site.state, sessions=["s"])
        assert b"-call" not in on_disk(site)


@pytest.mark.parametrize("in_a_call", [True, False])
def test_a_gateway_killed_after_quiet_calls(site, in_a_call):
    server = {"command": sys.executable, "args": [ROOT / "tests/support/servers/errands.py"]}
    site.configure(mcpServers={"errands": server})
    for _ in range(4):
        result = site.call("read", {"session_id": "s"}, path=site.out / "none")
        assert result["status"] == "tool_error"
    (journal_file,) = site.state.glob("snapshots-*.sqlite-calls")
    noted = journal_file.read_text().splitlines()
    assert isinstance(json.loads(noted[-1]), str)
    made = site.ws / "made"
    if in_a_call:
        site.send("wait_for", {"path": "never", "mark": str(made)}, session_id="s")
        eventually(made.exists)
    site.process.kill()
    site.process.wait()
    made.touch()
    assert list(changed(site).values()) == [{"made": "added"}] * in_a_call
    assert undo(site).returncode == 0
    assert made.exists() != in_a_call
