"""What `twogate doctor` says of an agent's hooks."""

import pytest

OK = [("ok", None)]


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.slow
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
        ("claude", "/bin/twogate", "/gone/twogate", "hooks_outdated"),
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


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("claude", "../etc/claude/managed-settings.d/9.json", '{"allowManagedHooksOnly": true}'),
        ("claude", "../etc/claude/managed-settings.d/9.json", '{"disableAllHooks": true}'),
        ("claude", "../home/.claude/remote-settings.json", '{"allowManagedHooksOnly": true}'),
        (
            "claude",
            "../etc/claude/managed-settings.json",
            '{"strictPluginOnlyCustomization": ["hooks"]}',
        ),
        ("claude", "sub/.claude/settings.local.json", '{"disableAllHooks": true}'),
        ("claude", "../home/.claude/settings.json", '{"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}'),
        ("codex", "../etc/codex/config.toml", "[features]\nhooks = false\n"),
        ("codex", "../etc/codex/requirements.toml", "allow_managed_hooks_only = true\n"),
        ("codex", "sub/.codex/config.toml", "[features]\nhooks = false\n"),
        ("gemini", "../etc/gemini/system-defaults.json", '{"hooksConfig": {"enabled": false}}'),
        ("gemini", "sub/.gemini/settings.json", '{"hooksConfig": {"enabled": false}}'),
    ],
)
def test_a_switch_is_found_wherever_the_agent_reads_it(project, monkeypatch, agent, file, text):
    project.init(agent)
    monkeypatch.chdir(project.write("sub/a.txt", "").parent)
    project.write(file, text)
    assert project.checks(agent) == [("fail", "hooks_off")]


def test_a_project_cannot_overrule_an_administrators_switch(project, system):
    project.init("claude")
    project.merge(system / "claude/managed-settings.d/1.json", allowManagedHooksOnly=True)
    project.merge(project.hooks_file("claude"), allowManagedHooksOnly=False)
    assert project.checks("claude") == [("fail", "hooks_off")]


def test_commands_that_no_hook_sees_are_named(project):
    project.init("claude")
    project.merge(project.hooks_file("claude"), disableSkillShellExecution=False)
    assert project.checks("claude") == [("fail", "unhooked_commands")]
    project.init("claude")
    assert project.checks("claude") == OK
    project.write(".gemini/commands/git/log.toml", 'prompt = "Explain !{git log}"\n')
    assert "git/log.toml" in project.init("gemini")
    assert project.checks("gemini") == [("warn", "unhooked_commands")]


def test_observing_is_mentioned(project):
    project.init()
    assert project.checks("mode") == []
    project.write("twogate.local.yaml", "mode: observe\n")
    assert project.checks("mode") == [("warn", "observe")]
