"""Tries a layer's overlays on the user's own folders, with a scratch layer."""

import contextlib
import os
import tempfile
from pathlib import Path

from twogate.config.settings import Settings
from twogate.isolation.layers.overlays import Overlays
from twogate.isolation.layers.places import Place, PlaceFinder
from twogate.isolation.layers.store import LayerStore
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.private_folders import remove_tree
from twogate.isolation.secrets import Secrets


def why_no_overlays(bwrap: str, settings: Settings) -> str | None:
    """Return which of the user's folders get no overlay here and why, or None."""
    found = PlaceFinder(settings, WritableFolders(settings), Secrets(settings)).find()
    places = [place for place in found.folders if place.lower is not None]
    with contextlib.ExitStack() as stack:
        # In the state folder, since not every file system can hold an upper folder.
        scratch = Path(tempfile.mkdtemp(prefix="doctor-", dir=settings.state_dir)).resolve()
        stack.callback(remove_tree, scratch)
        (empty := scratch / "lower").mkdir()
        places.append(Place(str(empty), os.stat(empty).st_ino))
        store = LayerStore(scratch)
        store.create(str(settings.workspace))
        for place in places:
            for name in ("upper", "work", "merged"):
                (store.folder(place.path) / name).mkdir(parents=True)
        overlays = stack.enter_context(contextlib.closing(Overlays(bwrap, store)))
        overlays.register()
        failures = overlays.mount(places)
    if why := failures.get(str(empty)):
        return f"overlays cannot be mounted here ({why})"
    listed = ", ".join(f"{path} ({why})" for path, why in failures.items())
    return f"no overlay can be mounted on {listed}" if failures else None
