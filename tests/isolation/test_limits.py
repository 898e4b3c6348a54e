"""Limits, and the end of a call's processes."""

import os
import tempfile

import pytest

from support.harness import blocks, needs, output, running

pytestmark = needs("bwrap")

LIMITS = {"time": "20s", "memory": "128MiB", "processes": 16, "file_size": "1MiB"}
GREEDY = {
    "memory": "python -c \"import time; held = b'x' * (200 << 20); time.sleep(60)\"",
    "processes": "for n in {1..30}; do sleep 60 & done; wait",
    "file_size": "head -c 3M /dev/zero > big",
}


@pytest.mark.parametrize("limit", GREEDY)
def test_a_limit_stops_the_call_and_names_its_key(site, limit):
    site.configure({"limits": LIMITS})
    result = site.sh(GREEDY[limit])
    assert result["status"] == "sandbox_denied"
    assert [(resource, rule) for resource, _, rule in blocks(result)] == [
        ("limit", f"limits.{limit}")
    ]
    assert f"`limits.{limit}`" in result["message"]
    assert sum(path.stat().st_size for path in site.ws.glob("big")) <= 1 << 20
    assert site.sh("true")["status"] == "ok"


def test_shared_memory_files_count_as_memory(site):
    site.configure({"limits": {"memory": "32MiB", "time": "20s"}})
    assert blocks(site.sh("head -c 64M /dev/zero > /dev/shm/a; sleep 60"))[0][2] == "limits.memory"
    assert site.sh("sleep 0.2")["status"] == "ok"


def test_threads_and_shared_pages_are_not_counted_twice(site):
    site.configure({"limits": LIMITS})
    site.write(
        "work.py",
        "import os, threading, time\nheld = b'x' * (40 << 20)\n"
        "for _ in range(3): os.fork()\n"
        "for _ in range(5): threading.Thread(target=time.sleep, args=(0.4,)).start()\n",
    )
    result = site.sh("python work.py")
    assert (result["status"], blocks(result)) == ("ok", [])


@pytest.mark.parametrize("observe", [True, False])
def test_time_runs_out_for_a_command_that_will_not_be_stopped(site, observe):
    marker = f"601.{os.getpid()}"
    site.configure({"limits": {"time": "0.5s"}, "observe": observe})
    result = site.sh(f"trap '' TERM; echo began; kill -STOP 1; kill -9 1; setsid -w sleep {marker}")
    assert (result["status"], output(result)) == ("sandbox_denied", "began\n")
    assert blocks(result) == [("limit", "time 0.5 s", "limits.time")]
    assert running(marker) == []


def test_a_sessions_calls_share_a_private_tmp(site):
    name = f"/tmp/twogate-test-{os.getpid()}"
    assert "private" in site.sh(f"echo mine > {name}", session_id="a")["message"]
    assert not os.path.exists(name)
    site.stop()
    assert output(site.sh(f"cat {name}", session_id="a")) == "mine\n"
    assert site.sh(f"cat {name}", session_id="b")["status"] == "tool_error"


def test_a_write_in_private_tmp_does_not_pass_for_one_in_a_folder_of_the_hosts(site):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        result = site.sh(f"mkdir -p {folder}/a")
        assert blocks(result) == [("fs_write", f"{folder}/a", "write")]
        assert os.listdir(folder) == []


def test_unobserved_it_still_confines_and_says_that_it_cannot_tell(site):
    site.write(".env", "KEY=1")
    site.configure({"observe": False, "limits": LIMITS})
    assert "TracerPid:\t0" in output(site.sh("cat /proc/self/status"))
    result = site.sh('cat .env || echo x > "$OUT/new"')
    assert (result["status"], result["isolation"]["observed"]) == ("tool_error", False)
    assert "not observed" in result["message"]
    assert "KEY" not in output(result)
    assert not (site.out / "new").exists()
    assert blocks(site.sh(GREEDY["processes"]))[0][2] == "limits.processes"


def test_a_command_has_no_capability_and_cannot_get_one(site):
    assert "CapEff:\t0000000000000000" in output(site.sh("cat /proc/self/status"))
    for command in (
        "unshare --user --map-root-user true",
        "cat /proc/1/environ",
        "chmod a+rw /dev/null",
    ):
        assert site.sh(command)["exit_code"] == 1, command


AFTER_MANY_STOPS = """
import os, subprocess, sys

def busy():
    for _ in range(200):
        os.stat("/usr")

ASK = [sys.executable, "-c", "import os; print(sorted(os.sched_getaffinity(0)))"]
busy()
print(sorted(os.sched_getaffinity(0)), flush=True)
busy()
subprocess.run(ASK)
busy()
if not os.fork():
    os.execv(ASK[0], ASK)
os.wait()
chosen = {max(os.sched_getaffinity(0))}
busy()
os.sched_setaffinity(0, chosen)
busy()
print(os.sched_getaffinity(0) == chosen)
"""


def test_a_watched_command_and_its_children_keep_all_their_processors(site):
    site.write("count.py", AFTER_MANY_STOPS)
    expected = [str(sorted(os.sched_getaffinity(0)))] * 3 + ["True"]
    for _ in range(2):
        assert output(site.sh("python count.py")).splitlines() == expected
