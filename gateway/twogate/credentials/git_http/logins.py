"""Finds the user's login for a remote, where their own git would."""

import asyncio
import base64
import contextlib
import netrc
import os
import re
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import quote, unquote

from twogate.credentials.outside import Outside
from twogate.credentials.user_config import UserConfig, only
from twogate.formats.git_url import GitUrl, parse_git_url
from twogate.isolation.git_config import Entry

# Enough to answer a helper's dialog on the desktop.
_WITHIN = 60
_LOGIN_IN_URL = re.compile(r"https?://([^/\s]*)@[^\s#]*", re.I)
_NAMES_A_URL = re.compile(r"remote\.\*\.(lfs)?(push)?url|submodule\.\*\.url|lfs\.(push)?url")


@dataclass(frozen=True)
class Login:
    authorization: str = field(repr=False)
    secret: str = field(repr=False)
    from_helper: bytes = field(default=b"", repr=False, compare=False)
    """What `git credential fill` printed, which `approve` and `reject` take."""

    @classmethod
    def basic(cls, user: str, password: str, from_helper: bytes = b"") -> "Login":
        encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
        # Some servers take a token for the user's name.
        secret = user if password in ("", "x-oauth-basic") else password
        return cls(f"Basic {encoded}", secret, from_helper)


PLACEHOLDER = ("twogate", "kept-outside-the-sandbox")
"""The user and password that git's helper in the sandbox gives."""


class Helpers:
    """Runs `git credential` with the user's helpers, less any that the agent can write."""

    def __init__(self, outside: Outside, config: UserConfig) -> None:
        self._outside = outside
        kept = [entry for entry in config.entries if self._may_run(entry)]
        self._env = only(kept) | {"GIT_TERMINAL_PROMPT": "0"}
        self.trouble = ""
        """Why there may be no login, as a sentence."""
        if len(kept) < len(config.entries):
            self.trouble = "A helper that the agent can write was not run."

    def _may_run(self, entry: Entry) -> bool:
        if entry.key not in ("credential.helper", "credential.*.helper", "core.askpass"):
            return True
        command = entry.value or ""
        return self._outside.is_users_command(f"{command} git-credential-{command}")

    async def run(self, verb: str, description: bytes) -> bytes:
        argv = ("git", "credential", verb)
        try:
            ended = await self._outside.run(argv, description, within=_WITHIN, env=self._env)
        except TimeoutError:
            self.trouble = f"A helper gave no answer in {_WITHIN} s."
            return b""
        return b"" if ended.status else ended.output

    async def fill(self, *lines: str) -> tuple[dict[str, str], bytes]:
        answer = await self.run("fill", os.fsencode("".join(f"{line}\n" for line in lines)))
        return dict(line.partition("=")[::2] for line in os.fsdecode(answer).split("\n")), answer


class Logins:
    """The logins for one URL during one call. None is looked up before the server asks."""

    def __init__(self, outside: Outside, config: UserConfig, url: GitUrl) -> None:
        self._outside, self._config, self._url = outside, config, url
        self.helpers = Helpers(outside, config)
        self.likely: Login | None = None
        """The one to send first."""
        self._good: Login | None = None
        self._refused: set[Login] = set()
        self._filled: list[Login | None] = []
        self._filling = asyncio.Lock()

    @property
    def has_tried(self) -> bool:
        return bool(self._good or self._refused)

    async def untried(self, tried: list[Login | None], challenge: str) -> Login | None:
        """Return the next login for a request that got a 401, or None if there is no other."""
        async for login in self._candidates(challenge):
            if login and login not in tried and login not in self._refused:
                self.likely = login
                return login
        self.likely = self._good
        return None

    async def _candidates(self, challenge: str) -> AsyncIterator[Login | None]:
        user, has_password, password = next(self._in_urls(), "").partition(":")
        user = unquote(user)
        if has_password:
            yield Login.basic(user, unquote(password))
        yield self._in_netrc(user)
        async with self._filling:
            if not self._filled:
                self._filled.append(await self._from_helpers(user, challenge))
        yield self._filled[0]
        if user and not has_password:
            yield Login.basic(user, "")
        # A submodule with a relative URL has the login of its parent's.
        for url, login in self._named_logins():
            if replace(url, path=self._url.path) == self._url and ":" in login:
                name, password = map(unquote, login.split(":", 1))
                yield Login.basic(name, password)

    def _named_logins(self) -> Iterator[tuple[GitUrl, str]]:
        """Yield each URL of the command's or the user's that has a `user:password`, with that."""
        call = self._outside.requester.call
        actions = call.admitted.actions if call else ()
        texts = [word for each in actions if each.kind == "exec" for word in each.facts["argv"]]
        texts += (e.value or "" for e in self._config.entries if _NAMES_A_URL.fullmatch(e.key))
        for found in filter(None, map(_LOGIN_IN_URL.search, texts)):
            if url := parse_git_url(found[0]):
                yield url, found[1]

    def _in_urls(self) -> Iterator[str]:
        """Yield the `user:password` of each URL of the user's or the command's that is this one."""
        yield from (login for url, login in self._named_logins() if url == self._url)
        bases = {e.subsection or "" for e in self._config.entries if e.section == "url"}
        starts = ((parse_git_url(f[0]), f) for f in filter(None, map(_LOGIN_IN_URL.match, bases)))
        for start, found in sorted(starts, key=lambda pair: -len(str(pair[0]))):
            is_server = start and (start.host, start.port) == (self._url.host, self._url.port)
            if is_server and f"{self._url}/".startswith(str(start) + "/" * found[0].endswith("/")):
                yield found[1]

    def _in_netrc(self, user: str) -> Login | None:
        env = self._outside.env
        file = env.get("NETRC") or os.path.join(env.get("HOME", ""), ".netrc")
        if self._outside.is_users_file(file) and os.path.isfile(file):
            with contextlib.suppress(netrc.NetrcParseError, OSError, ValueError):
                found = netrc.netrc(file).authenticators(self._url.host)
                if found and found[2] and user in ("", found[0]):
                    return Login.basic(found[0], found[2])
        return None

    async def _from_helpers(self, user: str, challenge: str) -> Login | None:
        url = str(self._url).replace("://", f"://{quote(user, safe='')}@" if user else "://", 1)
        asked = [f"wwwauth[]={challenge}"] if challenge and challenge.isprintable() else []
        given, answer = await self.helpers.fill("capability[]=authtype", f"url={url}", *asked)
        if given.get("authtype") and (token := given.get("credential", "")).isprintable() and token:
            return Login(f"{given['authtype']} {token}", token, answer)
        if "password" not in given:
            return None
        return Login.basic(given.get("username", ""), given["password"], answer)

    async def approve(self, login: Login) -> None:
        is_new, self._good = self._good != login, login
        if is_new and login.from_helper:
            await self.helpers.run("approve", login.from_helper)

    async def reject(self, login: Login) -> None:
        """One that has worked only lacks a right, and a command must not be able to erase it."""
        if login != self._good and login not in self._refused:
            self._refused.add(login)
            if login.from_helper:
                await self.helpers.run("reject", login.from_helper)
