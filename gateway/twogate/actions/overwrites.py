"""Digests the files that a call would overwrite or remove, so an approval can be bound to them."""

import os
import re
import stat
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import islice, pairwise
from pathlib import Path

from twogate.isolation.git import READ_FLAGS
from twogate.masking import texts_in
from twogate.model import Action, JsonObject, Overwrites
from twogate_audit.event_loop import before_slow_step

_MOST_BYTES, _MOST_ENTRIES = 64 << 20, 100_000
# Build tools rewrite these folders all the time, and can make them again.
_GENERATED = frozenset(
    {"build", "_build", "dist", "target", "node_modules", ".venv", "venv", ".tox", "__pycache__"}
    | {".cache", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".gradle", ".next", "htmlcov"}
)
_DISCARDING = re.compile(r"--(?:hard|force|discard-changes|reset)|-[a-z]*f[a-zA-Z]*")
_GIT_PATTERN = re.compile(r":.*|.*[*?[].*")
_DESTROYERS = ("rm", "mv", "cp", "sed", "perl", "truncate", "shred", "unlink")
_LOG = ".log"
_MOST_NAMES = 1000
_INTERPRETER = re.compile(r"(?:python|pypy|node|deno|bun|ruby|perl|php|lua|uv|npx|[gm]?awk)[\d.]*")
_PATH_LIKE = re.compile(r"[\w./~@+-]{1,1024}")


def overwrites(
    arguments: JsonObject, actions: Sequence[Action], workspace: Path
) -> Overwrites | None:
    """Return their present state, or None if the call only adds to files or writes nothing."""
    writes = [action for action in actions if action.kind == "write" and not action.only_adds]
    commands = [action for action in actions if action.kind == "exec"]
    discarded = {path for command in commands for path in _discarded_by_git(command, workspace)}
    paths, is_command = sorted({one.facts["path"] for one in writes} | discarded), bool(commands)
    guessed = _possibly_overwritten(arguments, actions, workspace)
    if not (paths or guessed):
        return None
    files = _files([path for path in paths if not (is_command and path.endswith(_LOG))])
    folders = [path for path in sorted({*paths, *guessed}) if os.path.isdir(path)]
    kept = [path for path in folders if not _is_generated(Path(path), workspace)]
    # Guessed files go into the folders' digest, which an approval for the whole session stops
    # checking after its first run.
    others = _files([path for path in guessed if not path.endswith(_LOG)])
    return Overwrites(files, _folders(kept, others), by_file_tool=not (is_command or folders))


def written_files(actions: Sequence[Action]) -> Overwrites:
    """Return the state of the files that a call wrote, once it has run."""
    paths = sorted({action.facts["path"] for action in actions if action.kind == "write"})
    if paths:
        before_slow_step()
    return Overwrites(_files(paths))


def _discarded_by_git(command: Action, workspace: Path) -> list[str]:
    """Return the paths where git would discard uncommitted work, which has no `write` action."""
    facts = command.facts
    name, args = facts.get("subcommand") if facts["program"] == "git" else None, facts["args"]
    can_force = name in ("reset", "checkout", "switch", "checkout-index", "read-tree")
    if name == "clean" or (can_force and any(map(_DISCARDING.fullmatch, args))):
        return [str(workspace)]
    if name not in ("checkout", "restore", "rm"):
        return []
    if any(map(_GIT_PATTERN.fullmatch, args)):
        return [str(workspace)]
    moves = (value for flag, value in pairwise(facts["argv"]) if flag == "-C")
    folder = os.path.join(facts["cwd"] or workspace, *moves)
    named = (os.path.join(folder, arg) for arg in args if name == "checkout")
    return [os.path.realpath(path) for path in named if os.path.lexists(path)]


def _possibly_overwritten(
    arguments: JsonObject, actions: Sequence[Action], workspace: Path
) -> list[str]:
    """Guess what a command may overwrite where it cannot be followed, as in `find | xargs rm`."""
    paths: set[str] = set()
    if any(map(_is_inline_script, actions)):
        paths.update(filter(os.path.isfile, named_files(arguments, actions, str(workspace))))
    destroys = any(
        one.facts.get("program") in _DESTROYERS and not one.facts.get("read_only")
        for one in actions
    )
    if destroys and any(one.kind == "opaque" for one in actions):
        paths.update(one.facts["path"] for one in actions if one.kind == "read")
    return sorted(paths)


def _is_generated(folder: Path, workspace: Path) -> bool:
    inside = folder.is_relative_to(workspace)
    names = folder.relative_to(workspace).parts if inside else [folder.name]
    return not _GENERATED.isdisjoint(names)


def _files(paths: Sequence[str]) -> tuple[str, ...]:
    """Digest files by content, so that saving one unchanged is no change, or if large by stat."""
    found, budget = [], _MOST_BYTES
    for path in paths:
        try:
            about = os.lstat(path)
        except OSError:
            continue
        if stat.S_ISREG(about.st_mode):
            # Files under /proc claim to be empty, and reading one can have effects.
            content = "empty" if not about.st_size else None
            if 0 < about.st_size <= budget:
                content, budget = _content(path, about), budget - about.st_size
            found.append(f"{path}\0{content or (_stamp(about), about.st_ctime_ns)}")
    return tuple(found)


def _content(path: str, about: os.stat_result) -> str | None:
    with suppress(OSError), open(os.open(path, READ_FLAGS), "rb") as file:
        if os.path.samestat(about, os.fstat(file.fileno())):
            return sha256(file.read(about.st_size + 1)).hexdigest()
    return None


def _folders(roots: Sequence[str], files: Sequence[str]) -> str | None:
    """Return one digest of `files`, and of the names, sizes and times below `roots`."""
    digest, queue, left = sha256(os.fsencode("\0".join(files))), deque(roots), _MOST_ENTRIES
    while queue and left:
        entries = []
        with suppress(OSError), os.scandir(queue.popleft()) as listing:
            entries = sorted(islice(listing, left), key=lambda entry: entry.name)
        left -= len(entries)
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    # Even `git status` rewrites the index, but only a commit moves a branch.
                    below = f"{entry.path}/refs" if entry.name == ".git" else entry.path
                    queue += [] if entry.name in _GENERATED else [below]
                elif not entry.name.endswith(_LOG):
                    stamp = _stamp(entry.stat(follow_symlinks=False))
                    digest.update(os.fsencode(f"{entry.path}\0{stamp}\0"))
    return digest.hexdigest() if roots or files else None


def _stamp(about: os.stat_result) -> tuple[int, int, int]:
    return about.st_ino, about.st_size, about.st_mtime_ns


def is_interpreter(action: Action) -> bool:
    """Whether the action runs an interpreter, such as python or node."""
    return bool(_INTERPRETER.fullmatch(action.facts.get("program") or ""))


def _is_inline_script(action: Action) -> bool:
    """Whether it runs code that is in the command, as an argument or on standard input."""
    args = action.facts.get("args") or ["-"]
    return is_interpreter(action) and not {"-", "-c", "-e", "--eval"}.isdisjoint(args)


def named_files(arguments: JsonObject, actions: Sequence[Action], workspace: str) -> list[str]:
    """Return each word of the arguments as a workspace path: a script may write any of them."""
    names = dict.fromkeys(n for text in texts_in(arguments) for n in _PATH_LIKE.findall(text))
    starts = dict.fromkeys((workspace, *(each.facts.get("cwd") or workspace for each in actions)))
    joined = (os.path.join(start, name) for name in names for start in starts)
    named = map(os.path.realpath, islice(joined, _MOST_NAMES * len(starts)))
    return [path for path in named if path.startswith(workspace + os.sep)]
