"""Planning additions to Twogate's own config and grants, with their comments left as they are."""

import os
import tempfile
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from twogate.config.documents import Document
from twogate.config.edit_plan import EditPlan
from twogate.config.grants import GRANTS_NAME, change_grant, read_grants
from twogate.config.load import LOCAL_NAME
from twogate.config.tracked_files import checkout_of
from twogate.errors import ConfigError
from twogate.formats.text import read_text
from twogate.model import JsonObject


def local_config(plan: EditPlan) -> Document:
    """The project's twogate.local.yaml, which is to be private and kept out of git."""
    if plan.is_shared(path := plan.root / LOCAL_NAME):
        raise ConfigError("git tracks this file, so nothing private can go in it", path)
    document = plan.document(path)
    document.private = True
    if not os.path.exists(path) and not document.text:
        document.text = "# Your own overrides of twogate.yaml. Do not commit this file.\n"
    plan.keep_out_of_git(path)
    if checkout_of(plan.root) is None:
        plan.note(f"{LOCAL_NAME} is yours alone. If this becomes a repository, have git ignore it.")
    return document


def add_setting(document: Document, key: str, value: str) -> None:
    """Add a top-level key."""
    _change(document, _ended(document.text) + _dumped({key: value}), {key: value})


def add_entry(document: Document, section: str, name: str, value: JsonObject) -> None:
    """Add a named entry to a top-level section, making the section if need be."""
    text, present = _ended(document.text), _content(document.text).get(section) or {}
    entry = _dumped({name: value})
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError:  # pasted JSON, which only the config's own reader takes
        root = None
    key, node = next(
        (pair for pair in (root.value if root else ()) if pair[0].value == section), (None, None)
    )
    if root is None or key is None or node is None:
        text += f"\n{section}:\n{textwrap.indent(entry, '  ')}"
    else:
        lines = text.splitlines(keepends=True)
        margin = " " * (node.start_mark.column if present else 2)
        # After the last entry, unless the section is followed by another.
        at = len(lines) if node is root.value[-1][1] else key.start_mark.line + 1
        text = "".join([*lines[:at], textwrap.indent(entry, margin), *lines[at:]])
    _change(document, text, {section: {**present, **_content(entry)}})


def add_grants(plan: EditPlan, grants: Sequence[tuple[str, str]]) -> Path:
    """Add grants, each a section and an entry. Returns the path of their file."""
    document = plan.document(plan.root / GRANTS_NAME)
    read_grants(document.path)  # so that a fault names the user's file, and not the draft
    with tempfile.TemporaryDirectory(prefix="twogate-init-") as folder:
        draft = Path(folder, GRANTS_NAME)
        if document.text:
            draft.write_text(document.text, encoding="utf-8")
        for section, entry in grants:
            if change_grant(draft, section, entry, granted=True):
                document.text = read_text(draft)
    return document.path


def _change(document: Document, text: str, changed: JsonObject) -> None:
    """Take the new text only if parsing it shows exactly the intended change."""
    if _content(text) != {**_content(document.text), **changed}:
        cause = f"`{next(iter(changed))}` cannot be added to as it is written; use indented keys"
        raise ConfigError(cause, document.path)
    document.text = text


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else text + "\n"


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_list)


def _dumped(data: JsonObject) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=1000)


def _content(text: str) -> JsonObject:
    try:
        return yaml.load(text, yaml.BaseLoader) or {}
    except yaml.YAMLError:
        return {"": text}
