"""The commands that take tool calls: `call`, `check`, `mcp` and `serve`."""

from pathlib import Path
from typing import Annotated

import typer

from twogate.cli.options import ConfigOption
from twogate.config.folders import local_principal
from twogate.config.load import load_settings, with_single_server
from twogate.entrances import stdio
from twogate.entrances.call_shapes import MAX_NAME, new_session_id
from twogate.errors import UsageError
from twogate.model import Caller

CallsFile = Annotated[
    Path | None,
    typer.Argument(metavar="[FILE]", help="JSON Lines, one call a line. Default: standard input."),
]
SessionOption = Annotated[
    str | None,
    typer.Option("--session", metavar="ID", help="For calls that name none. Default: a new one."),
]
ServerCommand = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- SERVER COMMAND]", help="Offer only this server's tools."),
]


def call(
    file: CallsFile = None, session: SessionOption = None, config: ConfigOption = None
) -> None:
    from twogate.entrances import call_lines

    settings, source = load_settings(config), stdio.Input(_named(file))
    calls = call_lines.run_calls(settings, _caller(session), source, stdio.Output())
    raise typer.Exit(stdio.run(calls))


def check(file: CallsFile = None, config: ConfigOption = None) -> None:
    from twogate.entrances import call_lines

    settings, source = load_settings(config), stdio.Input(_named(file))
    raise typer.Exit(stdio.run(call_lines.check_calls(settings, _caller(), source, stdio.Output())))


def mcp(command: ServerCommand = None, config: ConfigOption = None) -> None:
    settings = load_settings(config)
    if command:
        settings = with_single_server(settings, command)
    source, output = stdio.Input(), stdio.Output()

    # Slow, so a bad config is reported first.
    from twogate.entrances.mcp.stdio import serve_stdio

    raise typer.Exit(stdio.run(serve_stdio(settings, _caller(), source, output)))


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8765,
    config: ConfigOption = None,
) -> None:
    settings = load_settings(config)

    from twogate.console.app import Console  # slow, so a bad config is reported first
    from twogate.entrances.http.server import serve_http

    stdio.run(serve_http(settings, host, port, Console))  # a signal is its usual end, so exit 0


def _named(file: Path | None) -> Path | None:
    return None if file == Path("-") else file


def _caller(session: str | None = None) -> Caller:
    if session is not None and not (0 < len(session) <= MAX_NAME and session.isprintable()):
        raise UsageError(f"--session takes 1 to {MAX_NAME:,} printable characters")
    return Caller(local_principal(), session or new_session_id())
