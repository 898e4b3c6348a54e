"""An approval is for the files as they were when it was asked for."""

import asyncio
import os
import threading
from contextlib import closing

import pytest

from support.hooks import before, gateway_pids, hook
from twogate.actions.overwrites import written_files
from twogate.approvals.answers import Approvals
from twogate.config.load import load_settings
from twogate.errors import UsageError
from twogate.model import Caller, Principal, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.stages import new_id
from twogate.state import State
from twogate.state.approvals import Reviewer

pytestmark = pytest.mark.anyio
ASK = 'package twogate.test\n\nask contains "why" if true\n'
REVIEWER = Reviewer("rita", "os-uid:1000", "cli")
WRITE = ("write_file", {"path": "a", "content": "agent\n"})


def sh(command):
    return "run_shell_command", {"command": command}


def edit(old):
    return "edit_file", {"path": "a", "old_text": old, "new_text": old.upper()}


class Agent:
    def __init__(self, gateway):
        self.gateway, self.state = gateway, gateway.state

    async def send(self, call):
        return await self.gateway.call(ToolCall(Caller(Principal("ann"), "s"), new_id(), *call))

    async def ask(self, call):
        result = await self.send(call)
        assert result.status == "approval_pending", (call, result.message)
        return result.permission.approval_id

    async def approve(self, approval, scope="once"):
        await Approvals(self.state).answer(approval, True, REVIEWER, None, scope)

    async def runs(self, call):
        return (await self.send(call)).status == "ok"


@pytest.fixture
async def agent(site, monkeypatch):
    monkeypatch.chdir(site.ws)
    site.policy(ASK)
    site.configure(profile="none")
    site.write("a", "one\ntwo\n")
    async with Gateway.open(load_settings(site.config)) as gateway:
        yield Agent(gateway)


