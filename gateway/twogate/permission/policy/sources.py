"""Finds and reads the files of a policy.

They are named `packs/NAME/...`, `paths/NUMBER/...` and `grants/0/...`. The rest of a name is the
file's place in its folder, so names and texts are enough to rebuild a policy.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from twogate.config.grants import read_grants
from twogate.config.packs import SHARED, shipped_packs
from twogate.config.settings import PolicySettings
from twogate.errors import ConfigError
from twogate.formats.text import read_text, visible
from twogate.permission.rego.syntax import Source

_SUFFIXES = (".rego", ".json", ".yaml", ".yml")
_GRANTS_MODULE = Path(__file__).with_name("grants.rego")
_TABLES = ("_test.json", "_test.yaml", "_test.yml")


def read_sources(settings: PolicySettings) -> tuple[list[Source], list[Path]]:
    """Read the packs, the user's files and the grants, and list the tables of test cases."""
    roots = {f"packs/{name}": shipped_packs()[name] for name in settings.packs}
    roots |= {f"packs/{SHARED.name}": SHARED} if roots else {}
    roots |= {f"paths/{number}": path for number, path in enumerate(settings.paths)}
    sources: dict[tuple[Path, tuple[str, ...] | None], Source] = {}
    tables: dict[Path, Path] = {}
    for label, root in roots.items():
        for path, folders in policy_files(root):
            if is_table(path):
                tables.setdefault(path.resolve(), path)
                continue
            name = "/".join((label, *folders, path.name))
            if visible(name) != name:
                raise ConfigError("this name holds a control character", visible(str(path)))
            # A module counts once, and data once for each place that it goes to.
            key = path.resolve(), None if is_rego(name) else folders
            sources.setdefault(key, Source(name, read_text(path), path))
    return [*sources.values(), *_grants(settings.grants)], [*tables.values()]


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLES)


def is_users(source: Source) -> bool:
    """Whether it comes from `policy.paths`, and not from a pack or the grants."""
    return source.name.startswith("paths/")


def is_rego(name: str) -> bool:
    return name.lower().endswith(".rego")


def _grants(path: Path | None) -> list[Source]:
    """Grants join the policy as data and one module, so that both engines and the log hold them."""
    if path is None or not os.path.lexists(path):
        return []
    module = Source("grants/0/grants.rego", _GRANTS_MODULE.read_text("utf-8"), _GRANTS_MODULE)
    text = json.dumps(read_grants(path), indent=1)
    return [module, Source("grants/0/twogate_grants/data.json", text, path)]


def policy_files(root: Path) -> list[tuple[Path, tuple[str, ...]]]:
    """Return each Rego and data file at or below `root`, with the folders that lead to it."""
    try:
        if root.is_file() and root.suffix.lower() in _SUFFIXES:
            return [(root, ())]
        return list(_walk(root, (), frozenset()))
    except OSError as error:
        cause = f"policies cannot be read from here: {error.strerror}"
        raise ConfigError(cause, error.filename or root) from error


def _walk(
    folder: Path, folders: tuple[str, ...], above: frozenset[Path]
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    if folder.resolve() in above:
        return
    for entry in entries:
        # Editors' lock files, and the second copy of everything in a Kubernetes volume.
        if entry.name.startswith((".", "~$")):
            continue
        if entry.is_dir():
            yield from _walk(entry, (*folders, entry.name), above | {folder.resolve()})
        elif entry.is_symlink() and not entry.exists():
            raise ConfigError("this link leads nowhere, so policies may be missing", entry)
        elif entry.suffix.lower() in _SUFFIXES:
            if not entry.is_file():
                raise ConfigError("this is not an ordinary file", entry)
            yield entry, folders
