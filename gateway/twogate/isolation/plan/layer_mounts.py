"""Puts a project's layer, and the user's settings files, into a layout."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from twogate.isolation.inside import view
from twogate.isolation.paths import within_any
from twogate.isolation.plan.layout import Layout, Mount, mount_of


@dataclass(frozen=True)
class LayerMounts:
    """The mounts, by their real paths, with the host's links that lead to them."""

    folders: Mapping[str, Mount] = field(default_factory=dict)
    files: Mapping[str, Mount] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    python: str = "/usr"
    """The installation that the observer runs from."""

    def show(self, layout: Layout, granted: Collection[str]) -> list[str]:
        """Add the folders. Return the overlays, which are left as the host's until `finish`.

        In between, secrets are hidden in them as in any folder that is shown.
        """
        overlays = []
        for path, mount in self.folders.items():
            if path in granted or not _has_room(layout, path):
                continue
            if mount.overlay:
                overlays.append(path)
                for below in layout.of_kind(view.READ):
                    if view.within(below, path) and below not in granted:
                        del layout.mounts[below]
            layout.mounts[path] = Mount(view.READ) if mount.overlay else mount
        if within_any(self.python, self.folders) and (own := mount_of(self.python, view.READ)):
            layout.mounts.setdefault(self.python, own)
        return overlays

    def finish(self, layout: Layout, overlays: list[str], granted: Collection[str]) -> None:
        for path in overlays:
            if layout.mounts[path].kind == view.READ:
                layout.mounts[path] = self.folders[path]
        for path, mount in self.files.items():
            is_masked = path in layout.mounts and layout.mounts[path].kind == view.SECRET
            if path not in granted and (is_masked or _has_room(layout, path)):
                layout.mounts[path] = mount
        layout.links.update(self.links)
        # An overlay has the host's links already.
        for link in [link for link in layout.links if within_any(link, overlays)]:
            del layout.links[link]


def _has_room(layout: Layout, path: str) -> bool:
    """A read-only folder of the host's has no room for a new mount point."""
    kind = layout.kind_at(path)
    return kind in (view.ABSENT, view.PRIVATE) or (kind == view.READ and os.path.exists(path))
