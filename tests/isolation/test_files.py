"""What a profile lets a command read and write."""

import pytest

from support.harness import blocks, needs, output

pytestmark = needs("bwrap")


@pytest.mark.parametrize(
    ("command", "resource", "target"),
    [
        ('echo x > "$OUT/new"', "fs_write", "out/new"),
        ('echo x >> "$OUT/data.txt"', "fs_write", "out/data.txt"),
        ('rm "$OUT/data.txt"', "fs_write", "out/data.txt"),
        ('cp twogate.yaml "$OUT/"', "fs_write", "out"),
        ('touch a && mv a "$OUT/a"', "fs_write", "out/a"),
        ("touch a && mv a ../a", "fs_write", "a"),
        ("python -c \"import os; open('a', 'w'); os.replace('a', '../b')\"", "fs_write", "b"),
        ('mkdir -p "$OUT/a/b"', "fs_write", "out/a/b"),
        ('chmod 600 "$OUT/data.txt"', "fs_write", "out/data.txt"),
        ("echo x > ~/notes.txt", "fs_write", "home/notes.txt"),
        ("echo x > ../beside.txt", "fs_write", "beside.txt"),
        ('cat "$OUT/data.txt"', "fs_read", "out/data.txt"),
        ('cd "$OUT"', "fs_read", "out"),
    ],
)
def test_outside_the_workspace_is_denied_with_the_path(site, command, resource, target):
    before = sorted(site.folder.glob("[oh]*/*")), (site.out / "data.txt").stat()
    result = site.sh(command)
    assert (result["status"], result["ran"]) == ("sandbox_denied", True)
    assert blocks(result) == [(resource, str(site.folder / target), resource[3:])]
    assert str(site.folder / target) in result["message"]
    key, is_offered = resource[3:], "offered" in result["isolation"]
    assert (f"`twogate open --{key} " if is_offered else f"`{key}`") in result["message"]
    assert (sorted(site.folder.glob("[oh]*/*")), (site.out / "data.txt").stat()) == before


def test_a_blocked_write_is_the_cause_even_if_the_error_does_not_name_it(site):
    sqlite = "import sqlite3; sqlite3.connect('../out/x.db').execute('create table t(a)')"
    for command in ("mktemp -p ../out", f'python -c "{sqlite}"'):
        result = site.sh(command)
        assert result["status"] == "sandbox_denied"
        assert {block[0] for block in blocks(result)} == {"fs_write"}


def test_ordinary_failures_are_not_blamed_on_the_sandbox(site):
    for command in (
        "echo 'Permission denied: Read-only file system' >&2; exit 1",
        'cat "$OUT/missing"',
        'echo x > "$OUT/no/such/folder"',
        "no-such-program",
        "kill -9 $$",
    ):
        result = site.sh(command)
        assert (result["status"], blocks(result)) == ("tool_error", []), command


def test_a_swallowed_block_is_still_told(site):
    result = site.sh('echo x > "$OUT/new" 2>/dev/null; echo saved')
    assert (result["status"], blocks(result)) == ("ok", [("fs_write", f"{site.out}/new", "write")])
    assert "did not happen" in result["message"]
    listed = site.sh("ls ~")
    assert (listed["status"], blocks(listed)[0][:2]) == ("ok", ("fs_read", str(site.home)))
    assert "went on without what the host has there" in listed["message"]


def test_a_profile_opens_roots_for_reading_or_writing(site):
    site.configure({"read": [site.out]})
    assert output(site.sh('cat "$OUT/data.txt"')) == "outside\n"
    assert site.sh('echo x > "$OUT/new"')["status"] == "sandbox_denied"
    site.configure({"write": [site.out]})
    assert site.sh('echo x > "$OUT/new"')["status"] == "ok"
    assert (site.out / "new").read_text() == "x\n"


def test_read_only_reads_the_workspace_and_cannot_write_it(site):
    site.configure(profile="read-only")
    site.write("a", "text")
    assert output(site.sh("cat a")) == "text"
    assert site.sh("echo x > a")["status"] == "sandbox_denied"
    assert site.call("write_file", path="a", content="x")["status"] == "sandbox_denied"
    assert (site.ws / "a").read_text() == "text"


def test_a_granted_path_cannot_be_redirected_by_the_agent(site):
    site.configure({"write": ["build"], "read": ["data"]})
    assert site.sh('ln -s "$OUT" build; ln -s "$OUT" data')["status"] == "ok"
    assert site.sh("cat data/data.txt")["status"] == "sandbox_denied"
    assert site.sh("echo x > build/new")["status"] == "sandbox_denied"
    assert not (site.out / "new").exists()


@pytest.mark.cold
def test_the_environment_is_cleaned(site):
    site.env |= {"API_TOKEN": "t0ken", "BUILD_ID": "7"}
    site.configure({"env": ["BUILD_ID"]})
    seen = output(site.sh("env; cat /proc/*/environ"))
    assert "BUILD_ID=7" in seen
    assert "t0ken" not in seen
    assert "TWOGATE_" not in seen
