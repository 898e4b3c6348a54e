import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import twogate_policies
from support.harness import needs
from support.shell import CASES, REAL_COMMANDS, Project, lines, meets

pytestmark = pytest.mark.anyio
PACKS = Path(twogate_policies.__file__).parent


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


def outcome(verdict):
    return " ".join([verdict.decision, *(rule.profile or rule.id for rule in verdict.rules)])


@needs("opa", "regal")
@pytest.mark.parametrize("command", ["opa check --strict", "opa test", "regal lint"])
def test_packs_are_clean(command):
    environment = os.environ | {"REGAL_DISABLE_VERSION_CHECK": "1"}
    argv = [*command.split(), PACKS]
    done = subprocess.run(argv, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_coding_decides_the_labelled_commands(project):
    async with project.judge("coding") as judge:
        decided = [(case, (await judge(case["command"])).decision) for case in CASES]
    assert [(case, found) for case, found in decided if not meets(found, case["expect"])] == []


@pytest.mark.parametrize("pack", ["coding", "autonomous", "read-only"])
@pytest.mark.slow
async def test_nothing_joined_to_a_denied_command_is_allowed(project, pack):
    (project.ws / ".env.local").touch()  # or else `autonomous` lets a command make it
    chance = random.Random(pack)
    denied = [case["command"] for case in CASES if case["expect"] == "deny"]
    # A comment or a here-document would swallow it, and an open quote keeps it from running.
    others = [case["command"].strip() for case in CASES]
    others = [other for other in others if "#" not in other and "<<" not in other]
    async with project.judge(pack) as judge:
        for _ in range(150):
            pair = chance.choice(denied), chance.choice(others)
            operator = chance.choice([";", "&&", "||", "|", "|&", "&", "\n"])
            command = f" {operator} ".join(chance.sample(pair, 2))
            verdict = await judge(command)
            whys = [ruling.action.facts.get("why", "") for ruling in verdict.rulings]
            if pack != "autonomous" or not any("without closing quote" in why for why in whys):
                assert verdict.decision != "allow", command


@pytest.mark.skipif(not REAL_COMMANDS.exists(), reason="the public data is absent")
async def test_autonomous_allows_nearly_all_of_real_agents_commands(project):
    async with project.judge("autonomous") as judge:
        found = Counter([(await judge(line["command"])).decision for line in lines(REAL_COMMANDS)])
    assert found["allow"] >= 0.95 * found.total() > 0


async def test_autonomous_in_a_sandbox(project):
    expected = {
        "make > /srv/out; $X; curl https://example.com": "allow sandboxed-command",
        "cd src && CI=1 npm ci": "ask install-packages",
        "yarn": "ask install-packages",
        "npm add x": "ask install-packages",
        "pnpm i": "ask install-packages",
        ".venv/bin/python -m pip install x": "ask install-packages",
        "git pull": "ask git-download",
        "git clone git@example.com:a/b": "ask git-over-ssh",
        "git clone https://example.com/a/b": "ask git-download",
        "git -C src push origin main": "ask git-push",
        "docker compose up": "ask none",
        "npm install 2>&1 | tail -5": "ask install-packages",
        "git push | head -n 3": "ask git-push",
        "go install a.test/b@v1": "ask install-packages",
        "pip install --no-index -f https://a.test b": "ask install-packages",
        "go install ./cmd; uv --offline sync; pip install --no-index a": "allow sandboxed-command",
        "yarn -v; npm ci --help; pip install --no-deps ./a.whl": "allow sandboxed-command",
        "git push -f": "deny force-push",
        "cat .env": "deny read-secret",
    }
    async with project.judge("autonomous") as judge:
        assert {command: outcome(await judge(command)) for command in expected} == expected
        write = {"tool": "write_file", "content": ""}
        assert outcome(await judge(path="a", **write)) == "allow edit-workspace"
        assert outcome(await judge(path="../a", **write)) == "ask"
        assert outcome(await judge(tool="read_file", path="../a")) == "ask"
        assert outcome(await judge(tool="fetch_url", url="https://example.com")) == "ask"


async def test_autonomous_without_a_sandbox(project):
    expected = {
        "echo a > b": "allow read-command edit-workspace",
        "echo a > ../b": "ask",
        "make": "ask",
        "npm ci": "ask",
        "git push": "ask",
        "sudo id": "deny privilege",
    }
    async with project.judge("autonomous", profile="none") as judge:
        assert {command: outcome(await judge(command)) for command in expected} == expected


@pytest.mark.parametrize(
    ("packs", "unknown"),
    [(["read-only"], "ask"), (["coding", "autonomous", "read-only"], "ask may-change")],
)
async def test_read_only_holds_alone_and_beside_other_packs(project, packs, unknown):
    expected = {
        "touch a": "deny no-writes",
        "git commit -m a": "deny no-changes",
        "cat .env": "deny read-secret",
        "make": unknown,
    }
    async with project.judge(*packs) as judge:
        assert {command: outcome(await judge(command)) for command in expected} == expected
        assert (await judge("git log | head")).decision == "allow"


async def test_a_users_rule_widens_coding_and_is_not_fooled(project, tmp_path):
    (tmp_path / "own.rego").write_text(
        'package twogate.own\nallow if array.slice(input.action.argv, 0, 2) == ["npm", "test"]'
    )
    allowed = ["npm test", "CI=1 timeout 9 npm test -- -u 2>&1 | tail"]
    asked = ["npm test; make", "PATH=. npm test", "./npm test", "npm test $(cat a)", "npm test > a"]
    asked += ["npm_config_script_shell=./x npm test", "npm() { make; }; npm test"]
    async with project.judge("coding", paths=(tmp_path / "own.rego",)) as judge:
        found = [(await judge(command)).decision for command in allowed + asked]
    assert found == ["allow"] * len(allowed) + ["ask"] * len(asked)


@needs("opa")
async def test_opa_gives_the_same_answers(project, tmp_path):
    extra = ["npm ci", "yarn", "git pull", "git clone a@b.test:c", "docker ps", "git commit"]
    async with project.judge("coding", "autonomous", "read-only") as judge:
        verdicts = [await judge(c) for c in extra + [case["command"] for case in CASES[::3]]]
    inputs = [
        {
            "tool": {"name": "run_shell_command", "server": None},
            "isolation": {"profile": "workspace", "enforced": True},
            "action": ruling.action.to_json(),
            "actions": [each.action.to_json() for each in verdict.rulings],
        }
        for verdict in verdicts
        for ruling in verdict.rulings
    ]
    query = "[packs | some each in input; packs := data.twogate.packs with input as each]"
    argv = ["opa", "eval", "-I", "-f", "raw", "--ignore", "*_test.rego", "-d", PACKS, query]
    answers = json.loads(subprocess.check_output(argv, input=json.dumps(inputs).encode()))

    def decided(packs):
        for decision in ("deny", "ask", "allow"):
            if ids := {rule["id"] for pack in packs.values() for rule in pack.get(decision, ())}:
                return decision, ids
        return "ask", set()

    rulings = [ruling for verdict in verdicts for ruling in verdict.rulings]
    ours = [(ruling.decision, {rule.id for rule in ruling.rules}) for ruling in rulings]
    assert ours == [decided(packs) for packs in answers]
