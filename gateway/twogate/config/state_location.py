"""Where the state lives, from the `state` section alone.

A fault elsewhere in a config, or a lack of trust in it, keeps nobody from the log. But if such a
config may put the state elsewhere, to pass over it would read or write the wrong log.
"""

import os
import re
from pathlib import Path

from twogate.config.empty_files import refuse_missing_values
from twogate.config.folders import state_dir
from twogate.config.load import FILE_NAME, config_in_force, current_folder, local_file, named_config
from twogate.config.sections.state import read_state
from twogate.config.syntax import read_tree
from twogate.config.values import Value
from twogate.errors import UsageError
from twogate.formats.text import read_text
from twogate_audit.log.place import Place

_STATE_KEY = re.compile(r"""\bstate["']?\s*:""")


def load_place(config: Path | None) -> Place:
    file = named_config(config) or _found()
    layers = (
        [top for each in (file, local_file(file)) if (top := _with_state(each))] if file else []
    )
    if not layers:
        return Place(state_dir())
    config_in_force(config)  # which refuses a file that is not trusted
    for layer in layers:
        refuse_missing_values(layer.entries()["state"], ("state",))
    section = (layers[1].over(layers[0]) if layers[1:] else layers[0]).entries()["state"]
    state = read_state(section)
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
        root = read_tree(file)
        top = Value(root, file, root.start_mark.line + 1) if root else None
        section = top.entries().get("state") if top else None
    except UsageError:
        if _STATE_KEY.search(read_text(file)):
            raise
        return None
    return top if section and not section.is_null else None
