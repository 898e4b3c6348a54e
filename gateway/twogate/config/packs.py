"""The policy packs that ship with Twogate."""

import re
from pathlib import Path

import twogate_policies

_FOLDER = Path(twogate_policies.__file__).parent
SHARED = _FOLDER / "_shared"
"""The Rego that is loaded whenever any pack is."""


def shipped_packs() -> dict[str, Path]:
    """The folder of each pack, by the pack's name."""
    files = _FOLDER.glob("*/*.rego")
    return {file.parent.name: file.parent for file in sorted(files) if file.parent != SHARED}


def rule_ids() -> list[str]:
    """The ids of the rules in all packs, so that `disable` stays valid when the packs change."""
    files = _FOLDER.rglob("*.rego")
    texts = (file.read_text("utf-8") for file in files if not file.stem.endswith("_test"))
    return sorted({found for text in texts for found in re.findall(r'"id": "([\w-]+)"', text)})
