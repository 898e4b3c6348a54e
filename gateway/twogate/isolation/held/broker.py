"""Makes on the host the changes that a command cannot make past a mount, if they are harmless.

The paths come from the command's memory, so each is checked here as if the command had sent it.
"""

import errno
import os
import re
from pathlib import Path

from twogate.config.trust import is_trusted
from twogate.isolation import git, git_config
from twogate.isolation.agent_folders import AGENT_NAMES, WORKTREE_FOLDERS
from twogate.isolation.held import git_keys, tree
from twogate.isolation.held.change import Change
from twogate.isolation.held.hook_needs import is_needed
from twogate.isolation.held.repositories import Repositories
from twogate.isolation.held.shadows import Shadows
from twogate.isolation.inside import view
from twogate.isolation.offers import Offers
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.layout import Layout
from twogate.isolation.plan.user_git import local_config
from twogate.isolation.protected import Protected

_CONFIGS = ("config", "config.worktree")
_MAY_MOVE = {view.PINNED, view.PROTECTED, view.SHADOW, view.WRITE}
_OF_A_WORKTREE = re.compile(r"/worktrees/[^/]+/(gitdir|commondir|config\.worktree)$")


class Broker:
    """Answers the requests of one workspace's observers. See `inside.broker` for their end."""

    def __init__(
        self,
        workspace: str,
        shadows: Shadows,
        writable: WritableFolders,
        protected: Protected,
        offers: Offers,
    ) -> None:
        self._workspace, self._shadows, self._offers = workspace, shadows, offers
        self._writable, self._protected = writable, protected
        self.refused: dict[str, list[Change]] = {}
        """For each config, what the edits that were refused would have needed a yes for."""
        self.failed_hooks: dict[str, str] = {}
        """The hook that was made to fail for want of each file, until a call is told."""
        self.repositories = Repositories(workspace, self._shadows, writable, protected)
        self._moved: set[str] = set()
        """The `.git` of each checkout that has moved, which git may go on to rewrite."""

    def handle(self, layout: Layout, operation: str, path: str, source: str) -> int | None:
        """Return the system call's error number, or 0. None leaves the call to the kernel."""
        try:
            if operation == "hook":
                return self._judge_hook(layout, path, source)
            if operation == "overwrite" and (path in self._moved or path.endswith("/gitdir")):
                self._moved.discard(path)
                operation = "remove"
            if operation == "remove" and self._goes_with_its_repository(layout, path):
                return self._remove_from_repository(path)
            if operation == "mkdir" and self._is_worktrees_folder(layout, path):
                tree.make_folder(path)
                return 0
            if operation == "remove" and os.path.islink(path):
                return self._remove_link(layout, path)
            if not _is_open(layout, path):
                return None
            if operation in ("mkdir", "create"):
                return self._make(layout, path, is_folder=operation == "mkdir")
            if operation == "remove":
                return self._remove(layout, path)
            if operation != "rename":
                return None
            if source == f"{path}.lock" and os.path.basename(path) in _CONFIGS:
                return self._edit_config(layout, path, source)
            return self._rename(layout, path, source)
        except OSError as error:
            return error.errno or errno.EIO

    def _judge_hook(self, layout: Layout, path: str, source: str) -> int | None:
        hook, _, command = source.partition("\0")
        # No yes gives a credential, so a test that merely tries one would stop git for good.
        if self._offers.objection("read", path):
            command = ""
        if not is_needed(layout, self._workspace, path, hook, command):
            return None
        self.failed_hooks[path] = os.path.basename(hook)
        return errno.EACCES

    def _goes_with_its_repository(self, layout: Layout, path: str) -> bool:
        folder = os.path.dirname(path)
        if os.path.realpath(folder) != folder or os.path.basename(path) in ("", ".", ".."):
            return False
        if layout.kind_at(path) not in (view.PROTECTED, *view.WRITABLE):
            return False
        while folder != "/" and layout.kind_at(folder) == view.PROTECTED:
            folder = os.path.dirname(folder)
        is_worktrees = _OF_A_WORKTREE.search(path) and self._is_of_a_worktree_that_may_go(path)
        is_open = layout.kind_at(folder) in view.WRITABLE
        return is_open and not is_worktrees and self.repositories.let_go(path)

    def _remove_from_repository(self, path: str) -> int:
        if os.path.isdir(path) and not os.path.islink(path):
            tree.remove_if_empty(path)
        else:
            tree.remove(path)
        self._shadows.applied.append(path)
        self.repositories.note_removed(path)
        return 0

    @staticmethod
    def _is_worktrees_folder(layout: Layout, path: str) -> bool:
        in_shadow = layout.kinds.get(os.path.dirname(path)) == view.SHADOW
        return in_shadow and path.endswith(WORKTREE_FOLDERS)

    def _make(self, layout: Layout, path: str, *, is_folder: bool) -> int | None:
        if path in layout.shadowed:
            self._shadows.make(path, is_folder=is_folder)
        elif is_folder and any(view.within(each, path) for each in layout.shadowed):
            tree.make_folder(path)
        else:
            return None
        self._shadows.applied.append(path)
        return 0

    def _rename(self, layout: Layout, path: str, source: str) -> int | None:
        if path not in layout.shadowed and source not in layout.shadowed:
            return self._move_checkouts(layout, path, source)
        # Editors save by a rename. All else is left to `mv`, which copies across file systems.
        is_plain = layout.kind_at(source) == view.WRITE and source not in layout.guarded
        content = tree.read(source) if is_plain and not os.path.isdir(path) else None
        if content is None or content.kind == "link" or os.lstat(source).st_nlink > 1:
            return errno.EXDEV
        if not os.path.lexists(path):
            self._shadows.make(path, is_folder=False)
        self._shadows.of(path).copy.write("", content)
        tree.remove(source)
        self._shadows.applied.append(source)
        return 0

    def _move_checkouts(self, layout: Layout, path: str, source: str) -> int | None:
        """Move a folder that only its checkouts' own files pin. Mounts and shadows go along."""
        if not _is_open(layout, source) or not os.path.isdir(source):
            return None
        is_worktree = source in git.linked_worktrees(self._workspace)
        if not (is_worktree or self.repositories.below(source)):
            return None
        if not self.repositories.can_move(source):
            return None
        kinds = {kind for each, kind in layout.kinds.items() if view.within(each, source)}
        links = (each for each in layout.guarded if view.within(each, source))
        if kinds - _MAY_MOVE or any(map(os.path.islink, links)) or self._must_stay(source):
            return None
        if layout.kind_at(source) not in view.WRITABLE:
            return None
        if os.path.lexists(path) or path in layout.guarded or self._protected.covers(path):
            return None
        tree.move(source, path)
        markers = (f"{each}/.git" for each in self.repositories.note_moved(source, path))
        self._moved.update(filter(os.path.isfile, markers))
        self._shadows.applied += (source, path)
        return 0

    def _edit_config(self, layout: Layout, path: str, lock: str) -> int | None:
        checkouts = self.repositories.checkouts
        checkout = next((each for each in checkouts if path in git.runs_outside(each)), None)
        program, old, new = self._writable.find_program("git"), tree.read(path), tree.read(lock)
        if not (checkout and program and new) or new.kind == "link" or (old and old.kind == "link"):
            return None
        if (
            data := local_config.restored(layout, path, old.data if old else b"", new.data)
        ) is None:
            return errno.EAGAIN
        new = new._replace(data=data)
        entries = (git_keys.parse(program, each.data) if each else [] for each in (old, new))
        edit = git_keys.ConfigEdit(
            path, checkout, next(entries), next(entries), self._writable.touches
        )
        if needed := [c for c in edit.needing_consent() if not self._shadows.consents[c.token]]:
            self.refused[path] = list(dict.fromkeys((*self.refused.get(path, ()), *needed)))
            return None
        tree.overwrite(path, new._replace(kind=old.kind if old else "file"))
        local_config.follow(layout, path, data)
        tree.remove(lock)
        return 0

    def _remove(self, layout: Layout, path: str) -> int | None:
        if layout.kinds.get(path) == view.SHADOW:
            return self._remove_shadowed(layout.shadowed[path], path)
        if os.path.isdir(path):
            return self._remove_folder(layout, path)
        if not self._is_of_a_worktree_that_may_go(path):
            return None
        tree.remove(path)
        self._shadows.applied.append(path)
        return 0

    def _remove_link(self, layout: Layout, path: str) -> int | None:
        """A worktree's link to its settings stays on the host, until its folder is removed."""
        folder, name = os.path.split(path)
        if name not in AGENT_NAMES or folder not in git.linked_worktrees(self._workspace):
            return None
        if not _is_open(layout, f"{folder}/.git") or self._must_stay(folder):
            return None
        self._shadows.faults[path] = OSError("this link goes only with its worktree")
        return 0

    def _remove_shadowed(self, named: str, path: str) -> int | None:
        shadow = self._shadows.of(path)
        if not os.path.isdir(path):
            if not self._shadows.is_free(path, named, tree.read(path), None):
                return None
            self._shadows.forget(path)
            shadow.remove_file()
        elif os.listdir(shadow.copy.top):
            return errno.ENOTEMPTY
        # If a removal is held, the host keeps the folder and the sandbox an empty one.
        elif not self._shadows.apply(path, named) and not os.listdir(path):
            self._shadows.forget(path)
            tree.remove_if_empty(path)
        self._shadows.applied.append(path)
        return 0

    def _remove_folder(self, layout: Layout, folder: str) -> int | None:
        """Remove a folder that is empty but for emptied shadows, as a removed worktree's is."""
        if layout.kind_at(folder) not in view.WRITABLE or self._must_stay(folder):
            return None
        left = [os.path.join(folder, name) for name in os.listdir(folder)]
        links = [path for path in left if os.path.islink(path) and path in self._shadows.faults]
        left = [path for path in left if path not in links]
        for path in left:
            if layout.kinds.get(path) != view.SHADOW or not os.path.isdir(path):
                return errno.ENOTEMPTY
            if os.listdir(self._shadows.of(path).copy.top):
                return errno.ENOTEMPTY
        for path in left:
            self._shadows.forget(path)
            self._shadows.applied += (path + e for e in tree.Tree(path).digests(lambda *_: False))
            tree.remove(path)
        for path in links:
            del self._shadows.faults[path]
            self._shadows.forget(path)
            self._shadows.applied.append(path)
            tree.remove(path)
        tree.remove_if_empty(folder)
        self.repositories.note_removed(folder)
        return 0

    def _must_stay(self, folder: str) -> bool:
        """Whether it is the way to something that governs this workspace, or another project."""
        own = (
            path for path in git_config.obeyed([self._workspace]) if not _OF_A_WORKTREE.search(path)
        )
        links = map(os.path.realpath, self._protected.agent_links)
        needed = (self._workspace, *self._protected.fixed, *self._protected.hidden, *links, *own)
        is_project = is_trusted(Path(folder, "twogate.yaml"))
        return is_project or any(view.within(os.path.realpath(path), folder) for path in needed)

    def _is_of_a_worktree_that_may_go(self, path: str) -> bool:
        folder, name = os.path.split(path)
        if name == ".git":
            # The agent could as well make a new repository in any other folder.
            return not view.within(self._workspace, folder)
        if not _OF_A_WORKTREE.search(path):
            return False
        marker = git.read_text(f"{folder}/gitdir").strip()
        return not marker or not os.path.lexists(os.path.join(folder, marker))


def _is_open(layout: Layout, path: str) -> bool:
    """Return whether the profile lets a command change the folder that holds this real path."""
    is_real = os.path.isabs(path) and os.path.realpath(path) == path
    return is_real and layout.kind_at(os.path.dirname(path)) in view.WRITABLE
