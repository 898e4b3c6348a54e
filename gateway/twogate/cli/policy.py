"""`twogate policy`: the commands for those who write policies."""

import typer

app = typer.Typer(help="Test, check and explain policies.", no_args_is_help=True)
