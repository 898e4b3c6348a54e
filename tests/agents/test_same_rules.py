"""Each agent, with no Twogate, refuses just the commands that Twogate finds its rules against."""

import pytest

from support.hooks import event_in
from support.real_agents import Claude, Codex, Gemini, merge_json
from twogate.actions.files import Paths
from twogate.config.settings import Settings
from twogate.isolation.secrets import Secrets
from twogate.pipeline.agent_rules import own_verdict


@pytest.fixture(autouse=True)
def scratch_home(site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))


def compare(agent, refusal, refused, run, flags=()):
    site, commands = agent.site, [*refused, *run]
    paths = Paths(str(site.ws), Secrets(Settings(site.ws, site.state)))
    event = event_in(agent.name, site.ws, site.ws, site.env)
    ours = [c for c in commands if own_verdict(event, c, paths)]
    told = agent.run(*(agent.shell(f"c{n}", c) for n, c in enumerate(commands)), flags=flags)
    assert [c for n, c in enumerate(commands) if refusal in told[f"c{n}"]] == refused
    assert ours == refused


def test_claude(site):
    agent = Claude(site)
    commands = ["touch no:*", "echo * mid *", "echo exact", "timeout 9 *", 'echo "q q"', "id | cat"]
    reads = ["./top", "/sub/here", "vault/**", "a/b", "*.key", "!ok.key"]
    deny = [f"Bash({each})" for each in commands] + [f"Read({each})" for each in reads]
    deny += ["Edit(fixed/**)", "Write(ignored)"]
    merge_json(site.ws / ".claude/settings.json", {"permissions": {"deny": deny}})
    merge_json(agent.folder / "settings.json", {"permissions": {"deny": ["Read(/mine)"]}})
    site.outside("mkdir -p {.,sub}/{vault,a,fixed} && touch {.,sub}/{top,here,a/b,fixed/x}")
    refused = [
        *("touch no", "touch  'no' x", "/usr/bin/touch no", "A=1 touch no", "env touch no"),
        *("echo x | xargs touch no", "echo $(touch no)", "echo a mid b", "echo exact >/dev/null"),
        *("ls && timeout 9 ls", 'ls && echo "q q"', "id | cat"),
        *("cat top", "cat sub/top", "cat TOP", "cat sub/here", "ls vault", "cat sub/vault/x"),
        *("cat a/b", "cat a.key", "cat ~/.claude/mine", "echo > sub/fixed/y", "rm fixed/x"),
    ]
    run = [
        *("touch nope", "echo a mid", "echo exact 2", "id", "cat here", "cat sub/a/b"),
        *("cat ok.key", "cat mine", "cat ../out/top", "cat fixed/x", "echo > ignored"),
        *("echo > top", "grep -r x ."),
    ]
    compare(agent, "has been denied", refused, run, flags=["--allowedTools", "Bash"])


def test_codex(site):
    agent = Codex(site)
    (agent.folder / "rules").mkdir()
    (agent.folder / "rules/default.rules").write_text(
        'prefix_rule(pattern = ["touch", ["no", "never"]], decision = "forbidden")\n'
        'prefix_rule(pattern = ["touch", "no", "please"])\n'
        'for word in ["ask"]:\n    prefix_rule(["touch"] + [word], "prompt")\n'
    )
    refused = ["touch never", "ls && /usr/bin/touch no x", "touch no please", "touch ask"]
    compare(agent, "Rejected", refused, ["touch nope", "touch x no", "echo touch no"])


def test_gemini(site):
    agent = Gemini(site)
    rule = '[[rule]]\ntoolName = "run_shell_command"\n{}\ndecision = "{}"\npriority = {}\n'.format
    (agent.folder / "policies").mkdir()
    (agent.folder / "policies/mine.toml").write_text(
        rule('commandPrefix = ["touch no", "touch é"]', "deny", 10)
        + rule('commandPrefix = "touch no please"', "allow", 20)
        + rule('commandRegex = "echo [0-9]+"', "deny", 10)
        + rule("argsPattern = 'word\"'", "deny", 10)
    )
    refused = ["touch no", "touch é", "touch no please && touch no x", "echo 12", "echo a word"]
    run = ["touch nope", "touch no please", "echo a 12", "echo word a"]
    compare(agent, "denied by policy", refused, run)
