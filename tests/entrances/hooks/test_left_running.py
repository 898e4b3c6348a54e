"""What a wrapped command leaves running, as sessions end and the config changes."""

import os
import shutil
import subprocess

import pytest

from support.harness import eventually, needs, running
from support.hooks import AGENTS, event, hook, shell

pytestmark = needs("bwrap", "pgrep")

ENDS = {"cursor": "sessionEnd"}


@pytest.fixture(autouse=True)
def no_gateway_is_left(site):
    yield
    shutil.rmtree(site.state / "hooks", ignore_errors=True)
    eventually(lambda: not running(str(site.state / "hooks")))


def start(site, command, **arguments):
    call = shell(site, "claude", command)
    call["tool_input"] |= arguments
    line = ["bash", "-c", f"exec {hook(site, 'claude', call).command}"]
    pipe = subprocess.PIPE
    return subprocess.Popen(
        line, cwd=site.ws, env=site.env, stdout=pipe, stderr=subprocess.STDOUT, text=True
    )


def run(site, command):
    return start(site, command).communicate()[0]


def sleeping(marker):
    return running(f"sleep\0{marker}\0")


@pytest.mark.slow
def test_stopping_a_call_ends_its_tree_and_the_sessions_end_all(site):
    left, stopped, background = (f"{n}.{os.getpid()}" for n in (701, 702, 703))
    assert "Left running" in run(site, f"sleep {left} &")
    with start(site, f"sleep {background}", run_in_background=True) as server:
        with start(site, f"(setsid sleep {stopped} &); sleep 60") as call:
            eventually(lambda: sleeping(stopped) and sleeping(background))
            assert run(site, "pgrep -cf '^sleep 70[123]'") == "3\n"
            call.kill()
        eventually(lambda: not sleeping(stopped))
        hook(site, "claude", event(site, "claude", "SessionEnd", session_id="another"))
        assert sleeping(left)
        assert sleeping(background)
        hook(site, "claude", event(site, "claude", "SessionEnd"))
        assert (sleeping(left), sleeping(background), server.wait()) == ([], [], 143)


@pytest.mark.slow
def test_each_agents_end_of_session_ends_it(site):
    site.env["CODEX_HOME"] = str(site.home / ".codex")
    (site.home / ".codex").mkdir()
    (site.home / ".codex/config.toml").write_text('sandbox_mode = "danger-full-access"\n')
    marker = f"704.{os.getpid()}"
    for agent in AGENTS[1:]:
        line = hook(site, agent, shell(site, agent, f"sleep {marker} &")).command
        site.outside(line)
        assert sleeping(marker), agent
        hook(site, agent, event(site, agent, ENDS.get(agent, "SessionEnd")))
        assert not sleeping(marker), agent


@pytest.mark.slow
def test_it_outlasts_an_edit_of_the_config_unless_that_takes_access_away(site):
    def edit(grants, **settings):
        site.configure(grants, **settings)
        assert site.twogate("trust").returncode == 0

    marker = f"705.{os.getpid()}"
    site.write("private.txt", "words")
    run(site, f"sleep {marker} &")
    edit({"read": [site.out], "network": ["example.invalid"]}, secrets=["private.txt"])
    told = run(site, "cat $OUT/data.txt private.txt; echo $http_proxy; pgrep -c sleep")
    assert told.startswith("outside\n")
    assert "words" not in told
    assert "\nhttp://127.0.0.1:" in told
    assert "\n1\n" in told
    edit({})
    told = run(site, "true")
    assert "since the config changed: pid" in told
    assert not sleeping(marker)


@pytest.mark.slow
def test_it_ends_when_the_background_gateway_exits(site):
    site.env["TWOGATE_HOOK_IDLE"] = "1"
    marker = f"706.{os.getpid()}"
    run(site, f"sleep {marker} &")
    eventually(lambda: not sleeping(marker) and not running(str(site.state / "hooks")))
    assert "since its gateway exited" in run(site, "true")


def test_one_that_writes_to_a_terminal_holds_nothing_up(site):
    chatter = "until [ -e go ]; do echo x; sleep 0.02; done; seq 99999 && touch wrote"
    call = shell(site, "claude", f"setsid -f sh -c '{chatter}'; sleep 0.1; echo end")
    master, slave = os.openpty()
    line = ["bash", "-c", hook(site, "claude", call).command]
    subprocess.run(line, cwd=site.ws, env=site.env, stdin=slave, stdout=slave, stderr=slave)
    assert b"end" in os.read(master, 4096)
    site.write("go", "")
    eventually((site.ws / "wrote").exists)
    os.close(master)
    os.close(slave)
