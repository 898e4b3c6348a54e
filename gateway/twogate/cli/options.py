"""The options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option("--config", metavar="FILE", help="Default: $TWOGATE_CONFIG, else ./twogate.yaml."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")]
