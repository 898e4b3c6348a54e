"""The user's configs that start programs, which an agent under any other config must not change.

A project may have `twogate.yaml` for an agent's hooks and an editor's file for its servers. So each
such config leaves a note in the state folder, with its path and those of its servers' `envFile`s.
"""

import contextlib
import glob
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from twogate.config.accepted.reading import name_of
from twogate.config.accepted.store import store_in
from twogate.config.folders import state_dir, user_config
from twogate.config.settings import Settings
from twogate.errors import ConfigError
from twogate_audit.atomic import atomic_write


def notes_folder() -> Path:
    return state_dir() / "in-use-1"


def guarding(settings: Settings, env_files: Iterable[Path]) -> Settings:
    """Return settings under which no call reads or changes these files."""
    new = [file for file in dict.fromkeys(env_files) if file not in settings.env_files]
    # These come first, so that the user's own exception for such a file holds.
    secrets = (*(glob.escape(str(file)) for file in new), *settings.secrets)
    return replace(settings, env_files=(*settings.env_files, *new), secrets=secrets)


def note_in_use(settings: Settings) -> None:
    """Bring the note on this config up to date."""
    if not (config := settings.file or settings.user_file):
        return
    note = notes_folder() / f"{hashlib.sha256(bytes(config)).hexdigest()}.json"
    files = list(map(str, settings.env_files))
    data = json.dumps({"config": str(config), "env_files": files}).encode()
    # With a state folder that cannot be written, no gateway opens and no server starts.
    with contextlib.suppress(OSError):
        if not (settings.servers or settings.handlers):
            note.unlink(missing_ok=True)
        elif not note.exists() or note.read_bytes() != data:
            for folder in (state_dir(), note.parent):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(note) as draft:
                draft.write(data)


def configs_in_use() -> list[Path]:
    """Return those that need an accepted copy. The user's own is read-only in every sandbox."""
    return [config for config, _ in _notes() if config != user_config()]


def env_files_in_use() -> list[Path]:
    return [file for _, files in _notes() for file in files]


def _notes() -> Iterator[tuple[Path, list[Path]]]:
    for note in sorted(map(Path, glob.glob(f"{glob.escape(str(notes_folder()))}/*.json"))):
        try:
            noted = json.loads(note.read_bytes())
            config, files = Path(noted["config"]), list(map(Path, noted["env_files"]))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ConfigError("this note on a config cannot be read; remove it", note) from error
        if _is_there(config):
            yield config, files
        else:
            with contextlib.suppress(OSError):
                note.unlink()


def _is_there(config: Path) -> bool:
    """One that an agent has removed is still in force, as its accepted copy."""
    return os.path.lexists(config) or (store := store_in(state_dir())).has(name_of(config, store))
