"""Names the remote behind a connection of git's or git-lfs's that a sandbox has refused."""

import os
from collections.abc import Sequence
from dataclasses import replace

from twogate.formats.git_url import Direction, GitUrl, parse_git_url
from twogate.isolation import git, git_config
from twogate.isolation.git_repository import Repository
from twogate.isolation.inside import view
from twogate.isolation.plan.layout import Layout, SandboxSpec
from twogate.model import Access, Blocked


def wished_for(wish: Sequence[str], layout: Layout) -> tuple[Direction, GitUrl] | None:
    """Return what `inside.git_clients.wish_of` stands for, if that is a remote on the web."""
    match wish:
        case ["fetch" | "push" as verb, remote, folder]:
            direction: Direction = "push" if verb == "push" else "fetch"
            url = _of_lfs(layout, folder, remote, direction) if folder else parse_git_url(remote)
            if url and url.scheme in ("http", "https"):
                return direction, url
    return None


def _of_lfs(layout: Layout, folder: str, remote: str, direction: Direction) -> GitUrl | None:
    is_shown = os.path.isabs(folder) and layout.kind_at(folder) in (*view.SHOWN, view.PRIVATE)
    if not (found := is_shown and git.checkout_around(layout.on_host(os.path.normpath(folder)))):
        return None
    top, directory = found
    settings = (*git_config.of_user(), *git_config.read(git_config.local_files(directory)))
    head = os.fsdecode(git.start_of(f"{directory}/HEAD", 4096) or b"").strip()
    repository = Repository(top, [s.entry for s in settings], head.removeprefix("ref: refs/heads/"))
    remote = remote or repository.default_remote(direction)
    own = repository.lfs_urls(remote, direction)
    url = parse_git_url(
        repository.rewritten(own[0]) if own else repository.urls(remote, direction)[0]
    )
    if url and url.scheme in ("ssh", "git"):
        # git-lfs tries this where the server has no `git-lfs-authenticate`.
        return parse_git_url(f"https://{url.host}/{url.path.lstrip('/')}")
    return url


def with_remote(block: Blocked, wish: Sequence[str], spec: SandboxSpec) -> Blocked:
    """Return the block, lifted by that remote. The host alone would bring no credential."""
    if found := wished_for(wish, spec.layout):
        needed = Access.of([(found[0], str(found[1]))])
        return replace(block, lifted_by=needed - spec.profile.access)
    return block
