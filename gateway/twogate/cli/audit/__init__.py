"""`twogate audit`: read and check the log."""

import typer

from twogate.cli.audit import calls, checkpoints, erase, export

app = typer.Typer()
app.command("list")(calls.list_calls)
app.command()(calls.show)
app.command()(checkpoints.verify)
app.command("checkpoint")(checkpoints.print_checkpoint)
app.command("rotate-key")(checkpoints.rotate_key)
app.command()(export.export)
app.command()(checkpoints.prove)
app.command()(erase.erase)
app.command()(export.report)
