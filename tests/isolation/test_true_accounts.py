"""A result agrees with what happened, and its advice works when it is followed."""

import json
import os
import shutil
import sys
import tarfile
import tempfile

import pytest

from support.harness import ROOT, blocks, needs, output

pytestmark = needs("bwrap")

PRIVATE = "private space, where the user will not find it: "


def private_note(result):
    return result["message"].partition(PRIVATE)[2]


@pytest.mark.slow
def test_what_a_command_leaves_in_private_space_is_told(site):
    site.write("move.py", "import shutil, tempfile\nshutil.move('keep.txt', '/tmp/stash')\n")
    site.write("copy.sh", "cp keep.txt /tmp")
    site.write("src/a.c", "")
    cache = site.home / ".cache"
    for number, (command, place, moved) in enumerate(
        [
            ("mv keep.txt /tmp/", "/tmp/keep.txt", True),
            ("mv keep.txt /tmp/q.txt", "/tmp/q.txt", True),
            ("mv -t /tmp k*.txt", "/tmp/keep.txt", True),
            ("python move.py", "/tmp/stash", True),
            ("cp keep.txt /tmp/", "/tmp/keep.txt", False),
            ("sh copy.sh", "/tmp/keep.txt", False),
            ("cp -r src /tmp", "/tmp/src", False),
            ("tar c src | tar x -C /tmp", "/tmp/src", False),
            ("cd /tmp && echo hi > r.txt", "/tmp/r.txt", False),
            ("cp keep.txt ~/.cache/", f"{cache}/keep.txt", False),
            ("mkdir -p ~/.cache/z && echo hi > ~/.cache/z/f", f"{cache}/z/f", False),
        ]
    ):
        site.write("keep.txt", "kept")
        result = site.sh(command, session_id=str(number))
        assert (result["status"], blocks(result)) == ("ok", []), command
        assert place in private_note(result), command
        assert ("will be lost" in result["message"]) is moved, command
        assert (site.ws / "keep.txt").exists() is not moved
        assert site.sh(f"test -e {place}", session_id=str(number))["status"] == "ok"
    assert not cache.exists()


def test_scratch_files_are_not_worth_a_note(site):
    site.write("a", "")
    for command in (
        "mv a /tmp/ && mv /tmp/a .",
        "cd /tmp && echo hi > gone && rm gone",
        "python -c 'import tempfile; tempfile.mkdtemp()'",
    ):
        assert site.sh(command)["message"] == "OK: the command ran and reported success."


def test_a_write_to_a_servers_own_home_is_no_block(site):
    server = {
        "command": "python",
        "args": [ROOT / "tests/support/servers/errands.py"],
        "profile": "test",
    }
    site.configure(mcpServers={"errands": server})
    result = site.call("write", path="~/notes.txt", text="x")
    assert (result["status"], blocks(result)) == ("ok", [])
    assert f"{site.home}/notes.txt" in private_note(result)
    assert output(site.call("read", path="~/notes.txt")) == "x"


def test_a_folder_that_shadows_the_hosts_is_not_said_to_be_unwritten(site):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        result = site.sh(f"mkdir -p {folder} && echo hi > {folder}/f")
        assert not os.listdir(folder)
    assert (result["status"], blocks(result)) == ("ok", [("fs_write", folder, "write")])
    assert f"the host's {folder}" in result["message"]
    assert "did not happen" not in result["message"]
    assert folder in private_note(result)


