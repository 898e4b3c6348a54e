"""Which project, and which of its files."""

import json

from twogate import Gateway

WRITE = {"name": "write_file", "arguments": {"path": "made", "content": "agent"}}


def test_last_and_list_mean_this_project(project, site, monkeypatch):
    monkeypatch.delenv("TWOGATE_CONFIG")
    a, b, unused = (site.folder / name for name in ("a", "b", "unused"))
    for folder in (a / ".git", a / "sub", b / "sub", unused):
        folder.mkdir(parents=True)
    for folder, session in ((a, "both"), (b, "both"), (b, "only-b")):
        monkeypatch.chdir(folder)
        with Gateway(site.config, session_id=session) as gateway:
            assert gateway.call(WRITE).ok

    def listed(*more):
        lines = project.cli("session", "list", "--json", *more).stdout.splitlines()
        return [json.loads(line)["session_id"] for line in lines]

    monkeypatch.chdir(unused)
    assert (listed(), listed("--all")) == ([], ["both", "only-b"])
    assert "has worked in this" in str(project.cli("session", "undo", "last", "--yes").exception)
    monkeypatch.chdir(b / "sub")
    assert listed() == ["both", "only-b"]
    monkeypatch.chdir(a / "sub")
    assert listed() == ["both"]
    assert (
        json.loads(project.cli("session", "show", "last", "--json").stdout)["session_id"] == "both"
    )
    assert "'both'" in project.cli("audit", "erase", "--session", "last", "--dry-run").stdout
    assert project.cli("session", "undo", "last", "--yes").exit_code == 0
    assert ((a / "made").exists(), (b / "made").exists()) == (False, True)


def test_named_paths_and_the_rest_beside_a_conflict(project, site, monkeypatch):
    site.configure(profile="none")
    site.outside("mkdir -p d/e sub; echo old | tee a b c d/e/f d/e/g")
    project.sh("rm -r d; echo agent | tee a b c")
    site.write("a", "user\n")
    refused = project.cli("session", "undo", "s", "--yes")
    assert "--skip-conflicts" in str(refused.exception)
    assert "did not change" in str(project.cli("session", "undo", "s", "typo").exception)
    monkeypatch.chdir(site.ws / "sub")
    project.undo("../d/e/f")
    assert project.files() == {"a": "user\n", "b": "agent\n", "c": "agent\n", "d/e/f": "old\n"}
    assert project.cli("session", "undo", "s", "../a", "../b", stdin="y\n").exit_code == 0
    assert project.files() == {"a": "user\n", "b": "old\n", "c": "agent\n", "d/e/f": "old\n"}
    project.undo("--skip-conflicts")
    assert project.files() == {"a": "user\n"} | dict.fromkeys(("b", "c", "d/e/f", "d/e/g"), "old\n")
