"""Decides whether a failed connection or name look-up was blocked by the profile."""

import errno
import os
import re
import socket
import stat
from pathlib import Path

from twogate.isolation.attribution.file_blocks import PROTECTED, Observation, SandboxSpec, Weight
from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.network import egress, listeners
from twogate.model import Blocked

ANY_NAME = "a DNS server"
_TRIED_BY_LIBC = re.compile(r"^(/var)?/run/(nscd|systemd|dbus)/|^/dev/log$|^/run/user/\d+/bus$|^@")


def _is_local_name(name: str) -> bool:
    own = socket.gethostname().lower().partition(".")[0]
    return name.endswith((".arpa", ".localhost")) or name.partition(".")[0] in (own, "localhost")


def _is_host_socket(spec: SandboxSpec, path: str) -> bool:
    if any(view.within(path, granted) for granted in spec.layout.sockets):
        return False
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode) and os.access(path, os.W_OK)
    except OSError:
        return False


def _host_serves(port: int, error: int) -> bool:
    if error == errno.ECONNREFUSED:
        return any(port == at for _, at, _ in listeners.on_loopback())
    tables = (table.read_text() for table in Path("/proc/self/net").glob("udp*"))
    return any(re.search(rf"^ *\d+: \w+:{port:04X} 0+:0000 ", table, re.M) for table in tables)


def endpoint_of(event: Message) -> tuple[egress.Address, int]:
    host, port = event["target"].split()
    address = egress.as_address(host)
    assert address is not None
    return address, int(port)


def network_observation(spec: SandboxSpec, event: Message) -> Observation | None:
    """Return the block that one of the observer's network events shows, if any."""
    operation, target, error = event["operation"], event["target"], event["error"]
    rule, weight = "network", Weight.STRONG
    if operation == "resolve":
        weight = Weight.ROUTINE if target and _is_local_name(target) else weight
        target = target or ANY_NAME
    elif operation == "socket":
        shown = spec.layout.kind_at(target) in view.SHOWN
        if not target.startswith("@") and (
            not _is_host_socket(spec, target) or (shown and error != errno.EACCES)
        ):
            return None
        rule = PROTECTED if target.startswith("@") else "sockets"
        weight = Weight.ROUTINE if _TRIED_BY_LIBC.search(target) else weight
    else:
        address, port = endpoint_of(event)
        # The observer says EHOSTUNREACH of a datagram that nothing in the sandbox receives.
        if error in (errno.ECONNREFUSED, errno.EHOSTUNREACH) and not _host_serves(port, error):
            return None
        # The C library connects to port 0 only to learn its own address.
        weight = weight if port else Weight.ROUTINE
        target = egress.endpoint(address, port)
    return Observation(Blocked("network", target, rule), weight, error, event["pid"])