@pytest.mark.parametrize("place", ["opt/py311", ".tools/envs/p"])
def test_a_hidden_interpreter_is_named_and_not_opened(site, place):
    prefix = site.home / place
    for part in ("bin", "lib"):
        (prefix / part).mkdir(parents=True)
    python = shutil.copy("/bin/sh", prefix / "bin/python")
    site.write(".venv/pyvenv.cfg", f"home = {prefix}/bin\n")
    site.write(".venv/bin/tool", f"#!{site.ws}/.venv/bin/python\necho ran\n").chmod(0o755)
    site.write("direct", f"#! {python} -e\necho ran\n").chmod(0o755)
    site.write("nested", f"#!{site.ws}/direct\n").chmod(0o755)
    (site.ws / ".venv/bin/python").symlink_to(python)
    commands = (
        *(".venv/bin/tool", "./direct", "./nested", "sh -c ./direct"),
        ".venv/bin/python -c 'echo ran'",
        f"{sys.executable} -c \"import subprocess; subprocess.run('./direct')\"",
    )
    for command in commands:
        result = site.sh(command)
        expected = ("sandbox_denied", [("fs_read", str(python), "read")])
        assert (result["status"], blocks(result)) == expected, command
        assert f"`twogate open --read {prefix}`" in result["message"]
    site.stop()
    assert site.sh(f"ls {prefix}/lib")["exit_code"]
    site.configure({"read": [prefix]})
    assert {output(site.sh(command)) for command in commands} == {"ran\n"}


@needs("gcc")
def test_a_hidden_loader_is_named_and_a_missing_interpreter_is_not(site):
    site.write("main.c", "int main(void) { return 0; }")
    site.outside(
        'cp "$(ldd /bin/sh | grep -o "/[^ ]*ld-[^ ]*" | head -1)" "$OUT/ld.so"; '
        'gcc main.c -o main -Wl,--dynamic-linker="$OUT/ld.so"; ./main'
    )
    result = site.sh("./main")
    expected = ("sandbox_denied", [("fs_read", f"{site.out}/ld.so", "read")])
    assert (result["status"], blocks(result)) == expected
    site.write("broken", f"#!{site.out}/nowhere\n").chmod(0o755)
    result = site.sh("./broken")
    assert (result["status"], blocks(result)) == ("tool_error", [])


def test_copying_or_packing_a_hidden_file_names_it(site):
    top, deep = (str(site.write(name, "s3cret")) for name in (".env", "api/.env"))
    site.write("a.txt", "")
    site.write("src/b.txt", "")
    for command, status, hidden in (
        ("cp -r . /tmp/copy-of-all", "sandbox_denied", [top, deep]),
        ("cp -a .env env.bak", "sandbox_denied", [top]),
        ("cp -a api /tmp/copy-of-api", "sandbox_denied", [deep]),
        ("tar czf rel.tgz .env a.txt", "ok", [top]),
        ("tar -czf /tmp/t.tgz .", "ok", [top, deep]),
        ("tar -C api --create -f /tmp/t.tgz .", "ok", [deep]),
        ("tar cf /tmp/t.tar --exclude api .", "ok", [top]),
        ("python -m tarfile -c /tmp/p.tar .env", "ok", [top]),
        ("tar czf /tmp/t.tgz --exclude=.env .", "ok", []),
        ("tar czf /tmp/t.tgz -C src .", "ok", []),
        ("tar xzf /tmp/t.tgz -C .", "ok", []),
        ("mkdir /tmp/e && tar c --exclude='.env*' . | tar x --no-same-owner -C /tmp/e", "ok", []),
        ("ls -la . api; du -a; find . -name .env", "ok", []),
        ("mknod null c 1 3", "tool_error", []),
    ):
        result = site.sh(command)
        expected = (status, [("fs_read", path, "read") for path in hidden])
        assert (result["status"], sorted(blocks(result))) == expected, command
        assert ("--exclude" in result["message"]) is bool(hidden), command
    with tarfile.open(site.ws / "rel.tgz") as archive:
        assert archive.extractfile(".env").read() == b"\n"


def test_a_secret_can_be_removed_once_the_advice_is_followed(site):
    site.outside("echo A=1 > .env.local; mkdir app; echo A=1 > app/.env")
    removals = {"rm .env.local": ".env.local", "rm -rf app": "app/.env"}
    for command, name in removals.items():
        result = site.sh(command)
        assert blocks(result) == [("fs_write", f"{site.ws}/{name}", "write")]
        assert "add that to `write`" in result["message"]
        assert "hidden as a secret" in result["message"]
    site.configure({"write": list(removals.values())})
    for command in (*removals, "echo A=2 > .env.local; sed -i s/2/3/ .env.local"):
        assert site.sh(command)["message"] == "OK: the command ran and reported success."
    assert (site.ws / ".env.local").read_text() == "A=3\n"
    assert not (site.ws / "app").exists()


