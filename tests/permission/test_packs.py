import shutil
import subprocess
from pathlib import Path

import pytest

import twogate_policies
from twogate.model import Action

PACKS = sorted({path.parent for path in Path(twogate_policies.__file__).parent.glob("*/*.rego")})


@pytest.mark.parametrize("command", ["opa check --strict", "opa test", "regal lint"])
def test_packs_are_clean(command, monkeypatch):
    program, *arguments = command.split()
    found = shutil.which(program) or pytest.skip(f"{program} is not on PATH")
    monkeypatch.setenv("REGAL_DISABLE_VERSION_CHECK", "1")
    done = subprocess.run([found, *arguments, *PACKS], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def file(kind, inside, secret):
    return Action(kind, {"path": "/ws/a", "in_workspace": inside, "secret": secret})


@pytest.mark.anyio
async def test_coding_decides_on_reads_and_secrets_and_users_can_widen_the_rest(load):
    own = {"own.rego": 'package twogate.coding\nallow if input.action.kind == "write"'}
    expected = [
        (file("read", True, False), "allow", ["read-workspace"]),
        (file("read", False, False), "ask", []),
        (file("read", True, True), "deny", ["read-secret"]),
        (file("write", False, True), "deny", ["write-secret"]),
        (file("write", True, False), "allow", ["coding"]),
        (Action("opaque", {"why": "a shell command"}), "ask", []),
    ]
    verdict = await (await load(own, packs=("coding",))).decide({}, [row[0] for row in expected])
    found = [(r.action, r.decision, [rule.id for rule in r.rules]) for r in verdict.rulings]
    assert found == expected
