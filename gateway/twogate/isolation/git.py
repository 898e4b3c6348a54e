"""What git needs inside a sandbox, and what of a repository runs outside one."""

import fnmatch
import functools
import hashlib
import mmap
import os
import re
import subprocess
from collections.abc import Iterable, Iterator

from twogate.isolation import plan_inputs
from twogate.isolation.paths import AgentGround
from twogate.isolation.secrets import FILE_NAMES, SAMPLES

MOST_IGNORED_BY_PATH = 1000
# Hooks are programs, and the others can name programs or another config.
_RUNS_OUTSIDE = ("config", "config.worktree", "commondir", "hooks")
_HARMLESS_KEYS = (
    r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile)|pull\.rebase"
    r"|safe\.directory)$"
)
_TO_READ = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_LARGEST_READ = 1 << 20
# In every version of the index, a file's mode is followed by its owner, group, size and hash.
_INDEX_ENTRY = re.compile(rb"\0\0\x81[\xa4\xed](?=.{12}(.{20}))", re.S)


def _start_of(path: str, most: int) -> bytes | None:
    """A FIFO in a file's place must not hang the gateway."""
    try:
        file = os.open(path, _TO_READ)
        try:
            return os.read(file, most)
        finally:
            os.close(file)
    except OSError:
        return None


def _read(path: str) -> str:
    """A small regular file's text."""
    data = _start_of(plan_inputs.note_path(path), _LARGEST_READ)
    if data is not None:
        most = min(len(data) + 1, _LARGEST_READ)
        plan_inputs.note_condition(("text", path), lambda: _start_of(path, most) == data)
    return os.fsdecode(data or b"")


def _named_in(file: str, pattern: str, start: str) -> str | None:
    found = re.search(pattern, _read(file), re.I | re.M)
    if found is None or "\0" in found[1]:
        return None
    named = os.path.join(start, os.path.expanduser(found[1].strip().strip('"')))
    return os.path.realpath(plan_inputs.note_path(named))


def own_directory(checkout: str) -> str | None:
    marker = plan_inputs.note_path(os.path.join(checkout, ".git"))
    return marker if os.path.isdir(marker) else _named_in(marker, r"^gitdir: (.+)$", checkout)


def _common_directory(directory: str) -> str:
    parent = os.path.dirname(directory)
    return os.path.dirname(parent) if os.path.basename(parent) == "worktrees" else directory


def outside_directory(workspace: str, ground: AgentGround) -> str | None:
    """The repository of a linked worktree or a submodule, if it vouches for this workspace.

    The `.git` file alone is not believed: the agent may have written it.
    """
    directory = own_directory(workspace)
    if directory is None or ground.holds(directory):
        return None
    marker = os.path.join(workspace, ".git")
    if _named_in(f"{directory}/gitdir", r"^(.+)$", directory) == marker:
        return _common_directory(directory)
    if _named_in(f"{directory}/config", r"^\s*worktree\s*=(.+)$", directory) == workspace:
        return directory
    return None


def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(plan_inputs.note_listing(folder)) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _submodule_directories(folder: str) -> Iterator[str]:
    waiting = _subfolders(folder)
    while waiting:
        path = waiting.pop()
        if os.path.lexists(plan_inputs.note_path(f"{path}/config")):
            yield path
            waiting += _subfolders(f"{path}/modules")
        else:
            waiting += _subfolders(path)


def runs_outside(checkout: str) -> list[str]:
    """The parts of a checkout's repository that the user's own git would run or obey."""
    directory = own_directory(checkout)
    if directory is None or not os.path.isdir(directory):
        return []
    marker, common = os.path.join(checkout, ".git"), _common_directory(directory)
    paths = [] if os.path.isdir(marker) else [marker]
    for repository in (common, *_submodule_directories(f"{common}/modules")):
        paths += [os.path.join(repository, name) for name in _RUNS_OUTSIDE]
    for worktree in _subfolders(f"{common}/worktrees"):
        paths += [f"{worktree}/{name}" for name in ("commondir", "config.worktree", "gitdir")]
    for pattern, start in ((r"^\s*hookspath\s*=(.+)$", checkout), (r"^\s*path\s*=(.+)$", common)):
        named = _named_in(f"{common}/config", pattern, start)
        paths += [named] if named and named != checkout else []
    return paths


