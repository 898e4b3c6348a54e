"""Carries git's connections to `git://` hosts, which it would not send through the proxy."""

import contextlib
import functools
import os
import re

from twogate.config.settings import HostRule
from twogate.credentials.remote_access import has_access, refusal
from twogate.credentials.remotes.relay import relay
from twogate.errors import InputError
from twogate.formats.git_packets import packet
from twogate.formats.git_url import SERVICES, GitUrl, parse_git_url
from twogate.isolation import egress
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.peers import AnswerError, Stream
from twogate.isolation.network.proxy_messages import Target
from twogate.isolation.plan.user_git.transports import DIRECT
from twogate.isolation.remote_reach import is_listed, is_own_port
from twogate.isolation.requests.request import DeclinedError, Request
from twogate.model import Access, Blocked

_FIRST = re.compile(r"(git-[a-z-]+) ([^\0]+)\0(?:host=[^\0]*\0)?(\0version=\d\0)?.*", re.S)


async def serve(request: Request) -> int:
    if len(request.arguments) != 2 or not re.fullmatch(r"\d{1,5}", request.arguments[1]):
        raise DeclinedError("a host and a port are needed")
    requester, host, port = request.requester, request.arguments[0], int(request.arguments[1])
    if is_own_port(host, port):
        return await request.run_inside([DIRECT, host, str(port)])
    head = await request.stdin.readexactly(4)
    size = int(head, 16) if re.fullmatch(rb"[0-9a-f]{4}", head) else 0
    found = _FIRST.fullmatch(os.fsdecode(await request.stdin.readexactly(max(size - 4, 0))))
    path = found[2] if found and found[1] in SERVICES else ""
    url = parse_git_url(f"git://{egress.endpoint(host, port)}/{path.removeprefix('/')}")
    if not (found and path and url):
        raise DeclinedError("the remote's address cannot be made out")
    service, direction = found[1], SERVICES[found[1]]
    is_open = direction == "fetch" and is_listed(requester.spec.profile, url)
    if not is_open and (why := refusal(requester, url, direction)):
        raise DeclinedError(why)
    is_approved = has_access(requester, url, direction)
    reader, writer = await _connect(request, url, is_approved=is_approved)
    with contextlib.closing(writer):
        named, path = egress.endpoint(url.host, port), re.sub("^/~", "~", url.path or "/")
        named = named if url.port else named.rpartition(":")[0]
        writer.write(packet(f"{service} {path}\0host={named}\0{found[3] or ''}".encode()))
        await relay(request, url, service, reader, writer)
    return 0


async def _connect(request: Request, url: GitUrl, *, is_approved: bool) -> Stream:
    """Connect by the proxy's rules, under which a private address must itself be listed."""
    rules, port = request.requester.spec.profile.network, url.port_or_usual
    try:
        own = (HostRule(egress.canonical(url.host), port),) if is_approved else ()
        addresses = functools.partial(egress.reachable, (*rules, *own), url.host, port)
        return await Onward().connect(Target(url.host, port), addresses)
    except (InputError, AnswerError) as error:
        raise DeclinedError(str(error)) from None
    except egress.RefusedError as error:
        lifted_by = Access(hosts=(error.target,))
        block = Blocked("network", error.target, "network", "gateway", lifted_by=lifted_by)
        request.requester.report(block)
        raise DeclinedError(str(error)) from None
