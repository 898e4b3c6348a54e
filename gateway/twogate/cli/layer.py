"""`twogate layer`: what sandboxed commands have put in the toolchains' folders."""

import sys
from typing import Annotated

import typer
from rich.filesize import decimal

from twogate.cli.options import ConfigOption
from twogate.cli.output import say
from twogate.config.load import load_settings
from twogate.errors import GatewayError

app = typer.Typer()


@app.command()
def clear(
    every: Annotated[bool, typer.Option("--all", help="Clear every project's layer.")] = False,
    config: ConfigOption = None,
) -> None:
    """Remove what commands installed in this project's layer. Your own caches stay."""
    settings, freed = load_settings(config), 0
    if sys.platform == "linux":
        from twogate.isolation.layers import store

        state, workspace = settings.state_dir, str(settings.workspace)
        for layer in store.all_layers(state) if every else store.layers_of(state, workspace):
            freed += store.size_of(layer.root)
            try:
                layer.clear()
            except OSError as error:
                raise GatewayError(f"the layer was not cleared ({error})") from error
    say(f"Cleared {decimal(freed)}.")
