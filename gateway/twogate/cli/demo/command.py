"""`twogate demo`."""

from typing import Annotated

import typer

from twogate.entrances import stdio
from twogate.errors import UsageError


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Then open the console on the demo's data.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="For --serve. Default: a free one.")
    ] = None,
) -> None:
    """Watch a scripted agent meet every kind of result, in a scratch folder."""
    from twogate.cli.demo import script

    if port is not None and not serve:
        raise UsageError("--port needs --serve")

    async def play() -> None:
        with script.scratch_project() as settings:
            if not await script.run_script(settings):
                raise typer.Exit(1)
            if serve:
                from twogate.cli.demo.console import show

                await show(settings, port or 0)

    raise typer.Exit(stdio.run(play()))
