"""The socket by which a program in a sandbox asks the gateway for something."""

import socket

import pytest

from support.harness import needs, output
from twogate.isolation.inside.request import ADDRESS, WORDS, frame
from twogate.isolation.plan.user_git.launcher import launcher

pytestmark = [needs("bwrap"), pytest.mark.slow]


@pytest.mark.parametrize("grants", [{}, {"network": "host", "observe": False}])
def test_a_request_is_answered_and_a_bad_one_is_declined(site, grants):
    site.configure(grants)
    site.write("ask", launcher("unheard-of"))
    result = site.sh("echo kept | (sh ask; echo $?; cat)")
    assert sorted(output(result).splitlines()) == [
        "128",
        "kept",
        "twogate: there is no such service",
    ]
    assert "too long" in output(site.sh("sh ask $(seq 20000)"))


def test_no_process_outside_a_sandbox_is_served_on_the_hosts_network(site):
    site.configure({"network": "host"})
    name = output(site.sh(f"readlink {ADDRESS}; sleep 60 >/dev/null 2>&1 &")).split()[0]
    with socket.socket(socket.AF_UNIX) as outsider:
        outsider.connect(f"\0{name}")
        try:
            outsider.sendall(frame(WORDS, b"\0" * 9))
            answer = outsider.recv(100)
        except ConnectionError:
            answer = b""
    assert answer == b""
