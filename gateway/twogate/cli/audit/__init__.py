"""`twogate audit`: read and check the log."""

import typer

from twogate.cli.audit import checkpoint, erase, export, list_calls, report, show, verify

app = typer.Typer()
app.command("list")(list_calls.list_calls)
app.command()(show.show)
app.command()(verify.verify)
app.command("checkpoint")(checkpoint.print_checkpoint)
app.command("rotate-key")(checkpoint.rotate_key)
app.command()(export.export)
app.command()(verify.prove)
app.command()(erase.erase)
app.command()(report.report)
