"""Changes to several files, planned in memory so that they are shown and written together."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from twogate.config.accepted.changes import editing
from twogate.config.documents import Document, SettingsFile
from twogate.config.edit import save_at, save_bytes
from twogate.config.folders import user_config
from twogate.config.openings import Opening
from twogate.config.tracked_files import ask_git, checkout_of, is_tracked
from twogate.errors import UsageError


class EditPlan:
    """The files that a run of `init` has read or changed in memory, and its notes for the user."""

    def __init__(self, config: Path) -> None:
        self.config, self.root = config, config.parent
        self.for_user = config == user_config()
        """Whether it sets up all of the user's projects, and no single one."""
        self.notes: list[str] = []
        self.openings: list[Opening] = []
        """What to open in the project once the files are written."""
        self.own: set[str] = set()
        """The real paths of Twogate's own files. The rest are an agent's, or git's."""
        self._documents: dict[str, Document] = {}

    @property
    def changes(self) -> list[Document]:
        """The documents that differ from their files."""
        return [document for document in self._documents.values() if document.changed]

    def settings(self, path: Path) -> SettingsFile:
        """An agent's settings file, with the changes planned so far."""
        document = self._documents.get(real := os.path.realpath(path))
        if not isinstance(document, SettingsFile):
            document = self._documents[real] = SettingsFile(path)
        return document

    def readable_settings(self, *paths: Path) -> list[SettingsFile]:
        """Those of these settings files that exist and that this user may read."""
        return [self.settings(path) for path in paths if os.access(path, os.R_OK)]

    def document(self, path: Path, *, own: bool = True) -> Document:
        """A text file, with the changes planned so far. `own` says that it is Twogate's."""
        if (real := os.path.realpath(path)) not in self._documents:
            if os.path.exists(path) and not os.path.isfile(path):
                raise UsageError(f"{path} is not an ordinary file")
            self._documents[real] = Document(path)
        if own:
            self.own.add(real)
        return self._documents[real]

    def is_shared(self, path: Path) -> bool:
        """Whether git would hand a change of this file to other people."""
        real = Path(os.path.realpath(path))
        tracked = is_tracked(path) or (real.is_relative_to(self.root) and is_tracked(real))
        return path.exists() and tracked

    def came_with_clone(self, path: Path) -> bool:
        """Whether this file of the project is tracked, and so may be someone else's work."""
        return path.is_relative_to(self.root) and self.is_shared(path)

    def keep_out_of_git(self, path: Path) -> None:
        """Plan to list the path in the repository's info/exclude."""
        checkout = checkout_of(self.root)
        if checkout is None or not path.is_relative_to(checkout):
            return
        if not (exclude := ask_git(checkout, "rev-parse", "--git-path", "info/exclude")):
            self.note(f"Git could not be asked, so keep {path} out of it yourself.")
            return
        pattern = re.sub(r"([*?\[\\ ])", r"\\\1", path.relative_to(checkout).as_posix())
        self.document(checkout / exclude, own=False).add_line(f"/{pattern}")

    def note(self, text: str) -> None:
        """Add a line to show the user beside the changes."""
        if text not in self.notes:
            self.notes.append(text)

    def shown(self, path: Path) -> str:
        """The path as it is shown: relative, if it is in the project."""
        is_inside = path.is_relative_to(self.root) and not self.for_user
        return str(path.relative_to(self.root) if is_inside else path)

    def apply(self) -> None:
        """Write all the changes or none. Raises UsageError if a file changed after it was read."""
        changes = self.changes
        for document in changes:
            if content(document.path) != document.original:
                raise UsageError(f"{document.path} changed meanwhile, so nothing was written")
        private = {document.path for document in changes if document.private}
        self.write({document.path: document.encoded for document in changes}, private)

    def write(self, contents: Mapping[Path, bytes | None], private: set[Path]) -> None:
        """As `write_all`. These edits are the user's, so they take force, and no others do."""
        edits = {path: (content(path), data) for path, data in contents.items()}
        # An agent's process may have changed a file since its new text was made from it.
        read = (each for each in self.changes if each.path in contents)
        edits |= {each.path: (each.original, contents[each.path]) for each in read}
        with editing(self.config, edits, all_in_tree=True) as places:
            write_all(contents, private, places)


def content(path: Path) -> bytes | None:
    """A file's bytes, or None if it does not exist."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error


def missing_folders(path: Path) -> list[Path]:
    """The folders that writing this path would make."""
    return [folder for folder in path.parents if not os.path.lexists(folder)]


def write_all(
    contents: Mapping[Path, bytes | None],
    private: set[Path],
    places: Mapping[Path, str | None] | None = None,
) -> None:
    """Write every file or none. None removes a file. `places` fixes the real paths of some."""
    places = places or {}
    done: dict[Path, bytes | None] = {}
    folders = [folder for path in contents for folder in missing_folders(path)]
    try:
        for path, data in contents.items():
            before = content(path)
            _write(path, data, path in private, places.get(path))
            done[path] = before
    except BaseException:
        for path, data in done.items():
            _write(path, data, not path.exists(), places.get(path))
        remove_if_empty(folders)
        raise


def remove_if_empty(folders: list[Path]) -> None:
    """Remove those of these folders that are empty, the deepest first."""
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _write(path: Path, data: bytes | None, private: bool, place: str | None) -> None:
    if place:
        save_at(place, data, private=private)
        return
    if data is not None:
        save_bytes(path, data, private=private)
        return
    try:
        path.resolve().unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path} cannot be removed: {error.strerror}") from error
