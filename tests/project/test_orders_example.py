"""The steps in the example's README."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import warm
from support.harness import ROOT

EXAMPLE = ROOT / "examples" / "orders"


@pytest.mark.skipif(shutil.which("bwrap") is None, reason="bubblewrap is not installed")
@pytest.mark.slow
def test_the_readme_steps(tmp_path, monkeypatch):
    folder = shutil.copytree(EXAMPLE, tmp_path / "orders", ignore=lambda *_: ["orders.json"])
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("TWOGATE_CONFIG", "orders/twogate.yaml")

    def twogate(*args):
        argv = [sys.executable, "-m", "twogate", *args]
        return warm.run(argv, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout

    def send_calls():
        return [json.loads(line) for line in twogate("call", "orders/calls.jsonl").splitlines()]

    results = send_calls()
    assert [result["status"] for result in results] == [
        "ok",
        "invalid_input",
        "approval_pending",
        "permission_denied",
        "sandbox_denied",
    ]
    twogate("approvals", "approve", results[2]["permission"]["approval_id"])
    assert send_calls()[2]["status"] == "ok"
    order = json.loads((folder / "orders.json").read_text())["A-1042"]
    assert (order["updates"], order["refunds"]) == ([{"address": "12 Station Road"}], [])
