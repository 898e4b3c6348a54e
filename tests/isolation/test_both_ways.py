"""The observer sees and stops the same with a FUSE root as when it traces every look-up."""

import os
import tempfile
from pathlib import Path

import pytest

from support.harness import NO_FUSE, blocks, eventually, needs, output
from twogate.isolation.sandbox import fuse_root

pytestmark = needs("bwrap", "gcc")

ROOT_TYPE = "stat -f -c %T /"
# Stops a grep as it enters d/a or d/b, whichever is first, and lets it go on when told.
LONG_SEARCH = "grep -r KEY d | (read; touch began; read < go; cat) > seen"


@pytest.fixture(params=["fuse", "traced"])
def way(request, site):
    site.env.pop(NO_FUSE, None)
    if request.param == "traced":
        site.env[NO_FUSE] = "1"
    elif (why := fuse_root.why_no_fuse()) and not os.environ.get(NO_FUSE):
        pytest.skip(why)
    return request.param


def test_the_root_is_served_and_doctor_says_so(site, way):
    assert output(site.sh(ROOT_TYPE)).startswith("fuse") == (way == "fuse")
    said = site.twogate("doctor").stdout
    assert ("it uses FUSE" in said, "traces every" in said) == (way == "fuse", way == "traced")


def test_a_check_for_free_space_finds_some(site, way):
    result = site.sh('stat -f -c "%b %f %a %c %d %S %l" / "$HOME"')
    figures = [int(figure) for figure in output(result).split()]
    assert len(figures) == 14
    assert all(figures), figures


def test_calls_that_are_not_traced_are_blocked_in_the_open(site, way):
    data, secret = site.write(site.out / "data.h", ""), site.write("key.pem", "s3cret")
    site.write("outside.c", f'#include "{data}"')
    site.write("secret.c", '#include "key.pem"')
    for command, target in {
        "gcc -E outside.c": data,
        "gcc -E secret.c": secret,
        'find "$OUT/data.h"': data,
        'realpath -e "$OUT/data.h"': data,
        "grep s3 key.pem": secret,
    }.items():
        result = site.sh(command)
        assert result["status"] == "sandbox_denied", command
        assert blocks(result) == [("fs_read", str(target), "read")], command
    result = site.sh("grep -rc s3cret --include '*.pem' .")
    assert (output(result), blocks(result)) == ("./key.pem:0\n", [])


def test_a_miss_in_the_private_tmp_is_seen(site, way):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        site.write("exists.py", f"import os; os.stat('{file.name}')")
        site.write("glance.py", f"import os; os.lstat('{file.name}')")
        site.write("find.sh", f"find {file.name}")
        site.write("relative.sh", f"cd /tmp; du {Path(file.name).name}")
        for command in ("python exists.py", "python glance.py", "sh find.sh", "sh relative.sh"):
            assert ("fs_read", file.name, "read") in blocks(site.sh(command)), command


def test_an_alarm_is_not_felt_and_a_real_stop_is(site, way):
    stopped = "until grep -q '(.*) [tT]' /proc/$!/stat; do :; done"
    script = f"readlink -e /absent/{{1..50}}; sleep 60 & kill -STOP $!; {stopped}; kill -9 $!"
    site.configure({"limits": {"time": "30s"}})
    assert site.sh(script)["status"] == "ok"


@pytest.mark.parametrize("earlier", ["", "old"])
def test_a_search_under_way_does_not_read_what_is_saved_ahead_of_it(site, way, earlier):
    for folder in "ab":
        # More than a pipe holds, so that grep waits in whichever folder it enters first.
        site.write(f"d/{folder}/many", "KEY\n" * 50_000)
        if earlier:
            site.write(f"d/{folder}/.env", earlier)
    site.outside("mkfifo go")
    later = os.listdir(site.ws / "d")[1]
    site.send("run_shell_command", {"command": LONG_SEARCH})
    eventually((site.ws / "began").exists)
    with (site.ws / "go").open("w"):
        site.write("draft", "KEY=s3cret\n").replace(site.ws / "d" / later / ".env")
    site.receive()
    seen = (site.ws / "seen").read_text()
    assert (seen.count("KEY"), "s3cret" in seen) == (99_999, False)


def test_a_search_does_not_read_what_is_replaced_in_the_folder_that_it_is_in(site, way):
    # grep goes by the folder's order, so names of both kinds come before and after the others.
    names = [f"{number}.pem" for number in range(20)]
    for name in names:
        site.write(f"d/{name}", "old")
        site.write(f"d/{name}.txt", "KEY\n" * 30_000)
    site.outside("mkfifo go")
    site.send("run_shell_command", {"command": LONG_SEARCH})
    eventually((site.ws / "began").exists)
    with (site.ws / "go").open("w"):
        for name in names:
            site.write("draft", "KEY=s3cret\n").replace(site.ws / "d" / name)
    site.receive()
    seen = (site.ws / "seen").read_text()
    assert (seen.count("KEY"), "s3cret" in seen) == (599_999, False)


def test_a_search_in_a_loop_does_not_beat_the_mask(site, way):
    site.write("d/file", "")
    search = "grep -r KEY d >> seen"
    script = f"{search}; touch began; until [ -e saved ]; do {search}; done"
    site.send("run_shell_command", {"command": script})
    eventually((site.ws / "began").exists)
    site.write("d/.env", "KEY=s3cret\n")
    site.write("saved", "")
    site.receive()
    assert (site.ws / "seen").read_text() == ""


@pytest.mark.skipif(not os.path.exists("/dev/fuse"), reason="no /dev/fuse")
def test_a_device_that_opens_and_will_not_mount_leaves_the_other_way(site):
    site.env.pop(NO_FUSE, None)
    wrapper = ("bwrap", "--dev-bind", "/", "/", "--dev-bind", "/dev/null", "/dev/fuse")
    site.process = site.start("call", wrapper=wrapper)
    result = site.sh(f'{ROOT_TYPE}; find "$OUT"')
    assert output(result).startswith("tmpfs")
    assert blocks(result) == [("fs_read", str(site.out), "read")]


def test_a_link_in_a_readable_folder_does_not_lead_to_what_is_saved_meanwhile(site, way):
    site.configure({"read": [str(site.out)]})
    (site.out / "settings.h").symlink_to(site.ws / ".env")
    site.outside("mkfifo go")
    link = site.out / "settings.h"
    for number, reader in enumerate(("cat", "gcc -E")):
        script = f"{reader} {link}; touch began{number}; read < go; {reader} {link}"
        site.send("run_shell_command", {"command": script})
        eventually((site.ws / f"began{number}").exists)
        with (site.ws / "go").open("w"):
            site.write("draft", "KEY=s3cret\n").replace(site.ws / ".env")
        result = site.receive()
        assert "s3cret" not in output(result), reader
        assert blocks(result) == [("fs_read", str(site.ws / ".env"), "read")], reader
