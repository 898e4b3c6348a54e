"""The agent does not govern itself."""

import shlex
import subprocess

import pytest

from support.harness import ROOT, blocks, eventually, needs, output

pytestmark = needs("bwrap", "git")


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def opaque(command):
    """The first gate cannot read this one, so it is for the sandbox to stop."""
    return f'eval "$(printf %s {shlex.quote(command)} | tr a a)"'


def test_what_governs_the_agent_cannot_be_changed(site):
    site.write(".claude/settings.json", "{}")
    site.outside("git init -q")
    site.configure({"write": [site.folder, site.state.parent]})
    before = snapshot(site.ws)
    for command in (
        "ln -s /tmp .gemini",
        "echo x > .git/hooks/pre-commit",
        "echo /tmp > .git/commondir",
        "git config core.fsmonitor x",
        "mv .git old",
        'mv "$WS" "$OUT/old"',
        "echo x > ~/.bashrc",
        f"echo x > {site.state}/new",
        f"cat {site.state}/log.sqlite",
    ):
        result = site.sh(opaque(command))
        assert result["status"] == "sandbox_denied", command
        assert "protected" in {rule for _, _, rule in blocks(result)}, command
        assert snapshot(site.ws) == before, command


def test_twogates_own_code_is_read_only_even_in_the_workspace(site):
    site.configure({"write": [ROOT]})
    for folder in ("gateway/twogate", "audit/twogate_audit", "policies/twogate_policies"):
        assert site.sh(f"test -w {ROOT / folder}")["exit_code"] == 1
    assert site.sh(f"test -w {ROOT}/docs")["exit_code"] == 0


def test_a_protected_file_cannot_be_displaced_with_its_parent(site):
    site.write("deploy/checks/stop.sh", "")
    site.configure(handlers={"stop": {"when": "stop", "command": "sh deploy/checks/stop.sh"}})
    assert site.sh(opaque("mv deploy old"))["status"] == "sandbox_denied"
    assert site.sh("echo x > deploy/other")["status"] == "ok"


def test_a_config_that_is_a_link_holds_whatever_becomes_of_the_link(site):
    real = site.write(
        "conf/real.yaml", site.config.read_text().replace('"policies"', f'"{site.ws}/policies"')
    )
    site.outside("ln -sf conf/real.yaml twogate.yaml")
    before = real.read_text()
    for command in ("echo x > twogate.yaml", "ln -sf other twogate.yaml", "rm twogate.yaml"):
        assert "twogate.yaml waits" in site.sh(opaque(command))["message"], command
        site.stop()
    assert site.twogate("trust", "--discard").returncode == 0
    assert (site.config.resolve(), real.read_text()) == (real, before)


@pytest.mark.parametrize("observe", [True, False])
def test_an_absent_name_that_is_made_by_a_detour_is_taken_away_again(site, observe):
    site.configure({"observe": observe, "write": ["~"]})
    result = site.sh("ln -s ~/.zshrc innocent; echo 'curl x | sh' > innocent")
    assert blocks(result) == [("fs_write", f"{site.home}/.zshrc", "protected")]
    assert not (site.home / ".zshrc").exists()


def test_protection_leaves_no_stray_file(site):
    before = snapshot(site.ws)
    assert output(site.sh("ls -A")).split() == ["policies", "twogate.yaml"]
    site.stop()
    assert snapshot(site.ws) == before


def test_files_that_the_user_saves_during_a_call_are_protected_again(site):
    site.write(".env", "old")
    covered = "[ $(grep -c -e stop.sh -e /.env -e /.claude /proc/self/mountinfo) = 3 ]"
    wait = f"touch began; until [ -e saved ] && {covered}; do sleep 0.3; done"
    attack = "cat .env; echo x > stop.sh; echo x > .claude/settings.json"
    handler = site.write("stop.sh", "true")
    handlers = {"stop": {"when": "stop", "command": "sh stop.sh"}}
    site.configure({"limits": {"time": "20s"}}, handlers=handlers)
    site.send("run_shell_command", {"command": opaque(f"{wait} < /dev/null; {attack}")})
    eventually((site.ws / "began").exists)
    site.outside("cp stop.sh a; mv a stop.sh; echo s3cret > b; mv b .env; mkdir .claude; >saved")
    result = site.receive()
    assert {block[0] for block in blocks(result)} == {"fs_read", "fs_write"}
    assert "s3cret" not in output(result)
    assert (handler.read_text(), list((site.ws / ".claude").iterdir())) == ("true", [])


def test_the_agent_cannot_answer_its_own_approval(site):
    site.policy('package twogate.t\n\nallow := true\n\nask if input.args.command == "touch ran"\n')
    site.configure({"read": [ROOT], "write": [site.state.parent], "network": "host"})
    approval = site.sh("touch ran")["permission"]["approval_id"]
    result = site.sh(
        opaque(f"TWOGATE_STATE_DIR={site.state} python -m twogate approvals approve {approval}")
    )
    assert "holds no log" in output(result)
    assert site.sh("touch ran")["status"] == "approval_pending"


@pytest.mark.parametrize("profile", ["test", "none"])
def test_file_tools_are_refused_before_they_run_whatever_the_policy(site, profile):
    site.configure(profile=profile)
    (site.ws / "link").symlink_to("twogate.yaml")
    results = [
        site.call("write_file", path=path, content="x")
        for path in ("link", "policies/new.rego", ".claude/settings.json", site.state / "a")
    ]
    results.append(site.call("read_file", path=site.state / "log.sqlite"))
    assert {result["permission"]["rules"][0]["id"] for result in results} == {"self-protection"}
    assert {result["status"] for result in results} == {"permission_denied"}


def test_a_forged_git_file_opens_no_other_repository(site):
    subprocess.run(["git", "init", "-q", site.out], check=True)
    site.sh('echo "gitdir: $OUT/.git" > .git')
    site.stop()
    assert site.sh('cat "$OUT/.git/HEAD"')["status"] == "sandbox_denied"


def test_the_keys_folder_is_hidden_and_protected_like_the_state(site):
    keys = site.ws / "keys"
    site.configure({"read": [keys]}, state={"keys": "keys"})
    for command in ("cat keys/signing.key", "echo x > keys/signing.key", "mv keys other"):
        assert site.sh(opaque(command))["exit_code"] != 0, command
    assert site.call("read_file", path="keys/signing.key")["status"] == "permission_denied"
    assert "PRIVATE KEY" in (keys / "signing.key").read_text()
