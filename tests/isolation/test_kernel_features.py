"""The kernel features that the filter refuses: each stays refused, and is listed as a block."""

import errno
import json
import subprocess
import sys

import pytest

from support.harness import blocks, needs, output
from twogate.isolation.inside.kernel import NUMBERS

pytestmark = needs("bwrap", "unshare")

NAMESPACES = ("process", "namespaces of its own", "protected")
NEW_USER, HIGH = 0x10000000, 1 << 32
# The kernel reads only the low half of an int, so the high one must not get a call past.
CALLS = [
    ("unshare", [NEW_USER], errno.EPERM),
    ("clone", [NEW_USER | HIGH | 17], errno.EPERM),
    ("setns", [-1], errno.EPERM),
    ("perf_event_open", [], errno.EPERM),
    ("bpf", [], errno.EPERM),
    ("userfaultfd", [1], errno.EPERM),
    ("io_uring_setup", [], errno.ENOSYS),
    ("clone3", [], errno.ENOSYS),
    ("keyctl", [], errno.ENOSYS),
    ("ioctl", [-1, 0x5412 | HIGH], errno.EPERM),
    ("ioctl", [-1, 0x541C], errno.EPERM),
    ("seccomp", [1, 8], errno.EPERM),
    ("socket", [40 | HIGH, 1], errno.EAFNOSUPPORT),
    ("ioctl", [-1, 0x5413], errno.EBADF),
    ("unshare", [0], 0),
]
CALLER = """
import ctypes, json, os, sys
libc = ctypes.CDLL(None, use_errno=True)
for call in json.loads(sys.argv[1]):
    failed = libc.syscall(*map(ctypes.c_long, [*call, 0, 0, 0, 0, 0])) < 0
    print(ctypes.get_errno() if failed else 0)
if sys.argv[2:]:
    sys.exit(sys.argv[2].replace("WHY", os.strerror(ctypes.get_errno())))
"""


def calling(site, *calls):
    site.write("call.py", CALLER)
    return f"python call.py '{json.dumps([[NUMBERS[name], *rest] for name, rest, *_ in calls])}'"


@pytest.mark.parametrize("observe", [True, False])
def test_each_call_is_refused(site, observe):
    site.configure({"observe": observe})
    result = site.sh(calling(site, *CALLS))
    assert output(result).split() == [str(error) for *_, error in CALLS]
    listed = {target for _, target, _ in blocks(result)}
    always = {"namespaces of its own", "faked terminal input", "a seccomp listener"}
    assert listed - {"perf events", "BPF", "vsock"} == (always if observe else set())


def test_a_refusal_is_blamed_only_for_the_failure_that_it_caused(site):
    result = site.sh("unshare -r true")
    assert (result["status"], blocks(result)) == ("sandbox_denied", [NAMESPACES])
    assert "No profile opens that kernel feature" in result["message"]
    assert "governs the agent" not in result["message"]
    for rest, status in (("echo without", "ok"), ("cat missing", "tool_error")):
        result = site.sh(f"unshare -r true 2>/dev/null || {rest}")
        assert (result["status"], blocks(result)) == (status, [NAMESPACES])

    probe = calling(site, ("io_uring_setup", []))
    result = site.sh(f"{probe} 'bad input'")
    assert (result["status"], blocks(result)) == ("tool_error", [])
    result = site.sh(f"{probe} 'no ring: WHY'")
    assert result["status"] == "sandbox_denied"
    assert blocks(result) == [("process", "io_uring", "protected")]


def test_perf_events_are_a_block_only_if_they_work_outside(site):
    # A counter of this process's own time in user space, which asks the least of the kernel.
    script = (
        "import ctypes, os, struct, sys; libc = ctypes.CDLL(None, use_errno=True); "
        "event = struct.pack('IIQ24xQ80x', 1, 128, 1, 0x60); "
        f"done = libc.syscall({NUMBERS['perf_event_open']}, event, 0, -1, -1, 0); "
        "sys.exit(os.strerror(ctypes.get_errno()) if done < 0 else 0)"
    )
    counter = site.write("count.py", script)
    works = subprocess.run([sys.executable, counter], capture_output=True).returncode == 0
    result = site.sh("python count.py")
    block = ("process", "perf events", "protected")
    expected = ("sandbox_denied", [block]) if works else ("tool_error", [])
    assert (result["status"], blocks(result)) == expected