def test_removing_a_file_takes_its_folder(site):
    for granted in ([], [site.out / "data.txt"]):
        site.configure({"write": granted})
        result = site.sh('rm "$OUT/data.txt"')
        assert blocks(result) == [("fs_write", f"{site.out}/data.txt", "write")]
        assert f"`twogate open --write {site.out}`" in result["message"]
    site.configure({"write": [site.out]})
    assert site.sh('rm "$OUT/data.txt"')["status"] == "ok"


def test_a_folder_that_is_held_in_place_says_why(site):
    site.write("config/prod.key", "s3cret")
    site.configure(secrets=["config/prod.key"])
    assert "holds a secret or protected file" in site.sh("mv config other")["message"]


def test_a_missing_write_folder_is_made(site):
    folders = [site.home / ".cache/build", site.ws / "not/yet", site.out / "new"]
    never = [site.home / name for name in (".bashrc", ".ssh", "notes.txt", "a*")]
    site.configure({"extends": "read-only", "write": [*folders, *never, ".env", "/no/such/disk"]})
    for folder in folders:
        result = site.sh(f"echo hi > {folder}/f")
        assert result["message"] == "OK: the command ran and reported success."
        assert (folder / "f").read_text() == "hi\n"
    assert not any(map(os.path.lexists, [*never, site.ws / ".env", "/no"]))


def test_a_missing_folder_is_not_made_through_the_agents_link(site):
    (site.ws / "build").symlink_to(site.out)
    site.configure({"extends": "read-only", "write": ["build/new"]})
    site.sh("true")
    assert not (site.out / "new").exists()


def test_a_path_that_grants_nothing_is_warned_of_once_and_advised_on(site):
    site.write(".env.local", "s3cret")
    grants = {"read": ["/opt/nope", ".env*", ".env"], "sockets": ["/run/nope.sock"]}
    site.configure(grants | {"write": [site.out / "log.txt"]})
    calls = [
        json.dumps({"name": "run_shell_command", "arguments": {"command": command}})
        for command in ("cat .env.local", 'echo x > "$OUT/log.txt"')
    ]
    done = site.twogate("call", stdin="\n".join(calls))
    for path in ("/opt/nope", "/.env*", "/run/nope.sock", "/log.txt"):
        assert done.stderr.count(path) == 1
    assert done.stderr.count(".env") == 1
    pattern, absent = (json.loads(line)["message"] for line in done.stdout.splitlines())
    assert "takes no patterns" in pattern
    assert "did not exist" in absent
    assert "add that" not in absent


@needs("npm")
def test_update_checks_are_no_blocks(site):
    site.write("package.json", '{"scripts": {"build": "sleep 1", "test": "sleep 1; exit 1"}}')
    for command, status in (("npm run build", "ok"), ("npm test", "tool_error")):
        result = site.sh(command, session_id=status)
        assert (result["status"], blocks(result)) == (status, [])
    assert "disable-pip-version-check='1'" in output(site.sh("python -m pip config list"))


@pytest.mark.parametrize(
    ("limit", "said"),
    [
        ({"memory": 512}, "did you mean 512MiB?"),
        ({"memory": "4"}, "did you mean 4GiB?"),
        ({"memory": "512KiB"}, "at least 1MiB"),
        ({"file_size": 100}, "did you mean 100MiB?"),
    ],
)
def test_a_size_that_lacks_its_unit_does_not_load(site, limit, said):
    site.configure({"limits": limit})
    done = site.twogate("call")
    assert (done.returncode, said in done.stderr) == (2, True)


def test_a_small_limit_is_told_in_a_unit_that_fits(site):
    site.configure({"limits": {"file_size": "512B", "memory": 1 << 30}})
    assert blocks(site.sh("head -c 1K /dev/zero > a"))[0][1] == "file_size 512 B"
