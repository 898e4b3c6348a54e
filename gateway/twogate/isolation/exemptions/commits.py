"""Finds out whether a file's bytes are committed.

The agent can write any name into an index, a tree or an object's file name. So only the content
that git really gives out counts, which the agent could have had from git anyway.
"""

import contextlib
import io
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator

from twogate.isolation import git
from twogate.isolation.inside.view import within
from twogate.isolation.paths import WritableFolders, within_any
from twogate_audit.event_loop import before_slow_step

LARGEST = 4 << 20
_TIME_LIMIT = 10
_FILE_IN_TREE = re.compile(r"100\d+ blob (\w+)\t([^\0]+)\0")
_SIZED = re.compile(rb"(\w+) blob (\d+)")
_FORMATS = re.compile(r"^\s*(objectformat\s*=\s*sha256|refstorage\s*=\s*reftable)\s*$", re.I | re.M)

Version = tuple[int, ...]


def version_of(path: str) -> Version:
    """Return what changes when a file does, or () if there is none."""
    try:
        found = os.stat(path)
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _text(path: str) -> str:
    return os.fsdecode(git.start_of(path, 1 << 20) or b"")


def head_of(directory: str) -> tuple[Version, ...]:
    """Return what changes when a git directory's HEAD comes to mean another commit."""
    return tuple(map(version_of, head_files(directory)))


def head_files(directory: str) -> list[str]:
    """Return the files that say which commit is a git directory's HEAD."""
    common = git.common_directory(directory)
    branch = _text(f"{directory}/HEAD").removeprefix("ref:").strip()
    names = (branch.replace("\0", ""), "packed-refs", "reftable/tables.list")
    return [f"{directory}/HEAD", *(f"{common}/{name}" for name in names)]


class Commits:
    """The files in each repository's HEAD. Those for which `is_likely` holds are read together."""

    def __init__(
        self, state: str, writable: Callable[[], WritableFolders], is_likely: Callable[[str], bool]
    ) -> None:
        self._state, self._writable, self._is_likely = state, writable, is_likely
        self._found: set[tuple[str, bytes]] = set()
        self._lacking: dict[tuple[str, bytes], object] = {}
        """Both go by git directory and object name. This one has the HEAD that lacked it."""

    def holds(self, checkout: str, directory: str, names: list[bytes]) -> bool:
        """Return whether bytes that git would give one of these names are committed."""
        keys = [(directory, name) for name in names]
        if self._found.isdisjoint(keys) and self._lacking.get(keys[0]) != head_of(directory):
            before_slow_step()
            head = head_of(directory)
            with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
                for blob in self._blobs(checkout, directory, {name.hex() for name in names}):
                    self._found.update((directory, name) for name in git.object_names(blob))
            self._lacking |= dict.fromkeys(keys, head)
        return not self._found.isdisjoint(keys)

    def _is_shown(self, checkout: str, directory: str) -> bool:
        """Return whether the agent can read a repository. It could link to one that it cannot."""
        top = self._writable().checkout
        folders = filter(None, (top, git.outside_directory(top, self._writable())))
        return within(checkout, top) and within_any(os.path.realpath(f"{directory}/index"), folders)

    def _blobs(self, checkout: str, directory: str, wanted: set[str]) -> Iterator[bytes]:
        program = self._writable().find_program("git")
        if program is None or not self._is_shown(checkout, directory):
            return
        with without_config(directory, self._state) as bare:

            def ask(*words: str, stdin: bytes = b"") -> bytes:
                return subprocess.run(
                    (program, f"--git-dir={bare}", "--no-replace-objects", *words),
                    input=stdin,
                    cwd=bare,
                    env={"GIT_CONFIG_NOSYSTEM": "1"},
                    capture_output=True,
                    timeout=_TIME_LIMIT,
                ).stdout

            files = _FILE_IN_TREE.findall(os.fsdecode(ask("ls-tree", "-rz", "HEAD")))
            names = {n for n, path in files if n in wanted or self._is_likely(f"{checkout}/{path}")}
            sizes = ask("cat-file", "--batch-check", stdin="\n".join(names).encode())
            small = (name for name, size in _SIZED.findall(sizes) if int(size) <= LARGEST)
            blobs = io.BytesIO(ask("cat-file", "--batch", stdin=b"\n".join(small)))
        while header := blobs.readline().split():
            if len(header) == 3:
                yield blobs.read(int(header[2]) + 1)[:-1]


@contextlib.contextmanager
def without_config(directory: str, state: str) -> Iterator[str]:
    """Lend a git directory with the same objects and refs. The real config could name programs."""
    common = git.common_directory(directory)
    formats = "\n".join(_FORMATS.findall(_text(f"{common}/config")))
    # A profile may let the agent write the temporary folder, but never the state folder.
    with tempfile.TemporaryDirectory(dir=state if os.path.isdir(state) else None) as bare:
        for name in ("objects", "refs", "packed-refs", "reftable", "shallow"):
            os.symlink(f"{common}/{name}", f"{bare}/{name}")
        for name, text in (
            ("HEAD", _text(f"{directory}/HEAD")),
            ("config", f"[core]\nrepositoryformatversion = 1\n[extensions]\n{formats}\n"),
        ):
            with open(f"{bare}/{name}", "wb") as file:
                file.write(os.fsencode(text))
        yield bare
