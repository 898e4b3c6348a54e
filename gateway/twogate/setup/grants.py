"""Grants, as a planned change."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from twogate.config.edit_plan import EditPlan
from twogate.config.grants import GRANTS_NAME, read_grants
from twogate.config.grants_file import change_grant
from twogate.formats.text import read_text


def add_grants(plan: EditPlan, grants: Sequence[tuple[str, str]]) -> Path:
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
