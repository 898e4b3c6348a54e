"""Makes the copies of git's config files and ignore lists that a sandbox gets."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from twogate.isolation import git, git_config
from twogate.isolation.git_config import Entry, Setting
from twogate.isolation.inside import view
from twogate.isolation.paths import WritableFolders, opened
from twogate.isolation.plan.git_ignore import hidden_from_git
from twogate.isolation.plan.layout import GIT_COPIES, Layout
from twogate.isolation.plan.user_git import signing
from twogate.isolation.plan.user_git.credentials import without_credentials
from twogate_audit.atomic import atomic_write

_LARGEST = 1 << 20


class Copies:
    """The texts of one plan, by the paths that they will have in the sandbox."""

    def __init__(self, layout: Layout, writable: WritableFolders) -> None:
        self._layout, self._writable = layout, writable
        self._ignore_list = hidden_from_git(writable.checkout, layout)
        self.texts: dict[str, str] = {}
        self.originals: dict[str, str] = {}
        """The text of each config file that was copied, by its path."""

    def add(self, name: str, text: str) -> str:
        self.texts[path := GIT_COPIES + os.path.abspath(name)] = text
        return path

    def config(self, file: str) -> str:
        """Copy a config file and all that it includes. Return the copy's path."""
        if file not in self.originals:
            text = self.originals[file] = git.read_text(file)
            entries, bad_line = git_config.parse(text)
            copy = git_config.as_text(self.adapted(entries, file))
            # git must stop where it would outside.
            self.add(file, "\n" * (bad_line - 1) + "!\n" if bad_line else copy)
        return GIT_COPIES + os.path.abspath(file)

    def adapted(self, entries: Iterable[Entry], file: str) -> Iterator[Entry]:
        """Yield a file's settings as a sandbox gets them."""
        for entry in without_credentials(tuple(entries)):
            path = git_config.path_in(entry.value, "")
            if entry.is_include:
                yield self._include(entry, file)
            elif entry.key == "core.excludesfile":
                yield entry._replace(value=self.ignore_file(path))
            elif entry.key in signing.PUBLIC_FILES and os.path.isabs(path):
                yield entry._replace(value=self.add(path, self._text_of(path)))
            elif script := signing.stand_in(entry):
                yield entry._replace(value=self.program(script))
            # It would take git past Twogate's own proxy, which is the only way out.
            elif self._layout.keeps_git_proxy or entry.name != "proxy":
                yield entry

    def _include(self, entry: Entry, file: str) -> Entry:
        included = git_config.included_by(Setting(entry, file, False))
        is_a_link_away = "/../" in included
        copy = self.config(os.path.realpath(included) if is_a_link_away else included)
        condition = entry.subsection
        if condition and (here := re.match(r"(gitdir(?:/i)?:)\./", condition)):
            folder = re.sub(r"([*?\[\\])", r"\\\1", os.path.dirname(os.path.realpath(file)))
            condition = f"{here[1]}{folder}/{condition[here.end() :]}"
        return entry._replace(subsection=condition, value=copy)

    def ignore_file(self, file: str) -> str:
        """Copy an ignore list, and add the hidden files to it."""
        if file and not os.path.isabs(file):
            return file
        before, after = self._ignore_list
        name = file if file and file != os.devnull else "/no-ignore-list"
        return self.add(name, "\n".join((before, self._text_of(name), after)))

    def _text_of(self, file: str) -> str:
        """Read a file that is not protected, so that the agent may have made it a link."""
        if not self._writable.touches(file):
            return git.read_text(file)
        with contextlib.suppress(OSError), opened(file, git.READ_FLAGS) as descriptor:
            real = os.readlink(path := f"/proc/self/fd/{descriptor}")
            if self._layout.kind_at(real) in view.SHOWN and os.path.exists(real):
                git.read_text(real)  # only to make it an input of the plan
                return os.fsdecode(git.start_of(path, _LARGEST) or b"")
        return ""

    def program(self, script: str) -> str:
        """Add a script, and return its path."""
        return self.add(f"/program-{hashlib.sha256(os.fsencode(script)).hexdigest()[:12]}", script)

    def write(self, folder: Path) -> None:
        """Bring the host's folder up to date. Running sandboxes see that at once."""
        for path, text in self.texts.items():
            file, data = f"{folder}{path.removeprefix(GIT_COPIES)}", os.fsencode(text)
            if git.start_of(file, len(data) + 1) != data:
                os.makedirs(os.path.dirname(file), exist_ok=True)
                mode = 0o700 if text.startswith("#!") else 0o600
                with atomic_write(Path(file), mode=mode, sync=False) as draft:
                    draft.write(data)
