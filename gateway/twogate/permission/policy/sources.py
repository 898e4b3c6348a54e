"""Finds and reads the files of a policy.

They are named `packs/NAME/...`, `paths/NUMBER/...` and `grants/0/...`. The rest of a name is the
file's place in its folder, so names and texts are enough to rebuild a policy.
"""

import json
from pathlib import Path

from twogate.config.accepted import in_force
from twogate.config.files import Files
from twogate.config.grants import read_grants
from twogate.config.packs import SHARED, shipped_packs
from twogate.config.settings import PolicySettings
from twogate.errors import ConfigError
from twogate.formats.text import visible
from twogate.permission.rego.syntax import Source

_GRANTS_MODULE = Path(__file__).with_name("grants.rego")
_TABLES = ("_test.json", "_test.yaml", "_test.yml")


def read_sources(settings: PolicySettings) -> tuple[list[Source], list[Path]]:
    """Read the packs, the user's files and the grants, and list the tables of test cases."""
    roots = {f"packs/{name}": shipped_packs()[name] for name in settings.packs}
    roots |= {f"packs/{SHARED.name}": SHARED} if roots else {}
    roots |= {f"paths/{number}": path for number, path in enumerate(settings.paths)}
    sources: dict[tuple[str, tuple[str, ...] | None], Source] = {}
    tables: dict[str, Path] = {}
    files = in_force(settings.config)
    for label, root in roots.items():
        for path, folders, entry in files.policy_files(root):
            if is_table(path):
                tables.setdefault(entry.real, path)
                continue
            name = "/".join((label, *folders, path.name))
            if visible(name) != name:
                raise ConfigError("this name holds a control character", visible(str(path)))
            # A module counts once, and data once for each place that it goes to.
            key = entry.real, None if is_rego(name) else folders
            sources.setdefault(key, Source(name, entry.text(path), path))
    return [*sources.values(), *_grants(settings, files)], [*tables.values()]


def version_of(settings: PolicySettings, files: Files) -> object:
    """Return a value that differs if any of the user's Rego or data files does."""
    try:
        found = (each for root in settings.paths for each in files.policy_files(root))
        return [(path, entry) for path, _, entry in found if not is_table(path)]
    except ConfigError as error:
        return str(error)


def is_table(path: Path) -> bool:
    return path.name.lower().endswith(_TABLES)


def is_users(source: Source) -> bool:
    """Whether it comes from `policy.paths`, and not from a pack or the grants."""
    return source.name.startswith("paths/")


def is_rego(name: str) -> bool:
    return name.lower().endswith(".rego")


def _grants(settings: PolicySettings, files: Files) -> list[Source]:
    """Grants join the policy as data and one module, so that both engines and the log hold them."""
    paths = filter(files.exists, settings.grant_files)
    if not (found := {path: read_grants(path, files) for path in paths}):
        return []
    module = Source("grants/0/grants.rego", _GRANTS_MODULE.read_text("utf-8"), _GRANTS_MODULE)
    *_, (path, last) = found.items()
    joined = {kind: [one for each in found.values() for one in each[kind]] for kind in last}
    return [module, Source("grants/0/twogate_grants/data.json", json.dumps(joined, indent=1), path)]