def index_of(path: str) -> str | None:
    """The index file of the checkout that holds `path`."""
    while (parent := os.path.dirname(path)) != path:
        path = parent
        if directory := own_directory(path):
            return os.path.join(directory, "index")
    return None


@functools.lru_cache(maxsize=4)
def _held_hashes(index: str, *version: int) -> set[bytes]:
    """The start of the hash of each file that an index lists. `version` keys the cache."""
    with (
        open(os.open(index, _TO_READ), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as entries,
    ):
        return set(_INDEX_ENTRY.findall(entries))


def holds_content(index: str, content: bytes) -> bool:
    """Whether git already has these very bytes, and would show them to anyone who asked.

    Looking for the name would not do: the agent can add any name to the index, but the hash
    of a secret only if it knows the secret.
    """
    try:
        found = os.stat(index)
        hashes = _held_hashes(index, found.st_ino, found.st_size, found.st_ctime_ns)
    except (OSError, ValueError):
        return False
    blobs = [
        b"blob %d\0%b" % (len(text), text) for text in {content, content.replace(b"\r\n", b"\n")}
    ]
    digests = (hashlib.new(name, blob).digest() for blob in blobs for name in ("sha1", "sha256"))
    return any(digest[:20] in hashes for digest in digests)


class Identity:
    """The user's name, e-mail and ignore list, without the credentials kept beside them."""

    def __init__(self, workspace: str, ground: AgentGround) -> None:
        self._settings = list(self._ask_git(workspace, ground))
        default = os.path.join(os.environ.get("XDG_CONFIG_HOME", "~/.config"), "git/ignore")
        ignore_file = dict(self._settings).get("core.excludesfile", default)
        ignore_file = os.path.abspath(os.path.expanduser(ignore_file))
        self._ignored = "" if ground.touches(ignore_file) else _read(ignore_file)

    @staticmethod
    def _ask_git(workspace: str, ground: AgentGround) -> Iterator[tuple[str, str]]:
        git = ground.find_program("git")
        if git is None:
            return
        # Reading the global scope runs nothing, whatever the workspace's repository says.
        command = [git, "config", "--global", "--includes", "-z", "--get-regexp", _HARMLESS_KEYS]
        try:
            answer = subprocess.run(
                command, cwd=workspace, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
            )
        except (OSError, subprocess.TimeoutExpired):
            return
        for entry in os.fsdecode(answer.stdout).split("\0")[:-1]:
            key, _, value = entry.partition("\n")
            yield key, value

    def config(self, ignore_file: str) -> str:
        lines = []
        for key, value in (
            ("include.path", "/etc/gitconfig"),
            *self._settings,
            ("core.excludesfile", ignore_file),
            # Its detached process would be ended with the call.
            ("maintenance.auto", "false"),
        ):
            section, _, name = key.partition(".")
            quoted = re.sub(r'(["\\])', r"\\\1", value).replace("\n", "\\n")
            lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
        return "".join(lines)

    def ignore_list(self, workspace: str, hidden: Iterable[str], shown: set[str]) -> str:
        """`git add -A` fails on a hidden file unless git ignores it.

        git tries every line on every file, so a name that very many hidden files have gets one
        line, with exceptions for the `shown` files that have it too.
        """
        names: list[str] = []
        left, exceptions = set(hidden), set[str]()
        shown = shown.difference(*(_named(sample, shown) for sample in SAMPLES))
        for name in FILE_NAMES if len(left) > MOST_IGNORED_BY_PATH else ():
            if len(paths := _named(name, left)) > MOST_IGNORED_BY_PATH:
                names += (name, *(f"!{other}" for other in (f"{name}/", *SAMPLES)))
                left -= {path for path in paths if os.path.isfile(path)}
                exceptions |= _named(name, shown)
        spared = (f"!{line}" for line in _patterns(workspace, exceptions))
        return "\n".join((*names, *spared, self._ignored, *_patterns(workspace, left), ""))


def _named(name: str, paths: Iterable[str]) -> set[str]:
    return {path for path in paths if fnmatch.fnmatchcase(path.rpartition("/")[2], name)}


def _patterns(workspace: str, paths: Iterable[str]) -> Iterator[str]:
    inside = (path.removeprefix(workspace) for path in paths if path.startswith(workspace + "/"))
    return (re.sub(r"([*?\[\\ ])", r"\\\1", path).replace("\n", "?") for path in inside)
