"""One config's accepted copy, and the rule that tells a user's change from an agent's."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from twogate.config.accepted.merge import carried_over
from twogate.config.files import CONFIG_NAMES, Entry, Files, Reading, is_within
from twogate.config.values import read_file
from twogate.errors import ConfigError

_LARGEST_MERGED = 1 << 20
_SAVE_TAKES = 0.1
"""Seconds for which an editor's save may leave a file empty or missing."""

Exposure = Callable[[Iterable[str]], bool]
"""Whether an agent may have written one of these places since the copy was last compared."""


def own_files(config: str) -> list[str]:
    beside = (os.path.join(os.path.dirname(config), name) for name in CONFIG_NAMES[1:])
    return list(dict.fromkeys((config, *beside)))


def policy_roots(config: str, files: Files) -> set[str] | None:
    """The `policy.paths` of a config and its overrides, or None if they cannot be told."""
    roots: set[str] = set()
    is_usual = os.path.basename(config) == CONFIG_NAMES[0]
    try:
        for file in map(Path, own_files(config)[: 1 + is_usual]):
            top = read_file(file, files) if files.exists(file) else None
            policy = top.entries().get("policy") if top else None
            paths = policy.entries().get("paths") if policy else None
            if paths and not paths.is_null:
                roots.update(str(value.path()) for value in paths.items())
    except ConfigError:
        return None
    return roots


