"""The commands here are only ever classified. tests/agents holds the agents' own verdicts."""

import json
import os

import pytest

from support.hooks import event_in
from twogate.actions.files import Paths
from twogate.agents import settings_files
from twogate.agents.claude import settings as claude
from twogate.agents.codex import settings as codex
from twogate.agents.gemini import settings as gemini
from twogate.config.settings import Settings
from twogate.isolation.secrets import Secrets
from twogate.pipeline.agent_rules import own_verdict


class Machine:
    def __init__(self, folder):
        self.folder, self.ws = folder, folder / "ws"
        (self.ws / "sub").mkdir(parents=True)
        self.env = {"HOME": str(folder / "home")}
        self.paths = Paths(str(self.ws), Secrets(Settings(self.ws, folder / "state")))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def permissions(self, name="ws/.claude/settings.json", **lists):
        return self.write(name, {"permissions": lists})

    def verdict(self, agent, command, cwd="."):
        return own_verdict(event_in(agent, self.ws, self.ws / cwd, self.env), command, self.paths)

    def decision(self, agent, command, cwd="."):
        verdict = self.verdict(agent, command, cwd)
        return verdict and verdict.decision


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for reader in (claude, codex, gemini):
        monkeypatch.setattr(reader, "MANAGED", tmp_path / "etc")
    return Machine(tmp_path.resolve())


