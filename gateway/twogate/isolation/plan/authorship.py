"""Works out which files with a secret's name one sandbox wrote, so that they stay open.

The user may save a file at any moment. So a file is the sandbox's only if the observer saw it
made, and its change time, which no program can set, is still the one that the sandbox left.
"""

import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from twogate.isolation.exemptions.verdicts import read_whole
from twogate.isolation.inside import view
from twogate.isolation.inside.channel import Message
from twogate.isolation.inside.file_status import FileStatus, status_of
from twogate.isolation.plan.layout import Layout
from twogate.isolation.secrets import Secrets
from twogate.masking import finder

_OPENING = ("write", "overwrite")
_MOST_FILES = 500_000


def _masked(layout: Layout) -> set[int]:
    """Return the inodes that a layout hides, each as `FileStatus` gives it."""
    identities = (layout.mounts[path].identity for path in layout.of_kind(view.SECRET))
    return {device << 64 | number for device, number in filter(None, identities)}


class Authorship:
    """Follows one sandbox's changes. `settle` turns them into exemptions."""

    def __init__(self, secrets: Secrets, layout: Layout) -> None:
        self._secrets, self._exemptions, self._layout = secrets, secrets.exemptions, layout
        self._left: dict[int, int] = {}
        """The change time of each inode that holds only what the sandbox wrote or could read."""
        self._writing: dict[int, str] = {}
        """The path of each such inode that is still open for writing."""
        self._was_shown_secret = self._met_secret = False
        self._unaware: set[int] | None = None
        """If a process that met a secret may be alive, the commands that have begun since."""
        self._is_unobserved = self._has_ended = self.is_closed = False
        # A plan may run in a thread while changes arrive, so these only count up.
        self._changes = self._git_changes = self._moves = 0
        self._settled = (0, 0, 0)
        self._exemptions.suspects.add(self)

    @property
    def is_due(self) -> bool:
        return self._is_unobserved or self._changes != self._settled[0]

    @property
    def may_have_committed(self) -> bool:
        # A server writes all the time, and that must not spoil a commit of the user's.
        has_changed_git = self._git_changes != self._settled[1]
        return self._is_unobserved or has_changed_git or (self._has_ended and self.is_due)

    @property
    def may_have_smuggled(self) -> bool:
        may_have_linked = self._met_secret and self.is_due
        return self._is_unobserved or may_have_linked or self._moves != self._settled[2]

    def begin(self, command: int, given: Iterable[str], *, observed: bool, is_alone: bool) -> None:
        """Note that a command starts, with these arguments and values of variables."""
        text = os.fsencode("\n".join(given))
        is_given = any(value in text for value in finder.current().values)
        self._was_shown_secret |= is_given or self._layout.shows_secrets
        if self._met_secret:
            # What was running may know that secret. This command will find it hidden.
            self._moves += self.is_due
            self._left, self._writing, self._unaware, self._met_secret = {}, {}, set(), False
        if is_alone:
            self._unaware = None
        elif self._unaware is not None:
            self._unaware.add(command)
        self._is_unobserved, self._has_ended = not observed, False

    def follow(self, layout: Layout) -> None:
        """Note a new layout. What it hides anew was open to whatever is running."""
        self._met_secret |= not _masked(layout) <= _masked(self._layout)
        self._was_shown_secret |= layout.shows_secrets
        self._layout = layout

    def less_unfinished(self, layout: Layout) -> Layout:
        """Return the layout without masks on the files that the sandbox is still writing."""
        identities = ((path, layout.mounts[path].identity) for path in layout.of_kind(view.SECRET))
        own = {path for path, at in identities if at and at[0] << 64 | at[1] in self._writing}
        if not own:
            return layout
        return replace(layout, mounts={p: m for p, m in layout.mounts.items() if p not in own})

    def end(self) -> None:
        """Note that a command has finished, and so the observer watches its files no longer."""
        self._has_ended = True
        for inode in tuple(self._writing):
            self._note_closed(inode, None)

    def hand_over(self, successor: "Authorship") -> "Authorship":
        """Close this, and return what follows the running sandbox under a new config."""
        successor._was_shown_secret = self._was_shown_secret or self._met_secret  # noqa: SLF001 - same class
        successor._is_unobserved = self._is_unobserved  # noqa: SLF001 - same class
        self.close()
        return successor

    def close(self) -> None:
        self.end()
        self.is_closed = True

    def record(self, message: Message) -> None:
        """Take in one of the observer's messages."""
        for event in message["events"] if message["type"] == "changes" else ():
            self._changes += 1
            if "names" in event:
                self._record_change(event["names"], message["command"])
                continue
            for inode, found in event["closed"]:
                self._note_closed(inode, found and FileStatus(*found))
            for inode in event["shared"]:
                self._forget(inode)

    def _note_closed(self, inode: int, found: FileStatus | None) -> None:
        # The observer cannot find a file that was moved while it was open.
        if (path := self._writing.pop(inode, None)) is not None:
            found = found or status_of(path)
            if found and found.inode == inode:
                self._left[inode] = found.changed

    def _forget(self, inode: int) -> None:
        self._left.pop(inode, None)
        self._writing.pop(inode, None)

    def _record_change(self, names: list[list[Any]], command: int) -> None:
        (_, source, earlier, _), (how, path, _, later) = names[0], names[-1]
        was, now = earlier and FileStatus(*earlier), later and FileStatus(*later)
        is_own = how == "overwrite" or (self.is_known(was) if was else how == "write")
        is_own &= self._unaware is None or command in self._unaware
        is_open = how in _OPENING or bool(was and was.inode in self._writing)
        self._git_changes += ".git" in path
        self._moves += source != path and self._may_hold_package(path, source)
        for _, name, before, _ in names:
            if before:
                self._note_existing(name, found := FileStatus(*before))
                self._forget(found.inode)
        if now and is_own and stat.S_ISREG(now.mode) and len(self._left) < _MOST_FILES:
            if is_open:
                self._writing[now.inode] = path
            else:
                self._left[now.inode] = now.changed

    def _may_hold_package(self, path: str, source: str) -> bool:
        """Return whether a move brings something in among the dependencies."""
        among = self._exemptions.is_among_dependencies
        return among(f"{path}/-/-") and not among(f"{source}/-")

    def is_known(self, found: FileStatus) -> bool:
        """Return whether a file is as the sandbox left it, or as it was when it was found open."""
        return found.inode in self._writing or found.changed in (
            self._left.get(found.inode),
            self._exemptions.open_at.get(found.inode % (1 << 64)),
        )

    def _note_existing(self, path: str, found: FileStatus) -> None:
        """Note a secret that the user has just saved, and that the command may be taking away."""
        if stat.S_ISREG(found.mode) and self._secrets.is_named(path) and not self.is_known(found):
            self._met_secret |= not self._exemptions.is_among_dependencies(path)

    def settle(self, named_files: Mapping[str, str]) -> None:
        """Exempt what the sandbox has written. `named_files` maps secrets' names to real paths."""
        counts = self._changes, self._git_changes, self._moves
        layout, masked, written = self._layout, _masked(self._layout), []
        among = self._exemptions.is_among_dependencies
        # Dependencies come last, since one of them may be a link to a secret that is new.
        for named, path in sorted(named_files.items(), key=lambda each: among(each[0])):
            if not (found := status_of(path)) or found.inode in self._writing:
                continue
            if self._left.get(found.inode) == found.changed:
                written.append((path, found))
            # Judging it marks it as hidden, while this sandbox is still a suspect.
            elif not self._secrets.is_exempt(path, named) and found.inode not in masked:
                is_shown = layout.kind_at(path) in (*view.SHOWN, view.SECRET)
                self._met_secret |= is_shown and stat.S_ISREG(found.mode)
        for path, found in written:
            if self._was_shown_secret or self._met_secret:
                self._forget(found.inode)
            elif (read := read_whole(path)) and read[0][-1] == found.changed:
                self._exemptions.note_written(path, *read)
                del self._left[found.inode]
        self._settled = counts
        if self._has_ended:
            self._is_unobserved = self._has_ended = False
