"""`twogate audit`: read and check the log."""

import typer

from twogate.cli.audit import bundles, checkpoint, erase, export, list_calls, report, show, verify

app = typer.Typer(help="Read and check the log.", no_args_is_help=True)
app.command("list")(list_calls.list_calls)
app.command()(show.show)
app.command()(verify.verify)
app.command("checkpoint")(checkpoint.print_checkpoint)
app.command("rotate-key")(checkpoint.rotate_key)
app.command()(export.export)
app.command()(bundles.prove)
app.command()(erase.erase)
app.command()(report.report)
