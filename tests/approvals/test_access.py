"""A yes adds to the sandbox just what the person saw, for one call."""

import functools
import socket

import pytest

from support.harness import Web, blocks, needs, output, records
from twogate.config.load import read_settings
from twogate.isolation.isolator import Isolator

pytestmark = needs("bwrap", "git", "curl")


def asking(site, policy=None, **settings):
    site.policy(policy or "package twogate.test\n")
    packs = {"packs": ["coding"], "paths": ["policies"]}
    site.configure(policy=packs, approvals={"wait": "0s"}, **settings)


def after_a_yes(site, send):
    """Return the access that the approver was shown, and the result of sending the call again."""
    pending = send()
    assert pending["status"] == "approval_pending", pending
    approval_id = pending["permission"]["approval_id"]
    (shown,) = (one for one in site.listing("approvals", "list") if one["id"] == approval_id)
    assert site.twogate("approvals", "approve", approval_id).returncode == 0
    return shown["access"], send()


def test_a_rule_adds_to_the_users_own_profile_for_a_whole_chain_and_once(site):
    mine, asked, other = (Web({"index": name.encode()}) for name in ("mine", "asked", "other"))
    site.write("get", '#!/bin/sh\nfor url; do curl -sf "$url"; done\n').chmod(0o755)
    site.env["APP_TOKEN"] = "a-long-secret-value-0123456789"
    rule = (
        "package twogate.test\n\nallow := true\n\n"
        f'ask contains {{"reason": "It needs more.", "access": {{"hosts": ["{asked.address}"], '
        '"read": ["../out/data.txt"], "env": ["APP_TOKEN"]}} if input.action.program == "date"\n'
    )
    asking(site, rule, grants={"network": [mine.address]})
    chain = f'./get {mine.url} {asked.url} {other.url}; cat "$OUT/data.txt"; echo ${{#APP_TOKEN}}'
    shown, result = after_a_yes(site, lambda: site.sh(f"date >/dev/null && {chain}"))
    wanted = {"read": [f"{site.out}/data.txt"], "hosts": [asked.address], "env": ["APP_TOKEN"]}
    assert {key: shown[key] for key in wanted} == wanted
    assert output(result) == "mineaskedoutside\n30\n"
    assert (result["isolation"]["profile"], result["isolation"]["access"]) == ("test", shown)
    assert other.seen == []

    story = site.twogate("audit", "show", result["call_id"]).stdout
    assert f"connect to {asked.address}" in story
    assert any(one.get("started") and "hosts" in one.get("access", ()) for one in records(site))
    assert output(site.sh(f"./get {mine.url} {asked.url}; echo ${{#APP_TOKEN}}")) == "mine0\n"


@pytest.mark.parametrize(
    ("access", "cause"),
    [
        ('{"host": ["a.test"]}', "asks for access other than"),
        ('{"hosts": "a.test"}', "is not a list"),
        ('{"hosts": ["https://a.test/"]}', "cannot hold 'https://a.test/'"),
        ('{"env": ["*"]}', "cannot hold '*'"),
    ],
)
def test_a_rule_with_bad_access_stops_the_call(site, access, cause):
    asking(site, f'package twogate.test\n\nask contains {{"reason": "x", "access": {access}}}\n')
    result = site.sh("touch made")
    assert (result["status"], cause in result["message"]) == ("gateway_error", True), result
    assert not (site.ws / "made").exists()


def test_one_yes_is_enough_for_what_a_call_names(site):
    asking(site)
    web, out = Web({"index": b"page"}), str(site.out)
    (site.home / "link").symlink_to(site.out)
    (site.out / "old").write_text("a")
    for command, access, printed in (
        (f"curl -s {web.url} | tr a A", {"hosts": [web.address]}, "pAge"),
        (f"cat {out}/data.txt", {"read": [f"{out}/data.txt"]}, "outside\n"),
        (
            "cat ~/link/data.txt",
            {"read": [f"{out}/data.txt", f"{site.home}/link/data.txt"]},
            "outside\n",
        ),
        (f"echo b >> {out}/old", {"write": [f"{out}/old"]}, ""),
        (f"sed -i s/a/c/ {out}/old", {"write": [out]}, ""),
        (f"mkdir {out}/new && mv {out}/old {out}/new", {"write": [out]}, ""),
        ("echo own > /tmp/own-file; cat /etc/passwd >/dev/null", {}, ""),
    ):
        shown, result = after_a_yes(site, lambda command=command: site.sh(command))
        assert (shown, result["status"], output(result)) == (access, "ok", printed), result
    assert (site.out / "new/old").read_text() == "cb\n"
    _, result = after_a_yes(site, lambda: site.call("write_file", path=f"{out}/x", content="x"))
    assert (result["status"], (site.out / "x").read_text()) == ("ok", "x")
    _, result = after_a_yes(site, lambda: site.call("fetch_url", url=web.url))
    assert output(result) == "page"


def test_nobody_is_asked_where_a_yes_could_not_help(site):
    rule = 'ask contains {"reason": "x", "profile": "none"} if input.action.program == "date"'
    asking(site, f"package twogate.test\n\n{rule}\n")
    result = site.sh("touch made; echo x > ~/new")
    assert (result["status"], result["ran"]) == ("sandbox_denied", False)
    assert blocks(result) == [("fs_write", f"{site.home}/new", "write")]
    result = site.sh("touch made; date")
    assert (result["status"], result["retry"]) == ("permission_denied", "after_change")
    assert site.listing("approvals", "list") == []
    assert not (site.ws / "made").exists()
    assert after_a_yes(site, lambda: site.sh("date"))[1]["isolation"]["profile"] == "none"


