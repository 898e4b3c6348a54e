"""Builds the command by which the user's own git would reach a host over SSH."""

import glob
import os
import pwd
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

from twogate.credentials.outside import Outside
from twogate.credentials.user_config import UserConfig
from twogate.errors import GatewayError
from twogate.formats.git_url import GitUrl
from twogate.isolation import git

NO_QUESTIONS = {"SSH_ASKPASS_REQUIRE": "never", "SSH_ASKPASS": "/bin/false"}
_PUTTY = ("plink", "putty", "tortoiseplink")
_DIRECTIVE = re.compile(r"^[ \t]*(\w+)[ \t=]+(.*)", re.M)
_STARTS_A_PROGRAM = re.compile(r"(?i)(proxy|local|knownhosts)command|match|\w+provider")
_KEY_OPTION = re.compile(r"""(?<=\s)-i\s*("[^"$`]*"|'[^']*'|[\w./~@+-]+)""")
_MOST_FILES = 200


async def ssh_command(outside: Outside, config: UserConfig, url: GitUrl, remote: str) -> list[str]:
    """Return the arguments that run the command `remote` on a URL's host."""
    given = outside.requester.outside
    code = given.get("GIT_SSH_COMMAND") or config.get("core.sshcommand")
    code = code or shlex.quote(given.get("GIT_SSH") or "ssh")
    _check(outside, code)
    start = ["sh", "-c", f'{code} "$@"', "ssh"]
    variant = given.get("GIT_SSH_VARIANT") or config.get("ssh.variant") or "auto"
    if variant == "auto":
        variant = await _variant(outside, start, _words(code), url)
    target = f"{url.user}@{url.host}" if url.user else url.host
    return [*start, *_options(variant, url.port), target, remote]


def _words(code: str) -> list[str]:
    try:
        return shlex.split(code)
    except ValueError:
        raise GatewayError("the user's ssh command for git has an open quote") from None


async def _variant(outside: Outside, start: list[str], words: list[str], url: GitUrl) -> str:
    """Tell which options the command takes, as git-config(1) says under `ssh.variant`."""
    name = os.path.basename("".join(words[:1])).lower().removesuffix(".exe")
    if name in ("ssh", "plink", "tortoiseplink"):
        return name
    probe = await outside.run([*start, "-G", url.host], within=10, env=NO_QUESTIONS)
    return "simple" if probe.status else "ssh"


def _options(variant: str, port: int | None) -> list[str]:
    if variant in _PUTTY:
        return ["-batch", *(("-P", str(port)) if port else ())]
    if variant != "simple":
        usual = ["-o", "SendEnv=GIT_PROTOCOL", "-o", "BatchMode=yes"]
        return [*usual, *(("-p", str(port)) if port else ())]
    if port:
        raise GatewayError("the user's ssh command is of the variant `simple`, which takes no port")
    return []


def _check(outside: Outside, code: str) -> None:
    """Raise GatewayError if ssh would run or obey something that the agent can write."""
    # A key is only read, so it may lie in the project.
    if not outside.is_users_command(_KEY_OPTION.sub("", code)):
        raise GatewayError(
            "the user's ssh command for git names a file that the agent can write, so it is not "
            "run outside the sandbox; ask the user to move that file"
        )
    # ssh goes by the account's home folder, whatever HOME says.
    home = pwd.getpwuid(os.getuid()).pw_dir
    named = [value for option, value in pairwise(_words(code)) if option == "-F"]
    files = [os.path.expanduser(each) for each in named if each != "none"]
    files = files if named else [f"{home}/.ssh/config"]
    for file, directives in _configs(files, home):
        starting = (value for name, value in directives if _STARTS_A_PROGRAM.fullmatch(name))
        is_users = outside.is_users_file(os.path.join("/", file))
        if not (is_users and all(map(outside.is_users_command, starting))):
            raise GatewayError(
                f"the agent can write ssh's config {file}, or a program that it names, so ssh is "
                "not run outside the sandbox; ask the user to move that file"
            )


def _configs(files: list[str], home: str) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Yield each of ssh's config files with its directives, and so for those that it includes."""
    for file, _ in zip(files, range(_MOST_FILES), strict=False):
        text = os.fsdecode(git.start_of(os.path.join("/", file), 1 << 20) or b"")
        yield file, (directives := _DIRECTIVE.findall(text))
        for value in (value for name, value in directives if name.lower() == "include"):
            for word in value.replace('"', "").split():
                pattern = os.path.join(home, ".ssh", re.sub("^~(?=/)", lambda _: home, word))
                # The pattern itself stands for the files that may yet be made.
                files += (each for each in (pattern, *glob.glob(pattern)) if each not in files)
