"""Copies git-lfs's objects from and to a remote that is a folder. See `inside.lfs_agent`."""

import contextlib
import hashlib
import os
import re
import stat

from twogate.credentials.remote_access import refusal
from twogate.formats.git_url import GitUrl, git_directory_in
from twogate.isolation import git
from twogate.isolation.paths import opened, parent_of
from twogate.isolation.requests.request import DeclinedError, Request
from twogate.isolation.sandbox.pipes import write_all
from twogate.threads import in_thread

_CHUNK = 1 << 20
_NAME = re.compile("[0-9a-f]{64}")


async def serve(request: Request) -> int:
    match request.arguments:
        case [folder, "upload" | "download" as event, name] if _is_object(folder, name):
            url = GitUrl("file", folder)
        case _:
            raise DeclinedError("the request is malformed")
    if why := refusal(request.requester, url, "push" if event == "upload" else "fetch"):
        raise DeclinedError(why)
    # No link or `.git` file is followed, since the agent may have written this folder.
    directory = git_directory_in(folder)
    path = f"{directory}/lfs/objects/{name[:2]}/{name[2:4]}/{name}"
    await (_store(request, path, directory) if event == "upload" else _send(request, path))
    return 0


def _is_object(folder: str, name: str) -> bool:
    return os.path.isabs(folder) and folder.isprintable() and bool(_NAME.fullmatch(name))


async def _send(request: Request, path: str) -> None:
    with parent_of(path) as (at, name), opened(name, git.READ_FLAGS | os.O_NOFOLLOW, at) as file:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise DeclinedError(f"the object {name} is no plain file")
        while data := await in_thread(os.read, file, _CHUNK):
            await request.write(data)


async def _store(request: Request, path: str, directory: str) -> None:
    """Store the input, if it is what the name says. So no object can be changed."""
    with parent_of(path, make_below=directory) as (at, name):
        draft, digest = f"{name}.{os.urandom(8).hex()}.part", hashlib.sha256()
        file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=at)
        try:
            while data := await request.stdin.read(_CHUNK):
                digest.update(data)
                write_all(file, data)
            if digest.hexdigest() != name:
                raise DeclinedError(f"the content is not that of the object {name}")
            os.rename(draft, name, src_dir_fd=at, dst_dir_fd=at)
        finally:
            os.close(file)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=at)
