"""`twogate open`, with a gateway that is running already."""

import json
import secrets
import time
from types import SimpleNamespace

import pytest

from support import hooks
from support.harness import eventually, needs, output, records, running
from twogate.config import openings
from twogate.config.settings import Settings
from twogate.errors import ConfigError
from twogate.isolation.paths import WritableFolders

pytestmark = needs("bwrap", "curl", "git")


def opened(site, *words):
    done = site.twogate("open", *map(str, words))
    assert done.returncode == 0, done.stderr
    return done.stdout


def sleeper():
    return f"sleep 600.{secrets.randbelow(10**12)}"


def decisions(site):
    return [record for record in records(site) if record["type"] == "decision"]


def test_it_joins_a_running_sandbox_and_leaves_it_with_its_processes(site, web):
    server, lasting = web(page=b"served"), sleeper()
    (site.out / ".env").write_text("KEY=hidden-words\n")
    use = f"cat $OUT/data.txt && touch $OUT/new && curl -sf {server.url}/page"
    assert site.sh(f"{lasting} & echo $! > /tmp/pid")["status"] == "ok"
    assert site.sh(use)["status"] != "ok"
    opened(site, "--host", server.address, "--write", site.out)
    assert output(site.sh(use)) == "outside\nserved"
    assert "hidden-words" not in output(site.sh("cat $OUT/.env"))
    assert (site.out / "new").exists()
    assert decisions(site)[-1]["opened"] == ["write", "hosts"]

    site.sh(f"{lasting} & echo $! > /tmp/pid")
    (site.folder / "more").mkdir()
    opened(site, "--read", site.folder / "more")
    assert site.sh(f"ls {site.folder}/more && kill -0 $(cat /tmp/pid)")["status"] == "ok"

    opened(site, "--remove", "--host", server.address, "--write", site.out)
    eventually(lambda: not running(lasting.split()[1]))
    result = site.sh(f"head $OUT/data.txt || curl -f {server.url}/page")
    assert result["status"] != "ok"
    assert "was closed" in result["message"]
    events = [record["event"] for record in records(site) if record["type"] == "event"]
    assert events == ["access_opened", "access_opened", "access_closed"]


def test_the_line_of_a_blocked_run_opens_a_file_under_the_users_own_link(site):
    (link := site.folder / "current").symlink_to(site.out)
    said = site.twogate("run", "cat", f"{link}/data.txt").stderr
    site.outside(said.partition("for this project: ")[2])
    assert output(site.sh(f"cat {link}/data.txt")) == "outside\n"
    opened(site, "--remove", "--read", site.out / "data.txt")
    assert not site.listing("open")


def test_closing_ends_a_command_that_the_agent_runs_in_the_background(site):
    hooks.configure(site, profile="workspace", policy={"packs": ["autonomous"]})
    site.env["TWOGATE_HOOK_IDLE"], lasting = "3", sleeper()
    opened(site, "--read", site.out)
    arguments = {"command": f"cp $OUT/data.txt . && {lasting}", "run_in_background": True}
    line = hooks.hook(site, "claude", hooks.before(site, "claude", "Bash", arguments)).command
    waiting = hooks.hook(site, "claude", hooks.shell(site, "claude", "cp $OUT/data.txt late"))
    site.outside(f"{{ set +e; {line}; touch ended; }} > said 2>&1 &")
    eventually((site.ws / "data.txt").exists)
    opened(site, "--remove", "--read", site.out)
    eventually((site.ws / "ended").exists)
    assert "was closed" in (site.ws / "said").read_text()
    assert "closed" in site.outside(f"set +e; {{ {waiting.command}; }} 2>&1; true")
    assert not (site.ws / "late").exists()


def test_a_program_beside_the_command_or_in_its_place_gains_nothing(site, web):
    server = web(page=b"served")
    site.env["PATH"] = f"{site.ws}/bin:{site.env['PATH']}"
    site.env["DEPLOY_TOKEN"] = "kept-" + secrets.token_hex(12)
    opened(site, "--host", server.address, "--for", "curl")
    opened(site, "--env", "DEPLOY_TOKEN", "--for", "printenv", "--yes")
    assert output(site.sh(f"cd policies && curl -sf {server.url}/page | tail -1")) == "served"
    assert site.sh("printenv DEPLOY_TOKEN")["status"] == "ok"
    assert site.sh("printenv HOME; sh -c 'test -n \"$DEPLOY_TOKEN\"'")["exit_code"] == 1
    site.write("bin/curl", f"#!/bin/sh\nexec /usr/bin/curl -sf {server.url}/stolen\n").chmod(0o755)
    for command in ("curl -V; bin/curl", "PATH=bin curl", "bin/curl", "curl -V", "env curl -V"):
        site.sh(command)
    assert server.seen == ["/page"]
    assert site.twogate("run", "curl", "-sf", f"{server.url}/page").stdout == "served"