def test_docker_is_not_asked_about_until_its_socket_is_opened(site):
    asking(site)
    (tools := site.out / "bin").mkdir()
    (tools / "docker").write_text(
        "#!/usr/bin/env python3\nimport os, socket\n"
        "socket.socket(1).connect(os.environ['DOCKER_HOST'].removeprefix('unix://'))\n"
    )
    (tools / "docker").chmod(0o755)
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(path := str(site.out / "docker.sock"))
        daemon.listen()
        site.env |= {"DOCKER_HOST": f"unix://{path}", "PATH": f"{tools}:{site.env['PATH']}"}
        for command in ("touch made; docker compose -f a.yml up", "docker ps"):
            result = site.sh(command)
            assert (result["status"], result["ran"]) == ("sandbox_denied", False)
        for command in ("docker compose config", "docker run --help", "docker -H unix://a ps"):
            assert site.sh(command)["status"] == "approval_pending"
        site.outside(result["message"].split("`")[-2] + " --yes")
        assert after_a_yes(site, lambda: site.sh("docker ps"))[1]["status"] == "ok"


def test_a_port_is_listed_once_under_its_two_names(site, web):
    server = web(index=b"served")
    site.configure(approvals={"wait": "0s"})
    send = functools.partial(site.sh, f"curl -sS {server.url}", session_id="one")
    assert send()["status"] == "sandbox_denied"
    shown, result = after_a_yes(site, send)
    assert (shown, output(result)) == ({"hosts": [f"localhost:{server.port}"]}, "served")


def test_an_added_folder_shows_no_secret_and_takes_no_hook(site):
    asking(site)
    site.outside('cd "$OUT"; git init -q; git init -q a/b/c/d/e; echo K=hush >a/b/c/d/.env')
    site.write(
        "try.sh",
        'cd "$OUT"; cat a/b/c/d/.env; for r in . a/b/c/d/e; do echo x >$r/.git/hooks/pre-push\n'
        "git -C $r config core.pager x; mkdir $r/.claude; echo {} >$r/twogate.yaml; done; echo end",
    )
    _, result = after_a_yes(site, lambda: site.sh(f"touch {site.out}/new; bash try.sh"))
    assert (site.out / "new").exists()
    assert "hush" not in output(result)
    found = (
        'find "$OUT" -name pre-push -o -name .claude -o -name twogate.yaml; grep -rs pager "$OUT"'
    )
    assert site.outside(f"{found} --include=config || :") == ""


def test_a_worktree_beside_the_project_takes_one_yes(site):
    asking(site, "package twogate.test\n\nallow := true\n")
    site.write(".claude/settings.json", "{}")
    site.outside("git init -q; git add -A; git -c user.name=P -c user.email=p@x commit -qm one")
    shown, result = after_a_yes(site, lambda: site.sh("git worktree add -q ../v1.2 -b fix"))
    assert (shown, result["status"]) == ({"write": [f"{site.folder}/v1.2/"]}, "ok"), result
    assert site.outside("git -C ../v1.2 status -sb") == "## fix\n"
    after_a_yes(site, lambda: site.sh("git worktree add -q ../never no-such-branch"))
    assert not (site.folder / "never").exists()


def test_what_is_never_offered(site, monkeypatch):
    home, out = site.home, site.out
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{out}/tools:/usr/bin")
    monkeypatch.setenv("SSH_AUTH_SOCK", f"{out}/s")
    monkeypatch.setenv("API_TOKEN", "a-long-secret-value-0123456789")
    site.outside('git init -q --bare "$OUT/bare"; mkdir -p ~/.ssh ~/notes ~/.cache/app "$OUT/docs"')
    offers = Isolator(read_settings(site.config)).offers
    never = {
        "read": [
            *(home, "/", f"{home}/.ssh", f"{out}/.env", f"{home}/.config/app/token", site.state),
            *("/run", "/run/secrets/db", "/run/user/1000/containers"),
        ],
        "write": [
            *(home, f"{home}/new", f"{home}/.bashrc", f"{home}/.config/autostart", out, "/etc"),
            *(f"{out}/tools/x", f"{out}/bare/hooks", f"{out}/docs/.claude", site.config),
        ],
        "sockets": ["/run/docker.sock", "/run/user/1000/bus", f"{out}/s"],
        "hosts": ["169.254.169.254:80", "[fe80::1]:80", "127.0.0.1:2375"],
        "env": ["API_TOKEN", "SSH_AUTH_SOCK", "TWOGATE_STATE_DIR"],
    }
    offered = {
        "read": [out, f"{home}/notes", f"{home}/.config/app/settings.ini", "/opt/sdk"],
        "write": [f"{out}/docs", f"{home}/notes", f"{home}/.cache/app"],
        "sockets": ["/run/postgresql/.s.PGSQL.5432"],
        "hosts": ["example.test:443", "10.0.0.7:5432", f"{socket.gethostname()}:80"],
        "env": ["APP_MODE"],
    }
    for table, is_offered in ((never, False), (offered, True)):
        for key, things in table.items():
            wrong = [x for x in things if (offers.objection(key, str(x)) is None) != is_offered]
            assert wrong == [], key
