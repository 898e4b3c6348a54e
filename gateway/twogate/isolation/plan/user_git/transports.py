"""Leads git's connections over SSH, to folders and by `git://` to the gateway.

No URL is rewritten, so git says and stores what it would outside. git looks for `ssh` and
`git-upload-pack` in its own folder of programs first, and the sandbox has a stand-in for that.
"""

import functools
import hashlib
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from twogate.config.settings import Profile
from twogate.formats.git_url import SERVICES, git_directory_in, is_repository, parse_git_url
from twogate.isolation import plan_inputs
from twogate.isolation.git_config import Entry, entry_of
from twogate.isolation.inside import view
from twogate.isolation.plan.layout import OWN_FILES, Layout, Mount
from twogate.isolation.plan.user_git.launcher import launcher

PROGRAMS = f"{OWN_FILES}/git-core"
DIRECT = f"{PROGRAMS}/twogate-direct"
_SSH_KEYS = re.compile(r".*/\.ssh(/(?!config$|known_hosts|.*\.pub$).+)?")
# `git clone` wants to see a repository, and copies no files of a shallow one. Any other command
# stops at the extension, where it would otherwise report an empty repository.
_STAND_IN = {
    "HEAD": "ref: refs/heads/main\n",
    "shallow": "",
    "config": "[core]\nrepositoryformatversion = 1\n[extensions]\nonly-a-remote-in-this-sandbox\n",
}


def has_own_ssh(profile: Profile) -> bool:
    """Whether the user has given a profile the network and their keys, so that ssh works inside."""
    has_keys = any(_SSH_KEYS.fullmatch(str(path)) for path in (*profile.read, *profile.write))
    has_agent = any(re.search("ssh|agent", str(path)) for path in profile.sockets)
    return profile.host_network and (has_keys or has_agent)


def add_transports(layout: Layout, profile: Profile, root: Path) -> None:
    """Mount the programs, which are kept below the host's folder `root`."""
    remotes = [*filter(None, map(parse_git_url, (*profile.access.fetch, *profile.access.push)))]
    with_ssh = not has_own_ssh(profile) or any(url.scheme == "ssh" for url in remotes)
    real = _real_programs(os.environ.get("GIT_EXEC_PATH"), os.environ.get("PATH"))
    folder = _written(root, real, with_ssh=with_ssh)
    layout.mounts[PROGRAMS] = _mount(folder / "programs")
    if real:
        layout.env["GIT_EXEC_PATH"] = PROGRAMS
    if with_ssh:
        layout.env |= {"GIT_SSH_COMMAND": f"{PROGRAMS}/ssh", "GIT_SSH_VARIANT": "ssh"}
    if not profile.host_network or any(url.scheme == "git" for url in remotes):
        layout.env["GIT_PROXY_COMMAND"] = f"{PROGRAMS}/twogate-daemon"
    for place in map(git_directory_in, _folders(profile)):
        has_mounts = any(view.within(other, place) for other in layout.mounts)
        if layout.kind_at(place) in (view.ABSENT, view.PRIVATE) and not has_mounts:
            layout.mounts[place] = _mount(folder / "repository")


def lfs_settings(profile: Profile) -> Iterator[Entry]:
    """Yield the settings that keep git-lfs from looking into a remote's folder itself."""
    if folders := _folders(profile):
        agent = "lfs.customtransfer.lfs-standalone-file"
        yield entry_of(f"{agent}.path", f"{PROGRAMS}/twogate-lfs")
        yield entry_of(f"{agent}.args", shlex.join(folders))
        yield entry_of(f"{agent}.concurrent", "false")


def _folders(profile: Profile) -> list[str]:
    urls = dict.fromkeys((*profile.access.fetch, *profile.access.push))
    return [
        url for url in urls if url.startswith("/") and is_repository(plan_inputs.note_path(url))
    ]


def _mount(folder: Path) -> Mount:
    found = folder.stat()
    return Mount(view.OWN, True, (found.st_dev, found.st_ino), copy=str(folder))


@functools.lru_cache(maxsize=4)
def _real_programs(named: str | None, search_path: str | None) -> str | None:
    """Return what `git --exec-path` would print, which would cost a process."""
    program = os.path.realpath(shutil.which("git", path=search_path) or "/usr/bin/git")
    beside, prefix = os.path.dirname(program), os.path.dirname(os.path.dirname(program))
    usual = (f"{top}/{lib}/git-core" for top in (prefix, "/usr") for lib in ("libexec", "lib"))
    folders = filter(None, (None if named == PROGRAMS else named, beside, *usual))
    return next((each for each in folders if os.path.isfile(f"{each}/git-sh-setup")), None)


@functools.cache
def _scripts(*, with_ssh: bool) -> dict[str, str]:
    return {
        **{name: launcher("folder", name) for name in SERVICES},
        **({"ssh": launcher("ssh")} if with_ssh else {}),
        "twogate-daemon": launcher("daemon"),
        "twogate-direct": launcher(module="direct"),
        "twogate-lfs": launcher(module="lfs_agent"),
    }


def _written(root: Path, real: str | None, *, with_ssh: bool) -> Path:
    """Return the host's folder, which is made once for each version of git and of Twogate."""
    scripts = _scripts(with_ssh=with_ssh)
    changed = real and os.path.isdir(real) and os.stat(real).st_mtime_ns
    identity = (real, changed, scripts, _STAND_IN)
    folder = root / f"transports-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:24]}"
    if folder.is_dir():
        return folder
    root.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=root))
    for name in ("programs", "repository/objects", "repository/refs"):
        (draft / name).mkdir(parents=True)
    for name in set(os.listdir(real) if real else ()) - scripts.keys():
        (draft / "programs" / name).symlink_to(f"{real}/{name}")
    for name, text in scripts.items():
        (draft / "programs" / name).write_text(text)
        (draft / "programs" / name).chmod(0o700)
    for name, text in _STAND_IN.items():
        (draft / "repository" / name).write_text(text)
    try:
        draft.rename(folder)
    except OSError:  # another gateway has made it meanwhile
        shutil.rmtree(draft)
    return folder