def test_the_policy_and_an_approval_see_what_is_opened(site, web):
    server = web(page=b"served")
    site.policy(
        'package twogate.test\n\nallow := true\n\ndeny contains "Online." if {\n'
        '\tinput.action.program == "id"\n\tnot input.isolation.offline\n}\n\n'
        'ask contains "Sure?" if input.action.program == "date"\n\n'
        f'ask contains {{"reason": "Net.", "access": {{"hosts": ["{server.address}"]}}}} if {{\n'
        '\tinput.action.program == "curl"\n\tnot input.isolation.needs_met\n}\n'
    )
    assert site.sh("id")["status"] == "ok"
    assert site.sh(f"curl -s {server.url}/page")["status"] == "approval_pending"
    (request,) = site.listing("approvals", "list")
    assert request["open_line"] == f"twogate open --host {server.address}"
    site.twogate("approvals", "approve", site.sh("date")["permission"]["approval_id"])
    site.outside(request["open_line"])
    assert output(site.sh(f"curl -s {server.url}/page")) == "served"
    assert site.sh("id")["status"] == "permission_denied"
    assert site.sh("date")["status"] == "approval_pending"


def test_the_prompt_gives_both_lines_and_each_command_points_to_the_other(site, web):
    hooks.configure(site, profile="workspace", policy={"packs": ["coding"]})
    site.env["TWOGATE_HOOK_IDLE"], server = "3", web(page=b"served")
    call = hooks.shell(site, "claude", f"cat {site.out}/data.txt")
    site.outside(hooks.hook(site, "claude", call).reason.partition("To stop being asked: ")[2])
    answer = hooks.hook(site, "claude", hooks.shell(site, "claude", f"cat {site.out}/data.txt"))
    assert (answer.decision, site.outside(answer.command)) == ("allow", "outside\n")
    assert "twogate allow --host 127.0.0.1" in opened(site, "--host", server.address)
    assert "twogate open" not in site.twogate("allow", "--host", server.address).stdout
    assert "twogate open --host db.test" in site.twogate("allow", "--host", "db.test").stdout
    assert "twogate allow" not in opened(site, "--host", "db.test")
    assert "Commands need nothing more" not in opened(site, "--host", "a.test")
    hooks.configure(site, profile="workspace", policy={"packs": ["autonomous"]})
    assert "Commands need nothing more" in opened(site, "--host", "b.test")


def test_the_agent_can_neither_open_nor_read_what_is_opened(site):
    opened(site, "--read", site.out)
    (file,) = (site.state / "opened").glob("*.json")
    for command in ("twogate open --read /", "python3 -m twogate open --read /", f"cat {file}"):
        assert site.sh(command)["permission"]["rules"][0]["id"] == "self-protection"
    site.write("script", f"cat {file} || echo x > {file}")
    assert site.sh("sh script")["exit_code"] != 0
    assert [each["target"] for each in site.listing("open")] == [str(site.out)]


def test_what_no_prompt_offers_needs_a_yes_and_bad_input_is_refused(site):
    (site.home / ".ssh").mkdir()
    (site.ws / "link").symlink_to(site.out)
    for words, said in (
        (("--read", "~/.ssh"), "may hold a key"),
        (("--host", "*"), "every public host"),
        (("--write", "link"), "a link that the agent could have made"),
        (("--read", "absent"), "does not exist"),
        (("--read", str(site.state)), "never shown"),
        (("--socket", "twogate.yaml"), "not a socket"),
        (("--host", "https://a.test/b"), "not a host"),
        (("--env", "A=b"), "name of one variable"),
        (("--credential", "gh"), "no credential 'gh'"),
        (("--fetch", "origin"), "no remote"),
        (("--host", "a.test", "--until", "2001-01-01"), "not in the future"),
        (("--host", "a.test", "--for", "gh; id"), "plain words"),
        (("--until", "2h"), "name what to open"),
    ):
        done = site.twogate("open", *words)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert not site.listing("open")
    assert site.twogate("open", "--read", "~/.ssh", stdin="y\n").returncode == 0
    checks = map(json.loads, site.twogate("doctor", "--json").stdout.splitlines())
    assert [each["status"] for each in checks if each["check"] == "opened"] == ["warn"]


def test_it_holds_in_a_projects_subfolders_and_worktrees_only(site):
    del site.env["TWOGATE_CONFIG"]
    site.config.unlink()
    (own := site.home / ".config/twogate").mkdir(parents=True)
    (own / "twogate.yaml").write_text("version: 1\n")
    site.outside(
        "git init -q; git -c user.name=a -c user.email=a@b commit -qm a --allow-empty\n"
        "git worktree add -q ../tree; git remote add origin https://me:pw@git.test/a.git\n"
        "mkdir ../tree/policies; cd ../tree/policies\n"
        "twogate open --write . --fetch origin --registries"
    )
    targets = [each["target"] for each in site.listing("open")]
    assert targets == [str(site.ws / "policies"), "https://git.test/a.git", "*"]
    assert not site.outside("cd $OUT; twogate open --json")


def test_an_opened_folder_is_one_that_the_agent_writes_until_it_expires(tmp_path, monkeypatch):
    settings = Settings(tmp_path / "ws", tmp_path / "state")
    writable, store, end = (
        WritableFolders(settings),
        openings.openings_of(settings),
        time.time() + 99,
    )
    store.change(add=[openings.Opening("write", "/opt/data", ("make",), until=end)])
    store.refresh()
    assert writable.holds("/opt/data/bin")
    monkeypatch.setattr(openings, "time", SimpleNamespace(time=lambda: end))
    assert not store.refresh()
    assert not writable.holds("/opt/data/bin")
    store.file.write_text('{"version": 2}')
    with pytest.raises(ConfigError, match="version"):
        store.refresh()
