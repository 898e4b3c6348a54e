"""`twogate policy`: the commands for those who write policies. Each loads only its own work."""

import asyncio
import re
import shlex
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from twogate.cli import filters
from twogate.cli.options import ConfigOption, JsonOption
from twogate.cli.output import print_json, print_lines, warn
from twogate.config.folders import local_principal
from twogate.config.load import load_settings
from twogate.config.settings import Settings
from twogate.entrances.call_shapes import new_call_id, read_call
from twogate.errors import InputError, UsageError
from twogate.formats.lines import Line
from twogate.formats.text import decode
from twogate.model import Caller, JsonObject, ToolCall

app = typer.Typer()

Folder = Annotated[
    Path | None, typer.Argument(metavar="[DIR]", help="Default: the config's policy.paths.")
]

# A shell's `{` is followed by a space and a command.
_JSON = re.compile(r'\s*\{(\S|\s*("[^"]*"\s*:|\}))')


@app.command("test")
def run_tests(
    folder: Folder = None,
    coverage: Annotated[
        bool, typer.Option("--coverage", help="Show the lines that no Rego test reaches.")
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option("--threshold", metavar="PERCENT", help="Fail below this coverage."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Run a policy's Rego tests, and its tables of calls and decisions."""
    from twogate.workbench import display, suite
    from twogate.workbench.subject import subject_of

    if threshold is not None and not 0 <= threshold <= 100:
        raise UsageError("--threshold takes a percentage, from 0 to 100")
    settings = load_settings(config)
    if settings.policy.is_central:
        warn("policy.opa.push is false, so tables test OPA's bundle, and not these files")
    report = asyncio.run(suite.run_tests(subject_of(settings, folder)))
    if not report.results:
        warn("no tests were found: write `test_` rules in NAME_test.rego, or NAME_test.yaml")
        raise typer.Exit(1)
    measured = [report.coverage(threshold)] if coverage or threshold is not None else []
    if as_json:
        print_json(*report.results, *measured)
    else:
        print_lines(display.result_lines(report.results, report.rego.skipped))
        for result in measured:
            print_lines(display.coverage_lines(result))
    passed = all(one["result"] == "pass" for one in (*report.results, *measured))
    raise typer.Exit(0 if passed else 1)


@app.command()
def lint(folder: Folder = None, as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Check rules against the tools that really exist. Starts the MCP servers to ask them."""
    from twogate.workbench import display
    from twogate.workbench.lint import linter
    from twogate.workbench.subject import subject_of

    findings = asyncio.run(linter.lint(subject_of(load_settings(config), folder)))
    if as_json:
        print_json(*map(asdict, findings))
    else:
        lines = [
            f"{display.place(one.file, one.line)}: {one.message} [{one.code}]" for one in findings
        ]
        print_lines(lines or ["No findings."])
    raise typer.Exit(1 if findings else 0)


@app.command()
def explain(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND | CALL", help="A shell command, a call as JSON, or - for stdin."
        ),
    ],
    group: Annotated[
        list[str] | None,
        typer.Option("--group", metavar="NAME", help="Suppose these groups in place of your own."),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="NAME", help="Suppose that the session has these labels."),
    ] = None,
    time: Annotated[
        str | None, typer.Option("--time", metavar="TIME", help="Such as 2026-03-02T09:30:00Z.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show a call's actions, the rules that match each, and which decides. Runs nothing."""
    from twogate.sessions.labels import label_sources
    from twogate.workbench import display
    from twogate.workbench.explain import explain_call
    from twogate.workbench.tables import policy_time

    settings, principal = load_settings(config), local_principal()
    overrides: JsonObject = {} if time is None else {"time": policy_time(time)}
    if None in overrides.values():
        raise UsageError("--time takes a time with its offset, such as 2026-03-02T09:30:00Z")
    if label:
        known = label_sources(settings)
        for name in sorted(set(label) - known.keys()):
            warn(f"nothing in session.labels gives the label {name!r}")
        overrides["session"] = {"labels": sorted(set(label))}
    caller = Caller(replace(principal, groups=tuple(group or principal.groups)), "sess_explain")
    try:
        explanation = asyncio.run(explain_call(settings, _call(words, caller, settings), overrides))
    except InputError as error:
        raise UsageError(f"no rule would see this call, as it is invalid_input: {error}") from None
    if as_json:
        print_json(explanation)
    else:
        print_lines(display.explanation_lines(explanation))


@app.command()
def bundle(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write it.")
    ] = Path("bundle.tar.gz"),
    revision: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Default: the policy's digest.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write the policy as a bundle, for a centrally managed OPA."""
    from twogate.workbench.bundle import write_bundle

    digest = asyncio.run(write_bundle(load_settings(config), output, revision))
    print_lines([f"Wrote {output}, revision {revision or digest}."])


def _call(words: list[str], caller: Caller, settings: Settings) -> ToolCall:
    text = _standard_input() if words == ["-"] else words[0] if not words[1:] else shlex.join(words)
    if _JSON.match(text):
        return read_call(Line(text.encode(errors="surrogatepass")), caller, settings.limits)
    return ToolCall(caller, new_call_id(), "run_shell_command", {"command": text})


def _standard_input() -> str:
    data = sys.stdin.buffer.read()
    try:
        return decode(data).replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise UsageError("standard input is not valid text; send UTF-8") from None


@app.command()
def replay(
    folder: Folder = None,
    since: filters.SinceOption = None,
    until: filters.UntilOption = None,
    tz: filters.TzOption = None,
    session: filters.SessionOption = None,
    workspace: filters.WorkspaceOption = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Read this audit bundle, not the log.")
    ] = None,
    recorded: Annotated[
        bool, typer.Option("--recorded", help="Check each decision against the policy it names.")
    ] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List the recorded decisions that a policy would change. Runs nothing."""
    from twogate.cli.replay import print_replay

    if recorded and folder is not None:
        raise UsageError("--recorded uses the stored policies, so it takes no DIR")
    selection = filters.selected(since, until, tz, session_id=session, workspace=workspace)
    filters.print_period(selection, tz)
    is_same = print_replay(selection, folder, bundle, config, recorded=recorded, as_json=as_json)
    raise typer.Exit(0 if is_same else 1)