@pytest.mark.parametrize(
    ("rule", "command", "denied"),
    [
        ("Bash", "ls", True),
        ("Bash(*)", "ls", True),
        ("*", "ls", True),
        ("WebFetch", "ls", False),
        ("Read", "cat a", False),
        ("Bash(git push:*)", "git push", True),
        ("Bash(git push:*)", "git pushy", False),
        ("Bash(git push *)", "echo git push x", False),
        ("Bash(git push *)", "timeout 5 echo git push x", False),
        ("Bash(git push *)", "ls\nif true; then nice env A=1 git 'push' x; fi", True),
        ("Bash(git push *)", "bash -c 'git push'", True),
        ("Bash(git push *)", "g=git; $g push", True),
        ("Bash(git push *)", "find . -exec git push {} ';'", True),
        ("Bash(git push *)", "ls; git push; fi fi", True),
        ("Bash(git push *)", "cat <<END\ngit push\nEND", False),
        ("Bash(ls*)", "lsof", True),
        ("Bash(* --force)", "ls && git push --force && ls", True),
        ("Bash(bash *)", "ls; nohup env A=1 bash -c ls", True),
        ("Bash(export *)", "ls; export A=1", True),
        ("Bash(./deploy.sh *)", "ls && ./deploy.sh now", True),
        ("Bash(cat ~/notes)", "ls; cat ~/notes", True),
        ("Bash(PROD=1 *)", "ls; PROD=1 make", True),
        ("Bash(echo * > *)", "ls; echo a >b", True),
        (r"Bash(echo \*)", "echo a", False),
        (r"Bash(echo \*)", "echo '*'", True),
        (r"Bash(python -c print\(1\))", "python -c 'print(1)'", True),
        ("Bash(*a*a*a*a*a*a*a*b)", "echo " + "a" * 500, False),
        ("Read(~/notes/**)", "cat ~/notes/a", True),
        ("Read(~/notes/**)", "cat ~/old/notes/a notes/a", False),
        ("Read(//srv/*.db)", "sort < /srv/a.db", True),
        ("Read(/srv/*.db)", "sort < /srv/a.db", False),
        ("Read(**/*.db)", "cd sub && cp a.db b", True),
        ("Read(#a)", "cat '#a'", True),
        ("Read(sub/)", "ls sub", True),
        ("Edit(/**)", "touch a", True),
        ("Edit(*.lock)", "sed -i s/a/b/ x.lock", True),
        ("Edit(*.lock)", "cp x.lock y", False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_claude_rule(machine, rule, command, denied):
    machine.permissions(deny=[rule])
    assert machine.decision("claude", command) == ("deny" if denied else None)


def test_a_deny_beats_an_ask_and_no_allow_undoes_either(machine):
    machine.permissions("home/.claude/settings.json", ask=["Bash(git *)"], allow=["Bash"])
    file = machine.permissions(deny=["Bash(git push *)"], allow=["Bash(git push x)"])
    assert machine.decision("claude", "git log") == "ask"
    assert machine.decision("claude", "ls") is None
    verdict = machine.verdict("claude", "git log; git push x")
    assert verdict.decision == "deny"
    assert f"Bash(git push *) in {file}" in verdict.reason


def test_a_path_rule_holds_for_a_link_and_for_its_target(machine):
    machine.permissions(deny=["Read(named)", "Read(target)"])
    (machine.ws / "named").symlink_to("other")
    (machine.ws / "alias").symlink_to("target")
    assert machine.decision("claude", "cat named") == "deny"
    assert machine.decision("claude", "cat alias") == "deny"


def test_a_path_rule_finds_one_file_in_a_large_glob(machine):
    machine.permissions(deny=["Read(150.txt)"])
    for number in range(300):
        machine.write(f"ws/{number}.txt", "")
    assert machine.decision("claude", "cat *.txt") == "deny"
    assert machine.decision("claude", "cat 2*.txt") is None


CLAUDE = {"permissions": {"deny": ["Bash(make *)"]}}
CURSOR = {"permissions": {"deny": ["Shell(make)"]}}
CODEX = 'prefix_rule(pattern=["make"], decision="forbidden")'
REQUIRED = '[rules]\nprefix_rules = [{pattern = [{any_of = ["make"]}], decision = "forbidden"}]'
EXCLUDE = {"tools": {"exclude": ["run_shell_command(make)"]}}


def gemini_rule(decision="deny", priority=1, **fields):
    fields = {"toolName": "run_shell_command", "decision": decision, "priority": priority} | fields
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(v)}\n" for key, v in fields.items())


GEMINI = gemini_rule(commandPrefix="make")
SOURCES = [
    ("claude", "etc/managed-settings.json", CLAUDE, None),
    ("claude", "etc/managed-settings.d/10.json", CLAUDE, None),
    ("claude", "home/.claude/settings.json", CLAUDE, None),
    ("claude", "moved/settings.json", CLAUDE, "CLAUDE_CONFIG_DIR"),
    ("claude", "ws/.claude/settings.json", CLAUDE, None),
    ("claude", "ws/.claude/settings.local.json", CLAUDE, None),
    ("codex", "etc/requirements.toml", REQUIRED, None),
    ("codex", "etc/rules/a.rules", CODEX, None),
    ("codex", "home/.codex/rules/a.rules", CODEX, None),
    ("codex", "moved/rules/a.rules", CODEX, "CODEX_HOME"),
    ("codex", "ws/sub/.codex/rules/a.rules", CODEX, None),
    ("gemini", "etc/policies/a.toml", GEMINI, None),
    ("gemini", "etc/settings.json", EXCLUDE, None),
    ("gemini", "home/.gemini/policies/a.toml", GEMINI, None),
    ("gemini", "home/.gemini/extensions/x/policies/a.toml", GEMINI, None),
    ("gemini", "moved/.gemini/policies/a.toml", GEMINI, "GEMINI_CLI_HOME"),
    ("gemini", "ws/.gemini/settings.json", EXCLUDE, None),
    ("cursor", "home/.cursor/cli-config.json", CURSOR, None),
    ("cursor", "moved/cli-config.json", CURSOR, "CURSOR_CONFIG_DIR"),
    ("cursor", "moved/cursor/cli-config.json", CURSOR, "XDG_CONFIG_HOME"),
    ("cursor", "ws/.cursor/cli.json", CURSOR, None),
]


@pytest.mark.parametrize(
    ("agent", "name", "content", "variable"), SOURCES, ids=lambda v: str(v)[:40]
)
def test_each_file_is_read_however_it_was_saved(machine, agent, name, content, variable):
    if variable:
        machine.env[variable] = str(machine.folder / "moved")
    assert machine.verdict(agent, "make all", "sub") is None
    text = machine.write(name, content).read_text() + "\r\n"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        machine.write(name, text.encode(encoding))
        assert machine.decision(agent, "make all", "sub") == "deny"
        assert machine.verdict(agent, "ls", "sub") is None
    file = machine.write(name, text[:9] + '"[')
    broken = machine.verdict(agent, "ls", "sub")
    assert broken.decision == "deny"
    assert str(file) in broken.reason
    machine.write(name, "")
    assert machine.verdict(agent, "make all", "sub") is None


@pytest.mark.parametrize(
    ("agent", "name", "content", "cause"),
    [
        ("claude", "ws/.claude/settings.json", "[]", "not an object"),
        ("claude", "ws/.claude/settings.json", {"permissions": {"deny": [1]}}, "list of strings"),
        ("claude", "ws/.claude/settings.json", b'{"a": "\xff"}', "not valid text"),
        ("claude", "ws/.claude/settings.json/a", "", "not a file"),
        ("codex", "ws/.codex/rules/a.rules", "\nprefix_rule(pattern=words())", "line 2"),
        ("codex", "ws/.codex/rules/a.rules", 'prefix_rule(["a"], "never")', "'never'"),
        ("codex", "ws/.codex/rules/a.rules", 'a = "a"\n' + "a = a + a\n" * 60, "Starlark"),
        ("gemini", "home/.gemini/policies/a.toml", gemini_rule(commandRegex="(?!a)"), "RE2"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_rules_that_cannot_be_understood_stop_the_command(machine, agent, name, content, cause):
    machine.write(name, content)
    verdict = machine.verdict(agent, "ls")
    assert verdict.decision == "deny"
    assert cause in verdict.reason


def test_comments_and_trailing_commas_are_passed_over(machine):
    text = '{ // mine\n"permissions": {"deny": ["Read(//srv/**/a,])", /* and */ "Bash(make)",],}}'
    machine.write("ws/.claude/settings.json", text)
    assert machine.decision("claude", "make") == "deny"
    assert machine.decision("claude", "cat '/srv/x/a,]'") == "deny"
    assert machine.decision("claude", "ls") is None


def test_a_file_is_read_again_only_when_it_has_changed(machine, monkeypatch):
    read, reads = settings_files.read_text, []
    monkeypatch.setattr(settings_files, "read_text", lambda path: reads.append(path) or read(path))
    monkeypatch.setattr(settings_files, "_CLOCK_TICK_NS", -(10**12))
    file = machine.permissions(deny=["Bash(aa)"])
    assert [machine.decision("claude", "aa") for _ in range(3)] == ["deny"] * 3
    assert reads == [file]
    machine.permissions(deny=["Bash(bb)"])
    os.utime(file, (1, 1))
    assert [machine.decision("claude", command) for command in ("aa", "bb")] == [None, "deny"]


def test_codex_rules_may_use_variables_and_loops(machine):
    machine.write(
        "home/.codex/rules/default.rules",
        'git = ["git"]\nfor verb in ["push", "pull"]:\n'
        '    prefix_rule(git + [verb], "forbidden", justification = "Use jj.")\n'
        'prefix_rule(pattern = git, decision = "prompt", match = ["git log"])\n'
        'prefix_rule(pattern = ["git", "push", "x"])\n'
        'host_executable(name = "git", paths = ["/usr/bin/git"])\n',
    )
    assert machine.decision("codex", "git log") == "ask"
    assert machine.decision("codex", "git 'pull x'") == "ask"
    assert machine.decision("codex", "git push x") == "deny"
    assert machine.verdict("codex", "/opt/git pull").reason.endswith("Use jj.")


def test_gemini_rules_go_by_tier_then_priority(machine):
    machine.write("etc/policies/a.toml", gemini_rule(commandPrefix="git push", denyMessage="No."))
    machine.write("home/.gemini/settings.json", {"policyPaths": ["~/mine.toml"]})
    rules = [
        gemini_rule("ask_user", 10, commandPrefix="git"),
        gemini_rule("allow", 999, commandRegex="git (log|push)"),
        gemini_rule("allow", 999, commandPrefix="git gc", modes=["yolo"]),
        gemini_rule("allow", 999, commandPrefix="git gc", interactive=False),
        gemini_rule(commandPrefix="ls", modes=["plan"]),
        gemini_rule(argsPattern="ls", toolName="read_file"),
        gemini_rule("ask_user"),
    ]
    machine.write("home/mine.toml", "".join(rules))
    assert machine.verdict("gemini", "git log; ls") is None
    assert machine.decision("gemini", "git log; git gc") == "ask"
    assert machine.verdict("gemini", "git push").reason.endswith("denies this command. No.")


@pytest.mark.parametrize(
    ("rule", "command", "denied"),
    [
        ("Shell(rm)", "ls && rm a", True),
        ("Shell(rm)", "rmdir a", False),
        ("Shell(git push)", "git push x", True),
        ("Shell(curl:*)", "curl", True),
        ("Shell(git:push*)", "git push x", True),
        ("Shell(git:push*)", "git log", False),
        ("Read(.env*)", "cat .env.local", True),
        ("Read(/srv/a)", "cat /srv/a", True),
        ("Write(**/*.key)", "echo > sub/a.key", True),
        ("Write(**/*.key)", "cat sub/a.key", False),
    ],
)
def test_a_cursor_rule(machine, rule, command, denied):
    machine.permissions("ws/.cursor/cli.json", deny=[rule])
    assert machine.decision("cursor", command) == ("deny" if denied else None)
