"""The work of `twogate policy replay`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from twogate.cli.log_access import failing_as, place_of, reading_log
from twogate.cli.output import print_json, warn
from twogate.config.load import load_settings
from twogate.config.settings import Settings
from twogate.errors import GatewayError
from twogate.formats.text import visible
from twogate.workbench.replay.compare import (
    Counts,
    Groups,
    Report,
    candidate_policy,
    replay_trail,
    summary_lines,
)
from twogate.workbench.replay.trails import BundleTrail, LogTrail, Trail
from twogate.workbench.subject import subject_of
from twogate_audit.log.place import Place
from twogate_audit.read.selection import Selection


def print_replay(
    selection: Selection,
    folder: Path | None,
    bundle: Path | None,
    config: Path | None,
    *,
    recorded: bool,
    as_json: bool,
) -> bool:
    """Print the decisions that differ. Return whether some were checked, and none did."""
    settings, groups = None if recorded else _candidate(config, folder), Groups()
    report = print_json if as_json else groups.add
    counts = asyncio.run(_replay(settings, bundle or place_of(config), selection, report))
    for line in (*groups.lines(), *summary_lines(counts, recorded=recorded)):
        (warn if as_json else print)(visible(line))
    return bool(counts.checked) and not counts.differing


def _candidate(config: Path | None, folder: Path | None) -> Settings:
    settings = subject_of(load_settings(config), folder).settings
    if settings.policy.opa:
        warn("the candidate is the local files, in the embedded engine; OPA is not asked")
    return settings


async def _replay(
    settings: Settings | None, source: Path | Place, selection: Selection, report: Report
) -> Counts:
    # Loaded first, so that a faulty policy is told even where there is no log.
    candidate = await candidate_policy(settings) if settings else None
    try:
        with _trail(source) as trail:
            return await replay_trail(trail, selection, candidate, report)
    finally:
        if candidate:
            await candidate.aclose()


@contextmanager
def _trail(source: Path | Place) -> Iterator[Trail]:
    if isinstance(source, Path):
        with failing_as("the bundle does not verify"):
            trail = BundleTrail(source)
            warn("the bundle is only self-consistent; `audit verify --key` tells whose it is")
            yield trail
        return
    with reading_log(source) as store:
        if store is None:
            raise GatewayError("nothing could be checked, as no log has been made")
        yield LogTrail(store)
