"""What `twogate init AGENT` does to a user's files, and how `--remove` takes it back."""

import codecs
import json
import shlex

import pytest

from twogate.formats.text import read_text

FORMS = {
    "one line": lambda text: " ".join(text.split()).encode(),
    "tabs, CRLF": lambda text: text.replace("  ", "\t").replace("\n", "\r\n").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "comments": lambda text: text.replace("{\n", "{ // mine\n /* too */\n", 1).encode(),
}
GUARD = {"claude": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}


def guard(agent):
    return GUARD.get(agent, "preToolUse")


def foreign(agent, command="lint ${FILE} é"):
    handler = {"command": command}
    return handler if agent == "cursor" else {"hooks": [{"type": "command", **handler}]}


def own_settings(agent):
    return json.dumps({"hooks": {guard(agent): [foreign(agent)]}}, indent=2, ensure_ascii=False)


def test_hooks_are_private_name_their_config_and_fail_closed(project, agent):
    before = project.snapshot()
    project.init(agent)
    (group,) = project.settings(project.hooks_file(agent))["hooks"][guard(agent)]
    (handler,) = group.get("hooks", [group])
    assert shlex.split(handler["command"])[-4:] == ["hook", agent, "--config", str(project.config)]
    closed = {"cursor": {"failClosed": True}, "gemini": {}}.get(agent, {"onFailure": "block"})
    assert closed.items() <= handler.items()
    assert set(project.to_commit()) == {
        *("twogate.yaml", "policies/starter.rego", "policies/starter_test.rego")
    }
    project.init(agent, "--remove")
    assert project.snapshot() == before


@pytest.mark.parametrize("form", FORMS)
def test_a_file_keeps_its_form_and_comes_back_byte_for_byte(project, agent, form):
    original = FORMS[form](own_settings(agent))
    file = project.write(project.hooks_file(agent), original)
    file.chmod(0o640)
    before = project.snapshot()
    project.run("init", agent, "--yes")
    theirs, ours = project.settings(file)["hooks"][guard(agent)]
    assert theirs == foreign(agent)
    assert "twogate" in str(ours)
    data = file.read_bytes()
    assert data[:3] == original[:3]
    assert data.count(b"// mine") == original.count(b"// mine")
    assert data.count(b"\r\n") == (data.count(b"\n") if "CRLF" in form else 0)
    once = project.snapshot()
    project.run("init", agent, "--yes")
    assert project.snapshot() == once
    project.init(agent, "--remove")
    assert project.snapshot() == before


@pytest.mark.parametrize("form", ["one line", "tabs, CRLF", "UTF-16", "comments"])
def test_removal_keeps_an_edit_and_nothing_of_ours(project, agent, form):
    file = project.write(project.hooks_file(agent), FORMS[form](own_settings(agent)))
    codex_config = project.codex_config.read_text()
    project.run("init", agent, "--yes")
    encoding = "utf-16" if form == "UTF-16" else "utf-8"
    file.write_bytes(file.read_bytes().decode(encoding).replace("lint", "check").encode(encoding))
    project.codex_config.write_text("model = 'x'\n" + project.codex_config.read_text())
    project.init(agent, "--remove")
    assert file.read_bytes() == FORMS[form](own_settings(agent).replace("lint", "check"))
    assert project.codex_config.read_text() == "model = 'x'\n" + codex_config


def test_a_link_stays_a_link(project, agent):
    target = project.write(project.home / "dotfiles/settings.json", own_settings(agent))
    (link := project.hooks_file(agent)).parent.mkdir()
    link.symlink_to(target)
    before = project.snapshot()
    project.init(agent)
    assert link.is_symlink()
    assert "twogate" in target.read_text()
    project.init(agent, "--remove")
    assert project.snapshot() == before


@pytest.mark.parametrize("text", ['{"a": 1', "[]", '{"hooks": []}', b'{"a": "\xe9"}'])
def test_a_file_that_cannot_be_parsed_stops_everything(project, agent, text):
    file = project.write(project.hooks_file(agent), text)
    before = project.snapshot()
    done = project.run("init", agent, "--yes")
    assert (done.code, project.snapshot()) == (2, before)
    assert str(file) in done.text


def test_a_file_that_the_agent_would_ignore_is_a_failure(project):
    project.write(project.hooks_file("codex"), FORMS["BOM"]("{}"))
    done = project.run("init", "codex", "--yes")
    assert done.code == 1
    assert "byte-order mark" in done.text
    assert "Done" not in done.text


def test_a_tracked_file_gets_no_hooks(project, agent):
    project.track(file := project.write(project.hooks_file(agent), "{}"))
    before = project.snapshot()
    done = project.run("init", agent, "--yes")
    assert file.read_text() == "{}"
    if agent in ("claude", "cursor"):
        assert done.code == 2
        assert "git rm --cached" in done.text
    else:
        assert "twogate" in read_text(project.home / f".{agent}" / file.name)
        assert project.checks(agent) == [("ok", None)]
        project.init(agent, "--remove")
    assert project.snapshot() == before


def test_agents_leave_one_by_one(project):
    project.merge(project.home / ".claude/settings.json", permissions={"allow": ["Bash(make)"]})
    before = project.snapshot()
    for agent in ("claude", "codex"):
        project.init(agent)
    project.init("claude", "--remove")
    assert project.checks("codex") == [("ok", None)]
    project.init("codex", "--remove")
    assert project.snapshot() == before


def test_projects_that_share_a_file_leave_one_by_one(project, monkeypatch):
    before = project.codex_config.read_text()
    for name in ("first", "second"):
        (project.out / name).mkdir()
        monkeypatch.chdir(project.out / name)
        project.init("codex")
    project.init("codex", "--remove", "--config", str(project.out / "first"))
    assert project.checks("codex") == [("ok", None)]
    project.init("codex", "--remove")
    assert project.codex_config.read_text() == before
    assert not (project.home / ".codex/hooks.json").exists()


def test_an_edited_config_outlives_removal(project):
    project.init("claude")
    project.config.write_text(edited := project.config.read_text() + "mode: observe\n")
    assert "hold your edits" in project.init("--remove")
    assert project.config.read_text() == edited
    assert not project.hooks_file("claude").exists()


@pytest.mark.parametrize(
    ("agent", "file", "key", "on", "off"),
    [
        ("claude", ".claude/settings.local.json", "sandbox", {"enabled": True}, {"enabled": False}),
        ("gemini", ".gemini/settings.json", "tools", {"sandbox": True}, {"sandbox": False}),
        ("codex", ".codex/config.toml", "sandbox_mode", None, "danger-full-access"),
    ],
)
def test_an_agents_sandbox_goes_only_when_asked(project, agent, file, key, on, off):
    project.merge(file, **{key: on}) if on else project.write(file, "# mine\n")
    before = project.snapshot()
    assert "--replace-sandbox" in project.init(agent)
    assert project.settings(file).get(key) == on
    project.init(agent, "--replace-sandbox")
    assert project.settings(file)[key] == off
    project.init(agent, "--remove")
    assert project.snapshot() == before


def test_hooks_for_the_home_folder_are_shown_whole(project):
    project.codex_config.unlink()
    assert "/bin/twogate hook codex" in project.init("codex")