@dataclass
class Copy:
    """The files that decide, and how the tree was last seen to differ from them."""

    config: str
    roots: set[str] = field(default_factory=set)
    accepted: dict[str, Entry] = field(default_factory=dict)
    waiting: dict[str, Entry | None] = field(default_factory=dict)
    """What the tree holds in place of an accepted entry."""
    gone: set[str] = field(default_factory=set)
    """What the user removed along with the config. It holds until the config is back."""
    _named: tuple[object, set[str] | None] = field(default=(None, None), compare=False)

    @classmethod
    def of_tree(cls, config: str, roots: Collection[str] = ()) -> "Copy":
        """Take the files as they stand."""
        reading = Reading()
        for path in own_files(config):
            reading.add_file(path)
        copy = cls(config, accepted=reading.entries)
        copy.add_roots({*roots, *(copy.named_roots() or ())})
        return copy

    @property
    def tops(self) -> list[str]:
        return [*own_files(self.config), *sorted(self.roots)]

    @property
    def places(self) -> set[str]:
        """Whoever can write none of these, nor below them, cannot change the files."""
        linked = (entry for entry in self.accepted.values() if entry.links)
        return {*self.tops, *(place for entry in linked for place in entry.places)}

    def files(self, named: Path) -> Files:
        """The accepted files, for a reader that knows the config by that name."""
        folder = os.path.abspath(named.parent), os.path.dirname(self.config)
        return Files(dict(self.accepted), frozenset(self.tops), folder)

    def duplicate(self) -> "Copy":
        accepted, waiting = dict(self.accepted), dict(self.waiting)
        return replace(
            self, roots={*self.roots}, accepted=accepted, waiting=waiting, gone={*self.gone}
        )

    def named_roots(self) -> set[str] | None:
        version = [self.accepted.get(path) for path in own_files(self.config)]
        if self._named[0] != version:
            files = Files(self.accepted, own_files(self.config))
            self._named = version, policy_roots(self.config, files)
        return self._named[1]

    def add_roots(self, roots: Collection[str]) -> None:
        """A folder that the user has newly named is taken as it stands."""
        for root in sorted({*roots} - self.roots):
            (reading := Reading()).add_policies(root)
            new = {p: entry for p, entry in reading.entries.items() if p not in self.waiting}
            self.accepted = new | self.accepted
            self.roots.add(root)

    def drop_roots(self, in_use: Collection[str]) -> None:
        """Let go of the folders that neither the config nor a running gateway names."""
        if (named := self.named_roots()) is None:
            return
        for root in self.roots - named - {*in_use}:
            if not any(is_within(path, root) for path in self.waiting):
                self.roots.remove(root)
                with contextlib.suppress(KeyError):
                    del self.accepted[root]
                self.accepted = {p: e for p, e in self.accepted.items() if self.covers(p)}

    def covers(self, path: str) -> bool:
        return any(is_within(path, top) for top in self.tops)

    def read_tree(self, is_exposed: Exposure) -> dict[str, Entry]:
        """Read the tree, without going through a link that an agent has made."""

        def follows(path: str, link: Entry) -> bool:
            kept, seen = self.accepted.get(path), self.waiting.get(path)
            if kept and kept.links == link.links:
                return True
            return not (seen and seen.links == link.links) and not is_exposed((path, *link.places))

        reading = Reading(follows)
        for path in own_files(self.config):
            reading.add_file(path)
        for root in sorted(self.roots):
            reading.add_policies(root)
        return reading.entries

    def compare(self, is_exposed: Exposure) -> None:
        """Accept what the user has changed in the tree, and let all other changes wait."""
        tree = self.read_tree(is_exposed)
        if any(self._may_be_mid_save(path, tree, is_exposed) for path in self._changed(tree)):
            time.sleep(_SAVE_TAKES)
            tree = self.read_tree(is_exposed)
        changed = self._changed(tree)
        # An agent's file tools run outside every sandbox, and would write through its links.
        tainted = {path for path, seen in self.waiting.items() if self.is_detour(path, seen)}
        is_config_gone = self.config in self.accepted and self.config not in tree
        for path in changed:
            found, kept = tree.get(path), self.accepted.get(path)
            if found == kept or (found and kept and _lost_a_name(kept, found)):
                self.take(path, found)
            elif is_exposed(_places(path, found, kept)) or (
                found and not tainted.isdisjoint(map(str, (path, *Path(path).parents)))
            ):
                self._hold(path, found)
            elif found is None and kept and is_config_gone:
                self.waiting[path] = None
                self.gone.add(path)
            else:
                self._take_edit(path, found)
        if self.gone and self.config not in self.waiting:
            # By bringing back the config alone, an agent must not end the rules that went with it.
            if is_exposed([self.config]):
                self.gone.clear()
            self.forget_gone()
        self.add_roots(self.named_roots() or ())

    def _changed(self, tree: dict[str, Entry]) -> list[str]:
        seen = self.accepted | self.waiting
        return sorted(path for path in tree.keys() | seen if tree.get(path) != seen.get(path))

    def _may_be_mid_save(self, path: str, tree: dict[str, Entry], is_exposed: Exposure) -> bool:
        found, kept = tree.get(path), self.accepted.get(path)
        is_blank = not found or (found.kind == "file" and not found.data)
        return is_blank and bool(kept and kept.data) and not is_exposed(_places(path, found, kept))

    def is_detour(self, path: str, found: Entry | None) -> bool:
        """Whether this is more than other content: a new link of either kind, or no plain file."""
        kept = self.accepted.get(path) or Entry("file", path)
        return found is not None and (
            found.kind != "file" or found.links != kept.links or found.names > kept.names
        )

    def _take_edit(self, path: str, found: Entry | None) -> None:
        """Of an edit to a file that an agent has changed, take only the user's own lines."""
        seen, kept = self.waiting.get(path), self.accepted.get(path)
        if found is None or seen is None:
            self.take(path, found)
            return
        merged = None
        if kept and kept.kind == found.kind == "file" and seen.data:
            merged = carried_over(Path(path), seen.data, found.data, kept.data)
        if merged is not None:
            self.take(path, Entry.of(merged, found.real, found.links, found.names))
        self.note(path, found)

    def take(self, path: str, entry: Entry | None) -> None:
        """Accept this entry."""
        self.waiting.pop(path, None)
        self.gone.discard(path)
        self.accepted.pop(path, None)
        if entry:
            self.accepted[path] = entry

    def note(self, path: str, found: Entry | None) -> None:
        """Record what the tree holds, without accepting it."""
        if found != self.accepted.get(path):
            self._hold(path, found)

    def _hold(self, path: str, found: Entry | None) -> None:
        # The content serves only to tell a later edit apart.
        if found and (path not in self.accepted or len(found.data) > _LARGEST_MERGED):
            found = replace(found, data=b"")
        self.waiting[path] = found
        self.gone.discard(path)

    def forget_gone(self) -> None:
        for path in tuple(self.gone):
            self.take(path, None)


def _places(path: str, *entries: Entry | None) -> list[str]:
    return [path, *(place for entry in entries if entry for place in entry.places)]


def _lost_a_name(kept: Entry, found: Entry) -> bool:
    return found.names < kept.names and replace(found, names=kept.names) == kept
