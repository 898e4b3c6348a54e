"""Marks what a sandbox can write, so that its changes to any config there wait for a person."""

import os
from collections.abc import Collection
from pathlib import Path

from twogate.config.accepted.marks import Reach
from twogate.config.accepted.writer import Writer
from twogate.config.files import CONFIG_NAMES, moved, resolve
from twogate.config.in_use import configs_in_use
from twogate.config.settings import Settings
from twogate.config.trust import trusted_configs
from twogate.isolation import once_writable
from twogate.isolation.inside import view
from twogate.isolation.plan.layout import Layout
from twogate.isolation.protected import Protected


def mark_for(settings: Settings, protected: Protected, layout: Layout, *, serves: bool) -> Writer:
    """Return the mark of a sandbox that has this layout. `serves` says that it is a server's."""

    def is_closed(place: str) -> bool:
        is_writable = layout.kind_at(place) in view.WRITABLE
        return not is_writable or view.covering(layout.guarded, place) is not None

    once_writable.remember(settings.state_dir, layout.of_kind(view.WRITE))
    spared: list[str] = []
    for path in (*protected.config_read_only, *(protected.with_links() if serves else ())):
        real, links = resolve(path)
        if all(map(is_closed, places := [real, *(place for place, _ in links)])):
            spared += (path, *places)
    return writer_of(settings, layout.of_kind(view.WRITE), spared)


def writer_of(settings: Settings, folders: Collection[str], spared: Collection[str] = ()) -> Writer:
    """Return a mark for processes that can write these real folders, less the `spared` paths."""
    roots: tuple[str, ...] = ()
    if file := settings.policy.config:
        named, real = os.path.abspath(file.parent), os.path.realpath(file.parent)
        roots = tuple(moved(os.path.abspath(each), named, real) for each in settings.policy.paths)
    reach = Reach(tuple(folders), tuple(spared), roots)

    def configs() -> dict[Path, Collection[str]]:
        # A config that is out of reach may still name policies that are not.
        known = (*trusted_configs(), *configs_in_use(), settings.workspace / CONFIG_NAMES[0])
        found = dict.fromkeys(known, ())
        return {**found, **({settings.file: roots} if settings.file else {})}

    return Writer(settings.state_dir, reach, configs)
