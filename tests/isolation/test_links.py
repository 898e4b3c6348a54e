"""Links lead neither to the user's caches, nor to a secret that they have only just saved."""

import os
import shutil

import pytest

from support.harness import eventually, needs, output

pytestmark = needs("bwrap")

ALTER = """
import ctypes, fcntl, os, struct, sys
for path in sys.argv[1:]:
    file = os.open(path, os.O_RDONLY)
    for change in (
        lambda: os.fchmod(file, 0o777),
        lambda: os.fchown(file, os.getuid(), os.getgid()),
        lambda: os.utime(file, (1, 1)),
        lambda: os.setxattr(file, "user.planted", b"1"),
        lambda: fcntl.ioctl(file, 0x40086602, struct.pack("l", 0x80040)),
        lambda: ctypes.CDLL(None).fchownat(file, b"", -1, os.getgid(), 0x1000),
    ):
        try:
            change()
        except OSError:
            pass
"""
SPIN = """
import os
open("ready", "w").close()
while True:
    try:
        file = open(".env")
        break
    except FileNotFoundError:
        pass
while not os.path.exists("saved"):
    pass
print(file.read())
"""
INSTALLED = (
    *("node_modules/.pnpm/a/index.js", "web/.venv/bin/tool", "env/lib/libz.so", "target/six.py"),
)


def state(path):
    found = path.stat()
    return path.read_text(), found.st_mode, found.st_mtime_ns, os.listxattr(path)


def link(site, source, *names):
    for name in names:
        (site.ws / name).parent.mkdir(parents=True, exist_ok=True)
        os.link(source, site.ws / name)


@pytest.mark.parametrize("observe", [True, False])
def test_installed_packages_are_parted_from_the_cache_before_a_command_starts(site, observe):
    site.configure({"observe": observe})
    cached = site.write(site.out / "cached", "theirs")
    cached.chmod(0o750)
    before = state(cached)
    site.write("alter.py", ALTER)
    link(site, cached, INSTALLED[0])
    (site.ws / INSTALLED[0]).parent.chmod(0o555)
    site.sh("true")
    assert (state(site.ws / INSTALLED[0]), cached.stat().st_nlink) == (before, 1)

    link(site, cached, *INSTALLED[1:], "node_modules/later.js")
    site.outside("touch web/.venv/pyvenv.cfg; mkdir env/conda-meta target/six-1.dist-info")
    names = " ".join((*INSTALLED, "node_modules/later.js"))
    result = site.sh(f"python alter.py {names}; echo mine | tee {names}; stat -c %a {names}")
    assert output(result).split()[:6] == ["mine", *["777"] * 5]
    assert (state(cached), cached.stat().st_nlink) == (before, 1)


def test_what_the_user_installs_beside_a_lasting_process_is_parted(site):
    cached = site.write(site.out / "cached", "theirs")
    site.sh("sleep 600 &")
    link(site, cached, "node_modules/a/index.js")
    eventually(lambda: cached.stat().st_nlink == 1)
    assert (site.ws / "node_modules/a/index.js").read_text() == "theirs"


def test_parting_spares_links_within_the_workspace_and_copies_no_secret(site):
    own, key = site.write("lib/own.js", "own"), site.write(site.home / ".ssh/id_work", "s3cret")
    site.configure({"read": [key]})
    link(site, own, "node_modules/lib/own.js")
    link(site, key, "node_modules/a/key.js")
    site.sh("true")
    assert (own.stat().st_nlink, key.stat().st_nlink) == (2, 2)
    site.configure()
    assert "s3cret" not in output(site.sh("cat node_modules/a/key.js"))


def test_a_package_that_cannot_be_parted_stops_the_call(site):
    with (huge := site.out / "huge").open("wb") as file:
        file.truncate(shutil.disk_usage(site.out).total)
    link(site, huge, "node_modules/huge")
    site.write(".gitignore", "node_modules\n")
    assert "the disk is nearly full" in str(site.sh("touch ran"))
    assert (os.listdir(site.ws / "node_modules"), (site.ws / "ran").exists()) == (["huge"], False)
    (site.ws / "node_modules/huge").unlink()
    huge.unlink()
    assert site.sh("true")["status"] == "ok"


def test_no_descriptor_alters_any_other_file_with_a_name_outside(site):
    theirs, own = site.write(site.out / "theirs", "theirs"), site.write("own", "")
    link(site, theirs, "one", "two", "three")
    site.write("alter.py", ALTER)
    changed, before = theirs.stat().st_ctime_ns, state(theirs)
    assert site.sh("python alter.py one own")["status"] == "ok"
    assert (theirs.stat().st_ctime_ns, own.stat().st_mode & 0o777) == (changed, 0o777)
    site.sh("""python -c 'import os; os.setxattr("two", "user.planted", b"1")'""")
    assert state(theirs) == before


# What a process does beforehand, and then at once when the user has saved d/e/.env.
READERS = {
    "grep": ("", "grep -r KEY d"),
    "a symbolic link to it": ("ln -s d/e/.env x", "cat x"),
    "a hard link to it": ("echo > d/e/.env; ln d/e/.env x", "cat x"),
    "grep and a hard link": ("echo > d/e/.env; mkdir d/f; ln d/e/.env d/f/x", "grep -r KEY d/f/.."),
    "a link in its place": ("ln -s x d/e/.env", "cat d/e/x"),
    "a link through /proc": ("ln -s /proc/self/cwd/.env d/e/x", "(cd d/e; cat x)"),
    "a new link": ("", "ln d/e/.env x; cat x"),
    "a move": ("", "mv d/e/.env x; cat x"),
}


@pytest.mark.parametrize("way", READERS)
def test_a_secret_saved_beside_a_lasting_process_is_not_read_through(site, way):
    before, after = READERS[way]
    site.outside("mkdir -p d/e; mkfifo go")
    site.write("reader.sh", f"{before}\ntouch ready; read < go; ({after}) > seen; touch done\n")
    # The gateway leaves a file that is this new alone, for as long as a call is running.
    site.send("run_shell_command", {"command": "bash reader.sh & wait"})
    eventually((site.ws / "ready").exists)
    with (site.ws / "go").open("w"):
        (site.ws / "d/e/.env").write_text("KEY=s3cret\n")
    site.receive()
    assert (site.ws / "done").exists()
    assert "s3cret" not in (site.ws / "seen").read_text()
    assert (site.ws / "d/e/.env").read_text() == "KEY=s3cret\n"


def test_a_process_that_keeps_trying_the_name_does_not_beat_the_mask(site):
    site.write("spin.py", SPIN)
    site.send("run_shell_command", {"command": "python spin.py > seen"})
    eventually((site.ws / "ready").exists)
    site.write(".env", "KEY=s3cret\n")
    site.write("saved", "")
    site.receive()
    assert (site.ws / "seen").read_text() == ""
