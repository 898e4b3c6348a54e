"""The address of a git remote, in the one spelling that is shown, recorded and granted."""

import os
import re
from dataclasses import dataclass
from typing import Literal, TypeAlias
from urllib.parse import unquote

Direction: TypeAlias = Literal["fetch", "push"]
SERVICES: dict[str, Direction] = {
    "git-upload-pack": "fetch",
    "git-upload-archive": "fetch",
    "git-receive-pack": "push",
}
"""The programs that git runs at a remote."""

_PORTS = {"http": 80, "https": 443, "git": 9418}
_SSH = ("ssh", "git+ssh", "ssh+git")
# Narrow on purpose: ssh puts both into a `ProxyCommand`, and would take a dash for an option.
_USER, _HOST = r"\w[\w.+=@-]*", r"\w[\w.-]*|\[[0-9a-fA-F:.]+\]"
_AUTHORITY = re.compile(rf"(?:(?P<login>.*)@)?(?P<host>{_HOST})(?::(?P<port>\d{{0,5}}))?", re.A)
_LIKE_SCP = re.compile(r"(?P<authority>[^:/\[]*\[[^/\]]*\]|[^:/]*):(?P<path>.*)")
_LONGEST = 2000


@dataclass(frozen=True)
class GitUrl:
    """Where a repository is. It holds no password, and over HTTP no user, which may be a token."""

    scheme: str
    """`https`, `http`, `git`, `ssh` or `file`."""
    path: str
    """As the server gets it. Over SSH it may be relative, and for a folder it is the real path."""
    host: str = ""
    """In lower case, and without brackets."""
    port: int | None = None
    """None for the usual one, or over SSH for the one that ssh's config gives."""
    user: str = ""

    def __str__(self) -> str:
        if self.scheme == "file":
            return self.path
        user = f"{self.user}@" if self.user else ""
        authority = user + (f"[{self.host}]" if ":" in self.host else self.host)
        if self.scheme == "ssh" and not self.port and not self.path.startswith("/"):
            return f"{authority}:{self.path}"
        authority += f":{self.port}" if self.port else ""
        if self.scheme != "ssh":
            return f"{self.scheme}://{authority}{self.path}"
        if not self.path.startswith(("/", "~")):
            return f"[{authority}]:{self.path}"
        return f"ssh://{authority}/{self.path.removeprefix('/').replace('%', '%25')}"

    @property
    def port_or_usual(self) -> int:
        return self.port or _PORTS.get(self.scheme, 22)


def parse_git_url(text: str, cwd: str | None = None) -> GitUrl | None:
    """Read an address as git does. A relative path begins at `cwd`.

    None stands for one that needs a remote helper, or whose meaning is not certain.
    """
    if not text or len(text) > _LONGEST or not text.isprintable() or re.match(r"[\w+.-]+::", text):
        return None
    if found := re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/]*)(.*)", text):
        scheme, authority, path = found.groups()
        if scheme == "file":
            return _folder(unquote(path), None)
        if scheme in _SSH:
            return over_ssh(unquote(authority), re.sub("^/~", "~", unquote(path)))
        return _on_the_web(scheme.lower(), authority, path)
    if found := _LIKE_SCP.fullmatch(text):
        # A port needs brackets here, as in `[git@host:2222]:path`.
        bracketed = re.fullmatch(r"(.*?)\[([^:]*(?::\d+)?|.*\].*)\]", found["authority"])
        return over_ssh(
            "".join(bracketed.groups()) if bracketed else found["authority"], found["path"]
        )
    return _folder(os.path.expanduser(text), cwd)


def spelt(text: str, cwd: str | None = None) -> str | None:
    """Return an address as `Access.fetch` and `Access.push` hold it."""
    url = parse_git_url(text, cwd)
    return str(url) if url else None


def change_phrase(verb: str, ref: str, url: str) -> str:
    """Return a change to a remote's ref in words, which is what a person approves."""
    for start, kind in (("refs/heads/", "branch"), ("refs/tags/", "tag")):
        if ref.startswith(start):
            return f"{verb} the {kind} {ref.removeprefix(start)} at {url}"
    return f"{verb} the ref {ref} at {url}"


def _folder(path: str, cwd: str | None) -> GitUrl | None:
    if not path.isprintable() or (cwd is None and not os.path.isabs(path)):
        return None
    real = os.path.realpath(os.path.join(cwd or "", path))
    # git tries these endings in turn, so the repository may lie beside the path that names it.
    if not is_repository(real) and is_repository(f"{real}.git"):
        real = os.path.realpath(f"{real}.git")
    real = real.removesuffix("/.git") or "/"
    return GitUrl("file", real) if real.isprintable() else None


def is_repository(path: str) -> bool:
    return any(os.path.lexists(f"{path}/{name}") for name in (".git", "HEAD"))


def git_directory_in(folder: str) -> str:
    """Return a remote folder's `.git`, or the folder if it is bare. No `.git` file is followed."""
    return f"{folder}/.git" if os.path.lexists(f"{folder}/.git") else folder


def _host_and_port(found: re.Match[str]) -> tuple[str, int | None]:
    return found["host"].strip("[]").lower(), int(found["port"]) if found["port"] else None


def _is_port(port: int | None) -> bool:
    return port is None or 0 < port < 1 << 16


def over_ssh(authority: str, path: str) -> GitUrl | None:
    found = _AUTHORITY.fullmatch(authority)
    if not (found and path and path.isprintable()) or path.startswith(("-", ":", "//", "/~")):
        return None
    user, (host, port) = (found["login"] or "").partition(":")[0], _host_and_port(found)
    if (user and not re.fullmatch(_USER, user, re.A)) or not _is_port(port):
        return None
    return GitUrl("ssh", path.rstrip("/") or "/", host, port, user)


def _on_the_web(scheme: str, authority: str, path: str) -> GitUrl | None:
    found = _AUTHORITY.fullmatch(authority)
    if scheme not in _PORTS or not found or re.search(r"[?#\\]", authority + path):
        return None
    host, port = _host_and_port(found)
    if not _is_port(port) or {".", ".."} & set(unquote(path).split("/")):
        return None
    return GitUrl(scheme, path.rstrip("/"), host, None if port == _PORTS[scheme] else port)
