"""The config and policy that `twogate init` writes, and what it asks."""

import pytest
import yaml

from twogate.config.load import load_settings
from twogate.setup import install


def granted(project):
    return yaml.safe_load((project.ws / "twogate.allow.yaml").read_text())


def test_the_starter_works_as_it_is(project):
    shown = project.init()
    assert "+workspace: ." in shown
    assert "\\t" not in shown
    assert load_settings(None).policy.packs == ("autonomous",)
    assert "3 passed, 0 failed" in project.twogate("policy", "test").stdout
    assert project.twogate("policy", "lint").stdout == "No findings.\n"
    assert project.sh("touch made")["status"] == "ok"
    assert project.init() == "Nothing to change.\n"


def test_with_no_sandbox_only_this_user_goes_without(project, monkeypatch):
    async def fails(settings, observe):
        return "no namespaces"

    monkeypatch.setattr(install, "trial", fails)
    assert "NO SANDBOX" in project.init()
    settings = load_settings(None)
    assert (settings.profile, settings.policy.packs) == ("none", ("coding",))
    assert "twogate.local.yaml" not in project.to_commit()
    before = project.snapshot()
    assert project.run("init", "codex", "--replace-sandbox", "--yes").code == 2
    assert project.snapshot() == before


def test_a_folder_of_other_policies_is_not_adopted(project):
    project.write("policies/theirs.rego", "package twogate.theirs\n\nallow := true\n")
    project.init()
    assert [path.name for path in load_settings(None).policy.paths] == ["twogate-policies"]


@pytest.mark.parametrize(("answer", "reads"), [("y", True), ("n", False), ("", False)])
@pytest.mark.slow
def test_programs_read_dotenv_only_after_a_yes(project, answer, reads):
    project.write(".env", "TOKEN=hunter2\n")
    project.write("app.py", "print(open('.env').read())")
    assert project.typing(f"{answer}\ny\n").code == 0
    assert ("hunter2" in str(project.sh("python app.py"))) is reads
    assert project.call("read_file", path=".env")["status"] == "permission_denied"


@pytest.mark.parametrize("keys", ["n\nn\n", "\x04y\n"], ids=["no", "end of input"])
def test_nothing_changes_without_a_yes(project, keys):
    before = project.snapshot()
    assert project.typing(keys, "claude").code == 2
    assert project.snapshot() == before


def test_with_no_terminal_the_change_is_only_shown(project):
    before = project.snapshot()
    done = project.twogate("init", "claude", stdin="y\ny\n")
    assert (done.returncode, project.snapshot()) == (2, before)
    assert "+++ twogate.yaml" in done.stdout
    assert "--yes" in done.stderr


def test_a_config_from_a_clone_is_shown_before_it_is_trusted(project):
    project.write("twogate.yaml", "profile: none\n")
    done = project.typing("\n", "claude")
    assert done.code == 2
    assert "NO ISOLATION" in done.text
    assert not project.hooks_file("claude").exists()


@pytest.mark.parametrize(
    ("agent", "file", "text"),
    [
        ("claude", ".claude/settings.json", '{"permissions": {"allow": ["Bash(npm test:*)"]}}'),
        ("codex", ".codex/rules/default.rules", 'prefix_rule(pattern=["npm", "test"])'),
        (
            "gemini",
            ".gemini/settings.json",
            '{"tools":{"allowed":["run_shell_command(npm test)"]}}',
        ),
        ("cursor", ".cursor/cli-config.json", '{"permissions": {"allow": ["Shell(npm test)"]}}'),
    ],
)
def test_allow_rules_are_imported(project, agent, file, text):
    project.write(project.home / file, text)
    project.init(agent)
    assert granted(project) == {"commands": ["npm test"]}


def test_codexs_rules_are_read_as_its_hooks_read_them(project):
    rules = """
for tool in ["make", "cargo"]:
    prefix_rule([tool, "test"])
prefix_rule(["cargo", "test"], "prompt")
"""
    project.write(project.home / ".codex/rules/a.rules", rules)
    project.write(project.home / ".codex/rules/b.rules", 'prefix_rule(["ls"])\nload("more.rules")')
    assert "b.rules is imported: line 2 is more Starlark" in project.init("codex")
    assert granted(project) == {"commands": ["make test"]}


def test_cursors_rules_are_found_where_a_variable_puts_them(project, monkeypatch):
    monkeypatch.setenv("CURSOR_CONFIG_DIR", str(project.out))
    project.merge(project.out / "cli-config.json", permissions={"allow": ["Shell(npm test)"]})
    project.init("cursor")
    assert granted(project) == {"commands": ["npm test"]}


def test_rules_that_are_wide_or_hold_a_token_are_not_imported(project):
    commands = ("python3:*", "*", "sudo make", "deploy --token=hunter2", "make && make install")
    rules = [*(f"Bash({command})" for command in commands), "WebFetch(domain:example.com)"]
    project.merge(project.hooks_file("claude"), permissions={"allow": rules})
    assert "can run any code" in project.init("claude")
    assert granted(project) == {"hosts": ["example.com"]}


def test_an_import_allows_no_more_than_the_rule_did(project):
    rules = {
        "allow": ["Bash(git push)", "Bash(make:*)", "WebFetch(domain:a.example)", "mcp__db__drop"],
        "ask": ["WebFetch", "mcp__db"],
    }
    project.merge(project.hooks_file("claude"), permissions=rules)
    assert "one exact command line: 1" in project.init("claude")
    assert granted(project) == {"commands": ["make"]}


def test_the_import_can_be_declined(project):
    project.merge(project.hooks_file("claude"), permissions={"allow": ["Bash(npm test:*)"]})
    assert project.typing("n\nn\ny\n", "claude").code == 0
    assert not (project.ws / "twogate.allow.yaml").exists()
