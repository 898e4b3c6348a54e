"""What others change while a call runs is not the call's."""

import asyncio
import json
import os
import signal
import sys
from functools import partial

import pytest

from support.harness import ROOT, needs
from support.hooks import before, gateway_pids, hook
from support.snapshots import DONE
from twogate.config.load import load_settings
from twogate.model import Caller, Intent, Principal, Tool, ToolCall
from twogate.pipeline.gateway import Gateway
from twogate.pipeline.own_tool import OwnTool
from twogate.sessions.snapshots import attribution

HOLDING = """
import errands

book = open("book", "a")
errands.TOOLS["add"] = lambda text: str(print(text, file=book, flush=True))
errands.main()
"""


def writing(name, paths):
    return Intent((paths.action("write", name),))


def diff(project):
    lines = project.cli("session", "diff", "s", "--json").stdout.splitlines()
    calls = list(map(json.loads, lines))
    own = {change["path"] for call in calls for change in call["changes"]}
    return own, {change["path"]: change["why"] for call in calls for change in call["others"]}


@needs("bwrap")
def test_a_persons_edits_during_a_command_are_listed_apart(project, site):
    names = "theirs gone mine after saved before moved held"
    site.outside(f"for name in {names}; do echo old > $name; done")
    start = project.files()
    first = "echo agent | tee -a mine after saved; exec 3>> held; mkdir d; echo agent > d/made"
    with project.running(first, "sed -i s/old/agent/ before; mv moved there; echo agent >&3"):
        site.outside("""
            for name in theirs after before moved held d/new; do echo user >> $name; done
            rm gone; sed -i s/old/user/ saved
        """)
    end = project.files()
    shared = dict.fromkeys(("after", "saved", "before", "moved", "there", "held"), "shared")
    others = dict.fromkeys(("theirs", "gone", "d/new"), "other")
    assert diff(project) == ({"mine", "d/made"}, shared | others)
    assert "leave theirs: the call was not seen to change it" in project.undo()
    del end["d/made"]
    assert project.files() == end | {"mine": "old\n"}
    project.undo("--others")
    assert project.files() == start
    assert "nothing to undo" in project.undo()


@needs("bwrap")
def test_all_that_a_command_does_by_itself_is_its_own(project, site):
    site.outside("mkdir -p d/e; for n in a b c f g d/e/h; do echo $n > $n; done; ln g twin")
    start = project.files()
    project.sh(
        "sed -i s/a/A/ a; echo 1 >> a; mv b t; echo 1 >> t; mv t b2; echo 1 >> g; chmod 600 c;"
        "mv d d2; echo 1 >> d2/e/h; mkdir n; echo 1 > n/x; mv n n2; echo 2 >> n2/x;"
        "ln -s f link; echo 1 >> link; (exec > out; echo 1 >> /dev/stdout; echo 2);"
        "tar cf all.tar d2; mkdir un; tar xf all.tar -C un; rm all.tar;"
        "cp -p f f2; touch -d 2001-01-01 f2;"
        "for n in $(seq 300); do echo $n > n2/$n; done; echo 2 >> n2/1; truncate -s 1 n2/2"
    )
    assert diff(project)[1] == {}
    project.undo()
    assert project.files() == start


@needs("bwrap")
def test_a_commands_processes_that_race_for_a_file_are_not_someone_else(project, site):
    site.outside("echo old | tee a b")
    start = project.files()
    loop = "for j in $(seq 10); do echo $i >> a; echo $j > b; echo $j >> new; done"
    project.sh(f"for i in $(seq 6); do ({loop}) & done; wait")
    project.undo()
    assert project.files() == start


def test_with_no_observer_links_and_moved_folders_are_undone(project, site):
    site.configure(profile="none")
    site.outside("mkdir d e; for n in a b d/x e/y; do echo $n > $n; done; ln -s a l; ln -s a m")
    site.outside("sleep 0.05")
    start = project.files()
    project.sh("rm l", "ln -sfn b m; ln -s d n; echo 1 >> n/x", "mv e f; echo 1 >> f/y", "gzip b")
    project.undo()
    assert project.files() == start


