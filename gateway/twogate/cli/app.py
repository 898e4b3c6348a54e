"""The commands, and how their failures become an exit status."""

import os
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Annotated, Any

import typer

from twogate import __version__
from twogate.cli.diagnostics import log_to_stderr
from twogate.cli.options import ConfigOption
from twogate.errors import TwogateError, UsageError

COMMANDS = {
    "demo": (
        "demo:demo",
        "Watch a scripted agent meet every kind of result, in a scratch folder.",
    ),
    "mcp": ("calls:mcp", "Serve the configured tools, or those of one server, as MCP over stdio."),
    "serve": ("calls:serve", "Serve the tools, approvals, log and console over HTTP."),
    "call": ("calls:call", "Run tool calls through both gates, and print one result a line."),
    "check": (
        "calls:check",
        "Print the policy's decision on each call. Runs no call and records nothing.",
    ),
    "run": ("run:run", "Run a whole program under a profile, and list what was blocked."),
    "hook": (None, "Answer an agent's hook. `twogate init AGENT` installs it."),  # see `__main__`
    "init": (
        "init:init",
        "Write a config and a starter policy, and put an agent behind the gateway.",
    ),
    "trust": ("trust:trust", "Let Twogate use a twogate.yaml that it finds in the current folder."),
    "allow": (
        "allow:allow",
        "Allow a command, host, path or tool without writing Rego. Alone, list the grants.",
    ),
    "open": (
        "opening:open_access",
        "Open a path, host, socket, variable or credential in the sandbox. Alone, list those.",
    ),
    "login": ("login:login", "Sign in to a remote MCP server, with OAuth."),
    "logout": ("login:logout", "Sign out of a remote MCP server, and revoke its tokens."),
    "doctor": (
        "doctor:doctor",
        "Check the config, the policies, the agents' hooks, the state and the sandbox.",
    ),
    "approvals": ("approvals:app", "See and answer calls that wait for a person."),
    "audit": ("audit:app", "Read and check the log."),
    "session": ("session:app", "See what a session did, and take it back."),
    "layer": ("layer:app", "Clear what sandboxed commands installed in the toolchains' folders."),
    "state": ("state:app", "Set up PostgreSQL, and move the state into it."),
    "token": ("tokens:app", "Make and revoke tokens for `twogate serve`."),
    "tools": ("tools:app", "See the tools on offer, and accept changed ones."),
    "policy": ("policy:app", "Test, check and explain policies."),
}
"""Each command's function or group in this package, and its help. Only the one in use is loaded."""


class _Commands(typer.core.TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _adjust_parameters(self, ctx)
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.commands[args[0]] = command = load_command(args[0])
            _adjust_parameters(command, ctx)
        return super().resolve_command(ctx, args)


def load_command(name: str) -> Any:
    """Import one of `COMMANDS`, and return it as typer runs it."""
    (source, summary), parent = COMMANDS[name], typer.Typer(rich_markup_mode=None)
    module, _, attribute = (source or "").partition(":")
    target = getattr(import_module(f"twogate.cli.{module}"), attribute) if source else lambda: None
    if isinstance(target, typer.Typer):
        parent.add_typer(target, name=name, help=summary, no_args_is_help=True)
    else:
        # For `run`, options after the program's name are the program's, even with no `--`.
        parsing = {"allow_interspersed_args": name != "run"}
        parent.command(name, help=summary, context_settings=parsing)(target)
    return typer.main.get_group(parent).commands[name]


def _adjust_parameters(command: Any, ctx: Any) -> None:
    for parameter in command.get_params(ctx):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""  # typer's help would show `<bool>`, as if a flag took a value
        parameter.process_value = partial(_convert, type(parameter).process_value, parameter)
    for below in getattr(command, "commands", {}).values():
        below.short_help = (below.help or "").partition("\n\n")[0]  # or lists would cut it short
        _adjust_parameters(below, ctx)


def _convert(process: Callable[..., Any], parameter: Any, ctx: Any, value: Any) -> Any:
    """Leave text and absent values as they are. typer would import pydantic, which is slow."""
    declared = getattr(parameter, "type_descriptor", None)  # older versions of typer have none
    is_text = value and declared and declared.annotation in (str, list[str])
    is_absent = value in (None, (), []) and not parameter.required
    if not (is_text or is_absent):
        return process(parameter, ctx, value)
    if parameter.multiple or parameter.nargs == -1:
        value = list(value or ())
    return parameter.callback(ctx, parameter, value) if parameter.callback else value


app = typer.Typer(
    help="A governance gateway for AI agents: permission, isolation, and a log to prove both.",
    no_args_is_help=True,
    cls=_Commands,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # loading rich takes longer than all the rest of `--help`
)
for _name, (_, _summary) in COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)  # a stand-in, for `--help` to list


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
        from twogate.cli.output import warn

        warn(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
