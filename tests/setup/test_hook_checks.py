"""What `twogate doctor` says of an agent's hooks."""

import pytest

OK = [("ok", None)]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_deleted_hooks_are_missed_and_put_back(project, agent):
    project.init(agent)
    assert project.checks(agent) == OK
    project.hooks_file(agent).unlink()
    assert project.checks(agent) == [("fail", "hooks_missing")]
    project.init(agent)
    assert project.checks(agent) == OK


@pytest.mark.parametrize(
    ("agent", "old", "new", "cause"),
    [
        ("claude", '"block"', '"allow"', "hooks_outdated"),
        ("claude", "/python", "/gone", "hooks_outdated"),
        (
            "claude",
            '"PreToolUse": [\n      {',
            '"PreToolUse": [{"matcher": "Bash",',
            "hooks_outdated",
        ),
        ("cursor", '"failClosed": true', '"failClosed": false', "hooks_outdated"),
        ("gemini", "90000", "90", "hooks_outdated"),
        ("codex", '"type"', '"statusMessage": "x", "type"', "hooks_untrusted"),
    ],
)
def test_changed_hooks_fail_until_init_mends_them(project, agent, old, new, cause):
    project.init(agent)
    edit(project.hooks_file(agent), old, new)
    assert project.checks(agent) == [("fail", cause)]
    project.init(agent)
    assert project.checks(agent) == OK


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"disableAllHooks": true}'),
        ("codex", ".codex/config.toml", "[features]\nhooks = false\n"),
        ("gemini", "../home/.gemini/settings.json", '{"hooksConfig": {"enabled": false}}'),
    ],
)
def test_a_switch_that_turns_hooks_off_fails(project, agent, file, text):
    project.init(agent)
    project.write(file, text)
    assert project.checks(agent) == [("fail", "hooks_off")]
    assert project.run("doctor").code == 1


def test_a_broken_file_fails_only_for_an_agent_in_use(project):
    project.init("claude")
    project.write(project.hooks_file("cursor"), "{")
    edit(project.hooks_file("claude"), '"hooks": {', '"hooks" {')
    assert project.checks("claude") == [("fail", "hooks_unreadable")]
    assert project.checks("cursor") == []


def test_a_folder_that_the_agent_does_not_trust(project, monkeypatch):
    project.init("codex")
    project.init("gemini")
    edit(project.codex_config, '"trusted"', '"untrusted"')
    assert project.checks("codex") == [("fail", "hooks_untrusted")]
    project.init("codex")
    assert project.checks("codex") == OK
    monkeypatch.delenv("GEMINI_CLI_TRUST_WORKSPACE")
    assert project.checks("gemini") == [("warn", "hooks_untrusted")]
    project.merge(project.home / ".gemini/trustedFolders.json", **{str(project.ws): "TRUST_FOLDER"})
    assert project.checks("gemini") == OK
