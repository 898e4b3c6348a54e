"""The policy packs that ship with Twogate."""

import re
from pathlib import Path

import twogate_policies

SHARED = Path(twogate_policies.__file__).parent / "_shared"
"""The Rego that is loaded whenever any pack is."""


def shipped_packs() -> dict[str, Path]:
    files = Path(twogate_policies.__file__).parent.glob("*/*.rego")
    return {file.parent.name: file.parent for file in sorted(files) if file.parent != SHARED}


def rule_ids() -> list[str]:
    """Every pack's, so that a config need not change when its packs do."""
    files = Path(twogate_policies.__file__).parent.rglob("*.rego")
    texts = (file.read_text("utf-8") for file in files if not file.stem.endswith("_test"))
    return sorted({found for text in texts for found in re.findall(r'"id": "([\w-]+)"', text)})
