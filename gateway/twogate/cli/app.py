"""The commands, and how their failures become an exit status."""

import os
import sys
from typing import Annotated

import typer

from twogate import __version__
from twogate.cli import (
    allow,
    approvals,
    audit,
    calls,
    changes,
    doctor,
    init,
    policy,
    replay,
    session,
    state,
    tokens,
    tools,
    trust,
)
from twogate.cli import run as run_command
from twogate.cli.demo import command as demo
from twogate.cli.diagnostics import log_to_stderr
from twogate.cli.output import ConfigOption, warn
from twogate.errors import TwogateError, UsageError


class _Commands(typer.core.TyperGroup):
    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        """Hide the `<bool>` that typer's help shows after a flag, as if that took a value."""
        commands = [self]
        for command in commands:
            for parameter in command.get_params(ctx):
                if getattr(parameter, "is_flag", False):
                    parameter.metavar = ""
            below = getattr(command, "commands", {})
            commands += [below[name] for name in below if name in args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="A governance gateway for AI agents: permission, isolation, and a log to prove both.",
    no_args_is_help=True,
    cls=_Commands,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.command()(calls.mcp)
app.command()(calls.serve)
app.command()(calls.call)
app.command()(calls.check)
# Options after the program's name are the program's, even with no `--`.
app.command(context_settings={"allow_interspersed_args": False})(run_command.run)
# Listed for `--help` alone: `__main__` dispatches it.
app.command("hook", help="Answer an agent's hook. `twogate init AGENT` installs it.")(lambda: None)
app.command()(init.init)
app.command()(trust.trust)
app.command()(allow.allow)
app.command()(doctor.doctor)
app.add_typer(approvals.app, name="approvals")
app.add_typer(audit.app, name="audit")
session.app.command()(changes.diff)
session.app.command()(changes.undo)
app.add_typer(session.app, name="session")
app.add_typer(state.app, name="state")
app.add_typer(tokens.app, name="token")
app.add_typer(tools.app, name="tools")
policy.app.command()(replay.replay)
app.add_typer(policy.app, name="policy")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"twogate {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    config: ConfigOption = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    if config is not None:
        os.environ["TWOGATE_CONFIG"] = str(config)


def run() -> None:
    """Run the command line. The exit status is 2 for a usage error, and 1 for another failure."""
    log_to_stderr()
    try:
        app(prog_name="twogate")
    except TwogateError as error:
        warn(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
