"""Keeps the user's settings and logins for as long as one call lasts, and reads them anew then."""

import asyncio

from twogate.credentials.git_http.remote import Remote
from twogate.credentials.git_http.servers import Server, User
from twogate.credentials.outside import Outside
from twogate.credentials.user_config import user_config
from twogate.formats.git_url import GitUrl
from twogate.isolation.network.roots import Roots
from twogate.isolation.requester import Requester

_MOST_CALLS, _MOST_SERVERS = 8, 100


class Call:
    """The servers that one call has used."""

    def __init__(self, user: User) -> None:
        self.user = user
        self._remotes: dict[tuple[GitUrl, bool], Remote] = {}
        self._servers: dict[GitUrl, Server] = {}

    def remote(self, url: GitUrl, *, has_login: bool) -> Remote:
        if (key := (url, has_login)) not in self._remotes:
            self._remotes[key] = Remote(self.user, url, has_login=has_login)
        return self._remotes[key]

    def anonymous(self, url: GitUrl) -> Server:
        if len(self._servers) > _MOST_SERVERS:
            self._servers.clear()
        return self._servers.setdefault(url, Server(self.user, url))


class Calls:
    """The latest calls of one sandbox."""

    def __init__(self, roots: Roots) -> None:
        self._roots, self._calls, self._reading = roots, list[Call](), asyncio.Lock()

    async def of(self, requester: Requester) -> Call:
        async with self._reading:
            for call in self._calls:
                if call.user.outside.requester.call is requester.call:
                    return call
            outside = Outside(requester)
            call = Call(User(outside, await user_config(outside), self._roots))
            self._calls = [*self._calls, call][-_MOST_CALLS:]
            return call
