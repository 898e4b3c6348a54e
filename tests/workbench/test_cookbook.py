import re
import subprocess

import pytest

from support.harness import ROOT, needs

COOKBOOK = ROOT / "examples" / "cookbook"
CONFIG = ("--config", COOKBOOK / "twogate.yaml")


@pytest.mark.parametrize("where", [CONFIG, (COOKBOOK,)], ids=["its config", "no config"])
def test_every_recipe_passes_with_full_coverage(project, policy, where):
    done = policy("test", *where, "--threshold", "100", "--json")
    assert [line for line in done.lines if line["result"] != "pass"] == []
    tested = {line["file"] for line in done.lines[:-1]}
    assert tested == set(map(str, COOKBOOK.rglob("*_test.*")))


@needs("bwrap")
@pytest.mark.parametrize(
    "where", [CONFIG, (COOKBOOK,), ("--config", ROOT / "examples/orders/twogate.yaml")]
)
@pytest.mark.slow
def test_the_examples_are_clean(project, policy, where):
    done = policy("lint", *where)
    assert (done.code, done.out) == (0, "No findings.\n")


@needs("opa")
@pytest.mark.parametrize("command", [["test"], ["check", "--strict"], ["fmt", "--fail", "--list"]])
def test_opa_agrees(command):
    done = subprocess.run(["opa", *command, COOKBOOK / "policies"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_page_shows_the_files_as_they_are():
    page = (ROOT / "docs" / "cookbook.md").read_text()
    shown = dict(re.findall(r"\]\(\.\./examples/cookbook/(\S+)\):\n\n```\w+\n(.*?)```", page, re.S))
    files = [file for file in COOKBOOK.glob("policies/*/*") if not file.name.endswith("_test.rego")]
    assert shown == {str(file.relative_to(COOKBOOK)): file.read_text() for file in files}
