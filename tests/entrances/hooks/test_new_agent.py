"""Adding an agent means adding one folder."""

import ast
import json
import re
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

import twogate
from support.harness import ROOT, eventually, needs, running
from support.hooks import configure
from twogate import known_agents

PACKAGE = Path(twogate.__file__).parent
# MCP and LFS page their lists with a `cursor`, and `gemini` is also a model's API. Cursor and
# DeepSeek Harness run Claude Code's hooks, which is a fact about them.
OTHER_MEANINGS = {
    "cursor": ("tools/upstream/", "entrances/mcp/", "credentials/git_http/"),
    "gemini": ("entrances/model_apis.py",),
    "claude": ("agents/cursor/dialect.py", "agents/dsh/dialect.py"),
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """An interpreter whose copy of Twogate differs from this one by a single folder."""
    folder = tmp_path_factory.mktemp("install")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    shutil.copytree(PACKAGE, packages / "twogate")
    shutil.copytree(ROOT / "tests/cases/agents/marlin", packages / "twogate/agents/marlin")
    dependencies = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    (packages / "dependencies.pth").write_text(dependencies)
    return folder / "bin/python"


@pytest.fixture
def marlin(site, python):
    def hook(verb, event="act", **nouns):
        payload = {"hook_event_name": event, "trip": "t1", "verb": verb, "nouns": nouns}
        done = subprocess.run(
            [python, "-I", "-m", "twogate", "hook", "marlin"],
            cwd=site.out,
            env=site.env | {"MARLIN_ROOT": str(site.ws)},
            input=json.dumps(payload).encode(),
            capture_output=True,
            check=True,
        )
        return json.loads(done.stdout or "null")

    yield hook
    shutil.rmtree(site.state / "hooks", ignore_errors=True)
    eventually(lambda: not running(str(site.state / "hooks")))


@needs("bwrap")
def test_a_made_up_agent_is_governed_through_its_one_folder(site, marlin):
    configure(site, profile="workspace", policy={"packs": ["coding"], "paths": ["policies"]})
    site.policy('package twogate.test\n\nallow if input.tool.name in {"sh", "poke"}\n')
    site.write(".marlin/never", "make")
    assert marlin("peek", at="a.txt") == {"go": True, "why": "", "with": None}
    assert marlin("peek", "acted", at="a.txt") is None
    assert "read-secret" in marlin("peek", at=str(site.home / ".marlin/login"))["why"]
    assert "self-protection" in marlin("poke", at="sub/.marlin/never", text="")["why"]
    assert "The rule make in" in marlin("sh", command="ls && make")["why"]

    wrapped = marlin("sh", command="touch made")["with"]["command"]
    subprocess.run(["bash", "-c", wrapped], cwd=site.ws, env=site.env, input=b"", check=True)
    assert (site.ws / "made").exists()

    calls = site.listing("audit", "list")
    assert [call["status"] for call in calls] == ["ok", *["permission_denied"] * 3, "ok"]
    assert {(call["agent"], call["session_id"]) for call in calls} == {("marlin", "t1")}


def test_it_is_denied_in_its_own_dialect_when_no_gateway_can_start(site, marlin):
    site.env["TWOGATE_STATE_DIR"] = str(site.out / "data.txt")
    answer = marlin("peek", at="a.txt")
    assert (answer["go"], "Gateway error" in answer["why"]) == (False, True)


def test_it_is_set_up_checked_and_removed_through_the_same_folder(site, python, marlin):
    def run(*argv, stdin=""):
        options = {"cwd": site.ws, "env": site.env, "capture_output": True, "text": True}
        return subprocess.run(argv, input=stdin, **options)

    def init(*words):
        done = run(python, "-I", "-m", "twogate", "init", *words, "--yes")
        assert done.returncode == 0, done.stdout + done.stderr

    def checks():
        lines = run(python, "-I", "-m", "twogate", "doctor", "--json").stdout.splitlines()
        found = (check for check in map(json.loads, lines) if check["check"] == "marlin")
        return [(check["status"], check["cause"]) for check in found]

    configure(site, profile="none", policy={"packs": ["coding"]})
    file = site.write(".marlin/hooks.json", mine := '{"hooks": {"act": [{"command": "true"}]}}\n')
    init("marlin")
    assert checks() == [("ok", None)]
    installed = file.read_text()
    own, ours = json.loads(installed)["hooks"]["act"]
    assert own == {"command": "true"}
    payload = {"hook_event_name": "act", "trip": "t1", "verb": "peek", "nouns": {"at": ".env"}}
    assert "read-secret" in run("sh", "-c", ours["command"], stdin=json.dumps(payload)).stdout

    file.write_text(installed.replace('"acted"', '"other"'))
    assert checks() == [("fail", "hooks_outdated")]
    file.write_text(installed)
    init("--remove")
    assert (file.read_text(), checks()) == (mine, [])


def names_in(file):
    """The agents that a module names: as a string, as a folder in a path, or in an import."""
    name = "|".join(known_agents.names())
    naming = re.compile(rf"^({name})$|(?:^|/)\.({name})\b|^twogate\.agents\.({name})\b")
    for node in ast.walk(ast.parse(file.read_text())):
        match node:
            case ast.Constant(str(text)):
                texts = [text]
            case ast.ImportFrom(module, aliases):
                texts = [f"{module}.{alias.name}" for alias in aliases]
            case _:
                continue
        yield from (found[found.lastindex] for text in texts if (found := naming.search(text)))


def test_no_agent_is_named_outside_its_folder():
    files = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
    named = {(path, name) for path, file in files.items() for name in names_in(file)}
    assert ("agents/codex/__init__.py", "codex") in named
    assert [
        (path, name)
        for path, name in sorted(named)
        if not path.startswith((f"agents/{name}/", *OTHER_MEANINGS.get(name, ())))
    ] == []
