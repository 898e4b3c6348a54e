"""The policy packs that ship with Twogate."""

from pathlib import Path

import twogate_policies


def shipped_packs() -> dict[str, Path]:
    files = Path(twogate_policies.__file__).parent.glob("*/*.rego")
    return {file.parent.name: file.parent for file in sorted(files)}
