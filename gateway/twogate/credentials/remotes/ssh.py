"""Stands in for `ssh`, when git or git-lfs runs it in a sandbox."""

import getopt
import os
import re
import shlex
from typing import NamedTuple

from twogate.credentials.git_http.tickets import for_ssh
from twogate.credentials.outside import Outside
from twogate.credentials.remote_access import has_access, refusal
from twogate.credentials.remotes.relay import relay_to_program
from twogate.credentials.remotes.ssh_command import NO_QUESTIONS, ssh_command
from twogate.credentials.user_config import UserConfig, user_config
from twogate.formats.git_url import SERVICES, Direction, GitUrl, over_ssh
from twogate.isolation.remote_reach import has_file
from twogate.isolation.requests.request import DeclinedError, Request

_OPTIONS = "1246AaCfGgKkMNnqsTtVvXxYyB:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:"
_OF_GIT = re.compile(r"(.*?(upload-pack|upload-archive|receive-pack)[^']*) '(.*)'")
_OF_LFS = re.compile(r"(git-lfs-(?:authenticate|transfer)) (.+) (download|upload)")
_SSH_FAILED, _ANSWER_WITHIN = 255, 120
_WHY_IT_MAY_FAIL = (
    b"twogate: ssh runs for you outside the sandbox, where it cannot ask for a passphrase or about "
    b"a new host key. If that is the cause, ask the user to run ssh-add, or to connect once.\n"
)


class _Wish(NamedTuple):
    url: GitUrl
    direction: Direction
    service: str
    program: str
    """As git named it, since a remote's settings may give its path."""


async def serve(request: Request) -> int:
    outside = Outside(request.requester)
    try:
        options, operands = getopt.getopt(request.arguments, _OPTIONS)
    except getopt.GetoptError:
        options, operands = [], []
    wish = _wish(request, dict(options), operands)
    is_open = wish and has_access(request.requester, wish.url, wish.direction)
    if wish is None or (not is_open and _has_own_key(request, options)):
        return await request.run_inside([outside.program("ssh"), *request.arguments])
    if why := refusal(request.requester, wish.url, wish.direction):
        raise DeclinedError(why)
    config = await user_config(outside, request.cwd)
    argv = await ssh_command(outside, config, wish.url, _remote_command(wish, config))
    if wish.service == "git-lfs-authenticate":
        return await _authenticate(request, wish, argv)
    status = await relay_to_program(request, wish.url, wish.service, argv, NO_QUESTIONS)
    if status == _SSH_FAILED:
        await request.write_error(_WHY_IT_MAY_FAIL)
    return status


async def _authenticate(request: Request, wish: _Wish, argv: list[str]) -> int:
    """The answer holds a token, so git-lfs gets another, which leads it through the proxy."""
    ended = await Outside(request.requester).run(argv, within=_ANSWER_WITHIN, env=NO_QUESTIONS)
    await request.write_error(ended.errors)
    if not ended.status:
        await request.write(for_ssh(wish.url, wish.direction, ended.output))
    return ended.status


def _wish(request: Request, options: dict[str, str], operands: list[str]) -> _Wish | None:
    """Return what git asks for. None stands for any other use of ssh, as by a hook."""
    target, command = "".join(operands[:1]), " ".join(operands[1:])
    direction: Direction
    if found := _OF_GIT.fullmatch(command):
        service, paths = f"git-{found[2]}", [re.sub(r"'\\(['!])'", r"\1", found[3])]
        direction = SERVICES[service]
    elif found := _OF_LFS.fullmatch(command):
        # Some versions of git-lfs drop the first slash.
        service, paths = found[1], [found[2], f"/{found[2]}", found[2].removeprefix("/")]
        direction = "push" if found[3] == "upload" else "fetch"
    else:
        return None
    user, _, host = target.rpartition("@")
    host = f"[{host}]" if ":" in host and not host.startswith("[") else host
    authority = f"{user or options.get('-l', '')}@{host}:{options.get('-p', '')}"
    urls = [url for path in paths if (url := over_ssh(authority, path))]
    if not urls:
        raise DeclinedError("the remote's address cannot be made out")
    url = next((each for each in urls if has_access(request.requester, each, direction)), urls[0])
    return _Wish(url, direction, service, found[1])


def _has_own_key(request: Request, options: list[tuple[str, str]]) -> bool:
    """Whether the command brings a key or a config that its sandbox has, as a test suite may."""
    files = (os.path.expanduser(value) for name, value in options if name in ("-i", "-F"))
    layout = request.requester.spec.layout
    return any(has_file(layout, os.path.join(request.cwd, file)) for file in files)


def _remote_command(wish: _Wish, config: UserConfig) -> str:
    path = wish.url.path
    if wish.service not in SERVICES:
        word = path if re.fullmatch(r"[\w./~@+-]+", path) else shlex.quote(path)
        return f"{wish.service} {word} {'upload' if wish.direction == 'push' else 'download'}"
    key = f"remote.*.{wish.service.removeprefix('git-').replace('-', '')}"
    if wish.program not in (wish.service, *(e.value for e in config.entries if e.key == key)):
        raise DeclinedError(
            f"only {wish.service} is run at a remote, or what the user's own settings name"
        )
    # git-shell takes only git's own way of quoting.
    return "{} '{}'".format(wish.program, re.sub(r"['!]", r"'\\\g<0>'", path))