@needs("bwrap")
def test_a_dev_server_runs_beside_other_calls_and_another_session(project, site):
    site.write("app", "0")
    with project.running("echo built > built"):
        project.call("write_file", path="app", content="1")
        project.sh("echo 2 > app")
        project.sh("echo theirs > theirs", session_id="t")
        site.write("notes", "user")
    assert diff(project) == ({"built", "app"}, {"theirs": "other", "notes": "other"})
    project.undo()
    assert project.files() == {"app": "0", "theirs": "theirs\n", "notes": "user"}


@needs("bwrap")
def test_undo_says_that_the_agents_edit_stays_under_a_persons(project, site):
    with project.running():
        project.call("write_file", path="app", content="agent\n")
        site.outside("echo user >> app")
    assert "leave app: both the call and someone else changed it" in project.undo()
    assert project.files() == {"app": "agent\nuser\n"}


@needs("bwrap")
def test_a_background_command_behind_a_hook(project, site):
    command = (
        'python -V > made; until [ -e go ]; do sleep 0.02; done; python -c \'open("last", "w")\''
    )
    call = before(site, "claude", "Bash", {"command": command, "run_in_background": True})
    try:
        wrapped = hook(site, "claude", call | {"session_id": "s"}).command
        with project.meanwhile(lambda: site.outside(wrapped), site.ws / "made", site.ws / "go"):
            site.write("notes", "user")
    finally:
        for pid in gateway_pids(site):
            os.kill(pid, signal.SIGTERM)
    project.undo()
    assert project.files() == {"notes": "user", "go": ""}


@needs("bwrap")
def test_a_servers_call(project, site):
    site.write("errands.py", (ROOT / "tests/support/servers/errands.py").read_text())
    server = {"command": sys.executable, "args": ["-B", site.write("holding.py", HOLDING)]}
    site.configure(mcpServers={"errands": server})
    start = project.files()
    project.call("add", text="to a file that was open before the call")
    mark, go = site.ws / "mark", site.ws / "go"
    with project.meanwhile(
        lambda: project.call("wait_for", path=str(go), mark=str(mark)), mark, go
    ):
        site.write("notes", "user")
    project.undo()
    assert project.files() == start | {"book": "", "notes": "user", "go": ""}


def test_with_no_observer_a_call_owns_what_it_names_and_what_nobody_else_could_do(
    project, site, monkeypatch
):
    site.configure(profile="none")
    with project.running("echo agent > named"):
        site.write("first", "user")
    project.sh("python -c \"open('quick', 'w')\"")
    monkeypatch.setattr(attribution, "_SHORT_CALL", 0)
    with project.running("python -c \"open('slow', 'w')\" > output"):
        site.write("second", "user")
    apart = {"first": "other", "second": "unsure", "slow": "unsure"}
    assert diff(project) == ({"named", "quick", "output"}, apart)
    project.undo()
    assert project.files().keys() == apart.keys()


@pytest.mark.anyio
@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_edits_while_an_agents_prompt_waits(project, site):
    site.outside("echo old | tee plain both theirs")
    site.policy('package twogate.test\n\nask contains "sure?" if true\n')
    async with Gateway.open(load_settings(site.config)) as gateway:
        for name, edited in (("plain", "theirs"), ("both", "both")):
            call = ToolCall(Caller(Principal("ann"), "s"), name, "edit", {"path": name})
            tool = OwnTool(Tool("edit", {}), partial(writing, name), prompts=True)
            admitted = await gateway.admit(call, tool)
            site.write(edited, "user\n")
            site.outside(f"echo agent >> {name}")
            await gateway.finish(admitted, DONE)
    await asyncio.to_thread(project.undo)
    assert project.files() == {"plain": "old\n", "both": "user\nagent\n", "theirs": "user\n"}


def test_edits_after_a_call_that_never_ended(project, site):
    site.configure(profile="none")
    site.send("run_shell_command", {"command": "python -V > made; sleep 60"}, session_id="s")
    with project.meanwhile(site.process.wait, site.ws / "made", site.out / "unused"):
        site.process.kill()
    site.write("later", "user")
    project.undo()
    assert project.files() == {"later": "user"}
