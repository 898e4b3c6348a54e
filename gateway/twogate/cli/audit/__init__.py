"""`twogate audit`: read and check the log."""

import typer

from twogate.cli.audit import calls, checkpoint, erase, export, verify

app = typer.Typer()
app.command("list")(calls.list_calls)
app.command()(calls.show)
app.command()(verify.verify)
app.command("checkpoint")(checkpoint.print_checkpoint)
app.command("rotate-key")(checkpoint.rotate_key)
app.command()(export.export)
app.command()(verify.prove)
app.command()(erase.erase)
app.command()(export.report)
