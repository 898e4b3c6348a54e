"""Where the state lives, from the `state` section alone.

The log stays readable when a config is broken elsewhere, or is not trusted. The exception is a
config that may have a `state` section: ignoring that one would read or write the wrong log.
"""

import os
import re
from pathlib import Path

from twogate.config.empty_files import refuse_missing_values
from twogate.config.folders import state_dir
from twogate.config.load import FILE_NAME, config_in_force, current_folder, local_file, named_config
from twogate.config.sections.state import read_state
from twogate.config.values import Value, merged, read_file
from twogate.errors import UsageError
from twogate.formats.text import read_text
from twogate_audit.log.place import Place

_STATE_KEY = re.compile(r"""\bstate["']?\s*:""")


def load_place(config: Path | None) -> Place:
    """Where the log and its keys are. With no `state` section, that is the state folder."""
    file = named_config(config) or _found()
    layers = (
        [top for each in (file, local_file(file)) if (top := _with_state(each))] if file else []
    )
    if not layers:
        return Place(state_dir())
    config_in_force(config)  # which refuses a file that is not trusted
    for layer in layers:
        refuse_missing_values(layer.entries()["state"], ("state",))
    state = read_state(merged(layers).entries()["state"])
    return Place(state_dir(), state.database, state.keys)


def _found() -> Path | None:
    try:
        file = current_folder() / FILE_NAME
    except UsageError:
        return None
    return file if os.path.isfile(file) else None


def _with_state(file: Path | None) -> Value | None:
    """The file's top level, if it has a `state` section."""
    if file is None:
        return None
    try:
        top = read_file(file)
        section = top.entries().get("state") if top else None
    except UsageError:
        if _STATE_KEY.search(read_text(file)):
            raise
        return None
    return top if section and not section.is_null else None
