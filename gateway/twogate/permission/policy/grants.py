"""Grants join the policy as data and one module, so that both engines and the log hold them."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from twogate.config.grants import read_grants
from twogate.permission.rego.syntax import Source

if TYPE_CHECKING:
    from twogate.permission.policy.sources import DataFile

_MODULE = Path(__file__).with_name("grants.rego")
_DATA = "twogate_grants"


def grant_sources(path: Path) -> tuple[list[Source], list["DataFile"]]:
    from twogate.permission.policy.sources import DataFile

    text = json.dumps(read_grants(path), indent=1)
    data = DataFile(Source(f"grants/{_DATA}/data.json", text, path), (_DATA,))
    return [Source("grants/grants.rego", _MODULE.read_text("utf-8"), _MODULE)], [data]
