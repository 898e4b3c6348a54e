"""`twogate policy replay`."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from twogate.cli.audit import options
from twogate.cli.log_access import place_of, reading_log
from twogate.cli.output import ConfigOption, JsonOption, print_json, warn
from twogate.cli.policy import Folder
from twogate.config.load import load_settings
from twogate.config.settings import Settings
from twogate.errors import GatewayError, UsageError
from twogate.formats.text import visible
from twogate.model import JsonObject
from twogate_audit.errors import AuditError
from twogate_audit.log.place import Place
from twogate_audit.read.selection import Selection

if TYPE_CHECKING:
    from twogate.workbench.replay.compare import Counts
    from twogate.workbench.replay.trails import Trail


def replay(
    folder: Folder = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    tz: options.TzOption = None,
    session: options.SessionOption = None,
    workspace: options.WorkspaceOption = None,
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
    from twogate.workbench.replay.display import Groups, summary_lines

    if recorded and folder is not None:
        raise UsageError("--recorded uses the stored policies, so it takes no DIR")
    selection = options.selected(since, until, tz, session_id=session, workspace=workspace)
    options.print_period(selection, tz)
    settings, groups = None if recorded else _candidate(config, folder), Groups()
    report = print_json if as_json else groups.add
    counts = asyncio.run(_replay(settings, bundle or place_of(config), selection, report))
    for line in (*groups.lines(), *summary_lines(counts, recorded=recorded)):
        (warn if as_json else print)(visible(line))
    raise typer.Exit(0 if counts.checked and not counts.differing else 1)


def _candidate(config: Path | None, folder: Path | None) -> Settings:
    from twogate.workbench.subject import subject_of

    settings = subject_of(load_settings(config), folder).settings
    if settings.policy.opa:
        warn("the candidate is the local files, in the embedded engine; OPA is not asked")
    return settings


async def _replay(
    settings: Settings | None,
    source: Path | Place,
    selection: Selection,
    report: Callable[[JsonObject], None],
) -> "Counts":
    from twogate.workbench.replay.compare import Replay, candidate_policy

    # Loaded first, so that a faulty policy is told even where there is no log.
    candidate = await candidate_policy(settings) if settings else None
    try:
        with _trail(source) as trail:
            run = Replay(trail, selection)
            async with aclosing(
                run.through(candidate) if candidate else run.as_recorded()
            ) as found:
                async for difference in found:
                    report(difference)
            return run.counts
    finally:
        if candidate:
            await candidate.aclose()


@contextmanager
def _trail(source: Path | Place) -> Iterator["Trail"]:
    from twogate.workbench.replay.trails import BundleTrail, LogTrail

    if isinstance(source, Path):
        try:
            trail = BundleTrail(source)
            warn("the bundle is only self-consistent; `audit verify --key` tells whose it is")
            yield trail
        except AuditError as error:
            raise GatewayError(f"the bundle does not verify: {error}") from error
        return
    with reading_log(source) as store:
        if store is None:
            raise GatewayError("nothing could be checked, as no log has been made")
        yield LogTrail(store)