async def test_an_edit_before_the_answer_gives_a_new_request_with_the_true_diff(site, agent):
    old = await agent.ask(WRITE)
    site.write("a", "one\ntwo\n")
    assert await agent.ask(WRITE) == old
    stamp = (site.ws / "a").stat()
    os.utime(site.write("a", "one\nown\n"), ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert "has changed since" in (await agent.send(WRITE)).message
    (new,) = Approvals(agent.state).list()
    assert (new["replaces"], "-own\n" in new["diff"]) == (old, True)
    with pytest.raises(UsageError, match=f"superseded by {new['id']}"):
        await agent.approve(old)
    await agent.approve(new["id"])
    assert await agent.runs(WRITE)
    assert site.twogate("audit", "verify").returncode == 0


async def test_an_edit_after_the_answer_is_kept(site, agent):
    site.outside("git init -q")
    for call, edited in [
        (WRITE, "a"),
        (edit("one"), "a"),
        (("write_file", {"path": "absent", "content": "x"}), "absent"),
        (sh("echo x > a"), "a"),
        (sh("echo x > a; echo y >> a"), "a"),
        (sh("echo x | tee a"), "a"),
        (sh("sed -i 1d a"), "a"),
        (sh("mv absent a"), "a"),
        (sh("cp absent a"), "a"),
        (sh("rm a"), "a"),
        (sh("echo x > ../out/data.txt"), "../out/data.txt"),
        (("write_file", {"path": "notes/deep/old", "content": "x"}), "notes/deep/old"),
        (sh("git reset --hard"), "a"),
        (sh("git checkout a"), "a"),
        (sh("git -C notes checkout deep"), "notes/deep/old"),
        (sh("git checkout -fq main"), "a"),
        (sh("git restore '*.py'"), "notes/b.py"),
        (sh("git checkout -- :/"), "a"),
        (sh("find notes -type f | xargs rm"), "notes/deep/old"),
        (sh("find notes -type f -exec sed -i 1d {} +"), "notes/deep/old"),
        (sh("python3 -c \"open('a', 'w')\""), "a"),
        (sh("python3 - <<END\nopen('notes/b.py', 'w')\nEND"), "notes/b.py"),
        (sh("git clean -fd"), "untracked"),
        (sh("git restore notes"), "notes/deep/old"),
        (sh("rm -r notes"), "notes/deep/old"),
        (sh("rm -rf notes"), "notes/deep/new"),
    ]:
        approval = await agent.ask(call)
        await agent.approve(approval)
        file = site.write(edited, f"one\n{approval} {len(str(call)) * 'x'}\n")
        assert await agent.ask(call) != approval
        assert approval in file.read_text()
        assert Approvals(agent.state).get(approval)["status"] == "superseded"


async def test_a_link_that_leads_elsewhere_ends_the_old_request(site, agent):
    link = site.ws / "link"
    for call in (("write_file", {"path": "link", "content": "x"}), sh("echo x > link")):
        link.symlink_to("a")
        old = await agent.ask(call)
        link.unlink()
        link.symlink_to(site.write("b", "mine\n"))
        new = await agent.ask(call)
        assert Approvals(agent.state).get(old)["superseded_by"] == new
        link.unlink()


async def test_what_destroys_no_work_needs_no_second_approval(site, agent):
    for command, changing in [
        ("echo x >> a", "a"),
        ("echo x | tee -a a", "a"),
        ("chmod +x a; touch a", "a"),
        ("echo x > server.log", "server.log"),
        ("rm -rf build", "build/main.o"),
        ("rm -rf web", "web/node_modules/left-pad/index.js"),
        ("echo x > b", "a"),
        ("sh -n a", "a"),
        ("python3 -c 'print(1)'", "a"),
        ("find . -name a | xargs wc", "a"),
    ]:
        site.write(changing, "first\n")
        await agent.approve(await agent.ask(sh(command)))
        site.write(changing, "first\nsecond\n")
        assert await agent.runs(sh(command)), command


async def test_a_folder_that_never_stands_still_can_be_approved_as_such(site, agent):
    said = []
    for number in range(4):
        site.write(f"site/{number}.html", "")
        approval = await agent.ask(sh("rm -r site"))
        said.append(Approvals(agent.state).get(approval)["unbound"])
        site.write("a", str(number))
        assert not Approvals(agent.state).get(await agent.ask(WRITE))["unbound"]
    assert said == [False, False, False, True]
    assert "whatever they contain" in site.twogate("approvals", "list").stdout
    await agent.approve(approval)
    site.write("site/more.html", "")
    assert await agent.runs(sh("rm -r site"))


@pytest.mark.parametrize("call", [WRITE, sh("echo $RANDOM$RANDOM > a")])
async def test_a_session_may_overwrite_its_own_runs_but_not_a_persons_edit(site, agent, call):
    approval = await agent.ask(call)
    await agent.approve(approval, "session")
    assert [await agent.runs(call) for _ in range(3)] == [True] * 3
    site.write("a", "mine\n")
    assert await agent.ask(call) != approval
    assert ((site.ws / "a").read_text(), Approvals(agent.state).list("approved")) == ("mine\n", [])


async def test_a_session_may_repeat_a_script_on_files_that_change(site, agent):
    call = sh("python3 -c \"print(open('a').read())\"")
    await agent.approve(await agent.ask(call), "session")
    assert await agent.runs(call)
    site.write("a", "other\n")
    assert await agent.runs(call)


async def test_edits_that_wait_together_do_not_spoil_each_other(site, agent):
    for call in (edit("one"), edit("two"), WRITE):
        await agent.approve(await agent.ask(call))
    assert [await agent.runs(call) for call in (edit("one"), edit("two"))] == [True, True]
    assert "-ONE\n-TWO\n" in Approvals(agent.state).get(await agent.ask(WRITE))["diff"]


async def test_long_edits_that_wait_together_do_not_spoil_each_other(site, agent):
    site.write("a", "one" * 500 + "\n" + "two" * 500 + "\n")
    edits = edit("one" * 500), edit("two" * 500)
    for call in edits:
        await agent.approve(await agent.ask(call))
    assert [await agent.runs(call) for call in edits] == [True, True]


async def test_a_request_that_names_no_files_is_judged_by_its_diff(site, agent, monkeypatch):
    """That is how the first release stored them."""
    other = ("write_file", {"path": "b", "content": "x"})
    long = ("write_file", {"path": "c", "content": "line\n" * 500})
    with monkeypatch.context() as patch:
        patch.setattr("twogate.state.fingerprints.Fingerprints.of_files", lambda *_: {})
        for call in (WRITE, other, long):
            await agent.approve(await agent.ask(call))
    site.write("b", "mine\n")
    assert [await agent.runs(call) for call in (WRITE, other, long)] == [True, False, True]


def test_an_agents_patch_is_bound_to_each_of_its_files(site):
    site.policy(ASK)
    site.write("a", "one\n")
    patch = "*** Begin Patch\n*** Add File: b\n+x\n*** Delete File: a\n*** End Patch"

    def decision():
        return hook(
            site, "codex", before(site, "codex", "apply_patch", {"command": patch})
        ).decision

    try:
        decisions = [decision()]
        with closing(State.open(site.state)) as state:
            for content in ("mine\n", "mine\n"):
                (pending,) = Approvals(state).list()
                site.twogate("approvals", "approve", pending["id"])
                site.write("b", content)
                decisions.append(decision())
        assert ("-mine\n+x\n" in pending["diff"], "-one\n" in pending["diff"]) == (True, True)
    finally:
        for pid in gateway_pids(site):
            os.kill(pid, 15)
    assert [each == "deny" for each in decisions] == [True, True, False]


def test_a_run_that_the_agent_never_reported_excuses_no_later_edit(site):
    site.policy(ASK)
    arguments = {"file_path": str(site.write("a", "one\n")), "content": "agent\n"}

    def decision():
        return hook(site, "cursor", before(site, "cursor", "Write", arguments)).decision

    try:
        assert decision() == "deny"
        (pending,) = site.listing("approvals", "list")
        site.twogate("approvals", "approve", "--session", pending["id"])
        assert decision() == "allow"
        site.write("a", "mine\n")
        assert decision() == "deny"
    finally:
        for pid in gateway_pids(site):
            os.kill(pid, 15)


async def test_a_call_that_is_cancelled_once_it_has_run_keeps_its_outcome(site, agent, monkeypatch):
    reading, may_go_on = threading.Event(), threading.Event()

    def slowly(actions):
        left = written_files(actions)
        reading.set()
        assert may_go_on.wait(30)
        return left

    monkeypatch.setattr("twogate.pipeline.steps.written_files", slowly)
    await agent.approve(await agent.ask(WRITE))
    call = asyncio.create_task(agent.send(WRITE))
    assert await asyncio.to_thread(reading.wait, 30)
    call.cancel()
    await asyncio.wait([call])
    may_go_on.set()
    await asyncio.gather(*agent.gateway._pipeline.tasks._running, return_exceptions=True)
    assert (site.ws / "a").read_text() == "agent\n"
    assert site.listing("audit", "list")[-1]["status"] == "ok"
