"""Finding and reading the files of a policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from twogate.config.packs import shipped_packs
from twogate.config.settings import PolicySettings
from twogate.errors import ConfigError
from twogate.permission.rego.syntax import Source
from twogate.text import read_text, visible

_SUFFIXES = (".rego", ".json", ".yaml", ".yml")


@dataclass(frozen=True)
class DataFile:
    source: Source
    folders: tuple[str, ...]
    """Where under `data` its content goes."""


def read_sources(settings: PolicySettings) -> tuple[list[Source], list[DataFile]]:
    """The Rego files and the data files, named `packs/NAME/...` and `paths/NUMBER/...`."""
    roots = {f"packs/{name}": shipped_packs()[name] for name in settings.packs}
    roots |= {f"paths/{number}": path for number, path in enumerate(settings.paths)}
    modules: dict[Path, Source] = {}
    data: dict[tuple[Path, tuple[str, ...]], DataFile] = {}
    for label, root in roots.items():
        for path, folders in _files(root):
            name = visible("/".join((label, *folders, path.name)))
            source = Source(name, read_text(path), path)
            if path.suffix.lower() == ".rego":
                modules.setdefault(path.resolve(), source)
            else:
                data.setdefault((path.resolve(), folders), DataFile(source, folders))
    return list(modules.values()), list(data.values())


def _files(root: Path) -> list[tuple[Path, tuple[str, ...]]]:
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
