"""The session's /tmp as an agent's file tools meet it, and what stays closed."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from support.harness import eventually, needs, running
from support.hooks import before, event, hook, shell

pytestmark = needs("bwrap")


@pytest.fixture
def name(site):
    site.configure(policy={"packs": ["autonomous"]}, approvals={"wait": "0s"})
    path = f"/tmp/twogate-{uuid.uuid4().hex[:12]}"
    yield path
    marker = str(site.state / "hooks")
    shutil.rmtree(marker, ignore_errors=True)
    eventually(lambda: not running(marker))
    site.outside(f"rm -rf {path}*")


def sh(site, command, agent="claude"):
    argv = ["bash", "-c", hook(site, agent, shell(site, agent, command)).command]
    done = subprocess.run(argv, cwd=site.ws, env=site.env, capture_output=True, text=True)
    return done.stdout + done.stderr


def ask(site, tool, path, agent="claude", **more):
    return hook(site, agent, before(site, agent, tool, {"file_path": str(path)}, **more))


def test_a_planted_link_leads_nowhere_that_the_policy_would_not_allow(site, name):
    key, mine = site.write(".env", "KEY=1"), Path(f"{name}.mine")
    mine.write_text("the user's")
    targets = {"key": key, "mine": mine, "config": site.config, "state": site.state, "own": "a"}
    links = "".join(f"os.symlink('{to}', '{name}/{link}');" for link, to in targets.items())
    site.write("plant.py", f"import os; {links}")
    sh(site, f"mkdir {name}; echo own > {name}/a; python3 plant.py; ln -s ../../../.. {name}/up")
    assert ask(site, "Read", f"{name}/key").decision == "deny"
    assert ask(site, "Write", f"{name}/config").decision == "deny"
    assert ask(site, "Read", f"{name}/state/log.sqlite").decision == "deny"
    assert ask(site, "Read", f"{name}/up{site.out}/data.txt").decision == "ask"
    for tool, path in [("Read", f"{name}/mine"), ("Read", f"{mine} "), ("Write", mine)]:
        assert ask(site, tool, path).decision == "ask"
    own = ask(site, "Read", f"{name}/own")
    assert own.decision == "allow"
    assert Path(own.raw["hookSpecificOutput"]["updatedInput"]["file_path"]).read_text() == "own\n"
    assert "the user's" not in sh(site, f"cat {mine} {name}/mine")

    # A link that takes a folder's place while the tool runs is not followed by the gateway.
    sh(site, f"mkdir {name}/d")
    write = before(site, "claude", "Write", {"file_path": f"{name}/d/new"})
    assert hook(site, "claude", write).decision == "allow"
    Path(f"{name}/d/new").write_text("x")
    sh(site, f"rmdir {name}/d; ln -s {site.out} {name}/d")
    told = hook(site, "claude", write | {"hook_event_name": "PostToolUse"})
    assert "Commands will not see this change" in str(told.raw)
    assert not (site.out / "new").exists()


def test_no_hook_or_config_is_planted_in_the_hosts_tmp_and_no_session_sees_anothers(site, name):
    for path in ("/tmp/.twogate-test/settings.json", "/tmp/twogate.test.yaml"):
        given = ask(site, "Write", path).raw["hookSpecificOutput"]["updatedInput"]["file_path"]
        assert Path(given).is_relative_to(site.state / "private")
    sh(site, f"echo first > {name}")
    assert ask(site, "Read", name).decision == "allow"
    assert Path(name).stat().st_mode & 0o777 == 0o600
    other = ask(site, "Read", name, session_id="s2").raw["hookSpecificOutput"]["updatedInput"]
    assert not os.path.exists(other["file_path"])
    kept = next((site.state / "private").glob(f"sessions/*/tmp/{Path(name).name}"))
    assert ask(site, "Edit", kept).decision == "allow"
    assert ask(site, "Read", kept, session_id="s2").decision == "deny"
    hook(site, "claude", event(site, "claude", "SessionEnd"))
    assert not os.path.exists(name)


def test_cursor_gets_the_files_where_it_names_them(site, name):
    sh(site, f"mkdir {name}; echo one > {name}/a; echo b > {name}/b", "cursor")
    search = before(site, "cursor", "Grep", {"pattern": "one", "path": name})
    assert hook(site, "cursor", search).raw == {"permission": "allow"}
    assert Path(name, "a").read_text() == "one\n"
    for tool, file, act in [("Write", "a", Path.touch), ("Delete", "b", Path.unlink)]:
        call = before(site, "cursor", tool, {"file_path": f"{name}/{file}"})
        assert hook(site, "cursor", call).raw == {"permission": "allow"}
        Path(name, file).write_text("two\n")
        act(Path(name, file))
        hook(site, "cursor", call | {"hook_event_name": "postToolUse"})
    assert sh(site, f"cat {name}/*", "cursor") == "two\n"
    Path(f"{name}.mine").write_text("the user's")
    sh(site, f"echo own > {name}.mine", "cursor")
    assert "name that is taken" in ask(site, "Read", f"{name}.mine", "cursor").reason


def test_claude_codes_scratchpad_is_the_same_folder_for_both(site, name):
    site.env["CLAUDE_CODE_TMPDIR"] = name
    project = "".join(char if char.isalnum() else "-" for char in str(site.ws))
    (pad := Path(name, f"claude-{os.getuid()}", project, "s1/scratchpad")).mkdir(parents=True)
    (other := pad.parent.with_name("s2") / "scratchpad").mkdir(parents=True)
    (other / "theirs").touch()
    assert "theirs" not in sh(site, f"echo one > {pad}/a; ln -s {site.out} {pad}/out; ls {other}")
    assert (pad / "a").read_text() == "one\n"
    assert "updatedInput" not in str((answer := ask(site, "Edit", pad / "a")).raw)
    assert answer.decision == "allow"
    assert ask(site, "Write", pad / "out/data.txt").decision == "ask"


def test_the_wrappers_variables_count_and_open_only_certificates(site, name):
    site.outside(
        "mkdir ~/certs; cd ~/certs; openssl req -x509 -newkey ed25519 -nodes -keyout key.crt "
        "-out a.crt -subj /CN=a 2>&1; cat a.crt key.crt > both.crt; ln -s a.crt 1234abcd.0; "
        "(echo password: hunter2; cat a.crt) > ~/app.yaml; echo diary > ~/diary.crt; mkdir ~/t"
    )
    sh(site, "true")
    named = {"SSL_CERT_DIR": "certs", "A_CERT": "diary.crt", "CA_FILE": "app.yaml", "TMPDIR": "t"}
    site.env |= {variable: str(site.home / path) for variable, path in named.items()}
    (site.home / "t/mine").touch()
    listed = sh(site, "cd ~; echo x > $TMPDIR/own; find ./* ! -type d | sort")
    assert listed.split("Twogate")[0].split() == ["./certs/1234abcd.0", "./certs/a.crt", "./t/own"]
    given = ask(site, "Read", site.home / "t/own").raw["hookSpecificOutput"]["updatedInput"]
    assert Path(given["file_path"]).read_text() == "x\n"
    site.outside("cd ~/certs; cat key.crt >> a.crt")
    assert "BEGIN" not in sh(site, "cat ~/certs/a.crt")
    site.env["TMPDIR"] = "/usr/lib"
    assert sh(site, "mktemp").startswith("/tmp/")
