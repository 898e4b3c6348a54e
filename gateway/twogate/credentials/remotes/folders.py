"""Stands in for `git-upload-pack` and its like, which git runs on a remote that is a folder."""

import asyncio
import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path

from twogate.config.settings import Profile
from twogate.credentials.outside import Outside
from twogate.credentials.remote_access import has_access, refusal
from twogate.credentials.remotes.relay import protocol, relay, relay_to_program
from twogate.formats.git_url import SERVICES, Direction, GitUrl, is_repository, parse_git_url
from twogate.isolation import git, git_config, once_writable
from twogate.isolation.inside import view
from twogate.isolation.plan.user_git.scripts import paths_in
from twogate.isolation.remote_reach import has_file
from twogate.isolation.requester import Requester
from twogate.isolation.requests.request import DeclinedError, Request
from twogate.isolation.sandbox.stdio_process import StdioProcess
from twogate.model import Caller, Principal
from twogate.threads import in_thread

_NOBODY = Caller(Principal("remotes"), "remotes")


async def serve(request: Request) -> int:
    service, *arguments = request.arguments
    if service not in SERVICES:
        raise DeclinedError("there is no such service")
    requester, direction = request.requester, SERVICES[service]
    start = ["git", service.removeprefix("git-")]
    url = await in_thread(_host_repository, request, arguments, direction)
    if url is None:
        return await request.run_inside([*start, *arguments])
    if why := refusal(requester, url, direction):
        raise DeclinedError(why)
    argv = [*start, url.path]
    if await in_thread(_may_be_the_agents, requester, url.path):
        return await _serve_confined(request, url, service, argv)
    return await relay_to_program(request, url, service, argv, {})


def _host_repository(request: Request, arguments: list[str], direction: Direction) -> GitUrl | None:
    """Return the repository that is meant, unless the sandbox can serve it, or there is none."""
    if len(arguments) != 1 or arguments[0].startswith("-"):
        return None
    path = os.path.join(request.cwd, os.path.expanduser(arguments[0]))
    url, layout = parse_git_url(path), request.requester.spec.layout
    if url is None or url.scheme != "file" or not is_repository(url.path):
        return None
    marker = f"{url.path}/{'.git' if os.path.lexists(f'{url.path}/.git') else 'HEAD'}"
    if not has_file(layout, marker):
        return url
    is_read_only = layout.kind_at(marker) == view.READ
    is_brokered = direction == "push" or has_access(request.requester, url, direction)
    return url if is_read_only and is_brokered else None


def _may_be_the_agents(requester: Requester, folder: str) -> bool:
    """Whether the agent can write, or once could, anything that git would obey there."""
    writable = requester.writable.with_more(once_writable.folders(requester.spec.state))
    directory = git.own_directory(folder) or folder
    is_inner = any(map(writable.lies_below, (directory, git.common_directory(directory))))
    return is_inner or any(map(writable.touches, _obeyed(folder, directory)))


def _obeyed(folder: str, directory: str) -> Iterator[str]:
    """Yield the repository's own places, and each path that its settings and hooks name."""
    common = git.common_directory(directory)
    local = git_config.read(git_config.local_files(directory))
    yield from (folder, f"{folder}.git", f"{folder}/.git", directory, f"{common}/objects")
    yield from git_config.local_files(directory)
    hooks = [f"{common}/hooks"]
    for setting in (*git_config.of_user(), *local):
        if setting.entry.key == "core.hookspath":
            hooks.append(git_config.path_in(setting.entry.value, directory))
    for setting in local:
        if setting.entry.is_include:
            yield git_config.included_by(setting)
        elif setting.entry.section not in ("remote", "submodule"):
            yield from paths_in(setting.entry.value or "")
    yield from hooks
    for hook in (file for each in hooks for file in glob.glob(f"{glob.escape(each)}/*")):
        if not hook.endswith(".sample"):
            yield from (hook, *paths_in(git.read_text(hook), os.path.dirname(hook)))


async def _serve_confined(request: Request, url: GitUrl, service: str, argv: list[str]) -> int:
    """Serve it in a sandbox of its own, which has the caller's folders and that one."""
    requester, folder = request.requester, Path(url.path)
    callers, is_push = requester.spec.profile, SERVICES[service] == "push"
    profile = Profile(
        "remote",
        writes_workspace=callers.writes_workspace,
        read=(*callers.read, folder),
        write=(*callers.write, folder) if is_push else callers.write,
        limits=callers.limits,
    )
    assert requester.lend is not None
    argv[0] = Outside(requester).program("git")
    caller = requester.call.admitted.call.caller if requester.call else _NOBODY
    async with requester.lend(profile, caller) as executor:
        executor.env = {**executor.env, **protocol(request)}
        process = await StdioProcess.start(executor, argv, "/")
        try:
            await relay(request, url, service, process.stdout, process.stdin)
            process.stdin.close()
            ending = await asyncio.shield(process.ending)
            await request.write_error(os.fsencode(f"{process.error_output()}\n".lstrip()))
        finally:
            with contextlib.suppress(OSError):
                await process.stop()
    return 1 if ending.code is None else ending.code
