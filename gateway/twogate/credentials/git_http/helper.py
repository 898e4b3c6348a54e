"""Answers git in a sandbox when it looks for a login. It never gets a real one."""

import os

from twogate.credentials import remote_access
from twogate.credentials.git_http.logins import PLACEHOLDER
from twogate.isolation.git_wishes import wished_for
from twogate.isolation.remote_reach import is_own_port
from twogate.isolation.requests.request import Request


async def serve(request: Request) -> int:
    requester, wish, terminal = request.requester, request.arguments[:3], request.arguments[3:]
    if requester.call is None or not (found := wished_for(wish, requester.spec.layout)):
        return 0
    direction, url = found
    if remote_access.has_access(requester, url, direction):
        # git-lfs sends nothing without a login, once it has learnt that the server wants one.
        await request.write(os.fsencode("username={}\npassword={}\n".format(*PLACEHOLDER)))
    elif not is_own_port(url.host, url.port_or_usual):
        requester.report(remote_access.block_of(url, direction))
        # Otherwise the command's own helpers have their turn.
        if any(terminal):
            await request.write_error(os.fsencode(f"twogate: {url} needs the user's login\n"))
            await request.write(b"quit=1\n")
    return 0
