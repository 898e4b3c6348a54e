"""The report as one HTML file that loads nothing and runs nothing."""

import re
import time
from base64 import b64encode
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from hashlib import sha256
from importlib.resources import files
from statistics import median

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from twogate_audit import times
from twogate_audit.errors import AuditError
from twogate_audit.log import records
from twogate_audit.log.folder import Folder
from twogate_audit.read.selection import Selection
from twogate_audit.report.charts import Timeline, hour_of
from twogate_audit.report.controls import CONTROLS
from twogate_audit.report.facts import Facts, excerpt, gather
from twogate_audit.stores.store import Store
from twogate_audit.verify import Verified

# Printable to Python, yet drawn as nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
_LONGEST_TEXT = 600


def report(
    folder: Folder, store: Store | None, period: Selection, zone: tzinfo | None, verified: Verified
) -> str:
    """Return the page for a log, given the result of verifying it."""
    try:
        if store:
            facts = gather(store, period, zone, None if verified.fault else verified.size)
            return _page(folder, period, zone, verified, facts)
    except Exception:
        # The records of a log that failed may hold anything, and the failure must still be told.
        if verified.fault is None:
            raise
    return _page(folder, period, zone, verified, None)


def _page(
    folder: Folder, period: Selection, zone: tzinfo | None, verified: Verified, facts: Facts | None
) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "when": lambda stamp: _when(stamp, zone),
        "duration": _duration,
        "median": median,
    }
    style = (files(__package__) / "templates" / "report.css").read_text(encoding="utf-8")
    made = records.timestamp(time.time())
    # After a clock was set back, a log may hold times that are yet to come.
    is_ahead = facts and facts.coverage.last_time >= made
    bounds = {"since": period.since, "until": period.until or (None if is_ahead else made)}
    environment.globals["period_options"] = " ".join(
        f"--{name} {moment}" for name, moment in bounds.items() if moment
    )
    environment.globals["stand_in"] = records.STAND_IN
    environment.globals["gone"] = "erased or lost" if verified.fault else "erased"
    return environment.get_template("report.html").render(
        style=Markup(style),
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
        made=made,
        period=period,
        zone=times.zone_name(zone),
        origin=_origin(folder),
        verified=verified,
        facts=facts,
        timeline=_timeline(facts, period, zone, made) if facts and facts.statuses else None,
        controls=CONTROLS,
    )


def _origin(folder: Folder) -> str | None:
    with suppress(AuditError):
        if verifier := folder.verifier():
            return verifier.name
    return None


def _timeline(facts: Facts, period: Selection, zone: tzinfo | None, made: str) -> Timeline:
    edges = [period.since]
    if period.since or period.until:  # the end is itself left out, and gets no bar
        last = datetime.fromisoformat(min(period.until or made, made)) - timedelta(milliseconds=1)
        edges.append(last.isoformat())
    hours = [*facts.by_hour["calls"], *(hour_of(edge, zone) for edge in edges if edge)]
    return Timeline.between(min(hours), max(hours))


def _shown(value: object) -> object:
    """Format a value for the page, so that no text can hide a character or reorder others."""
    if type(value) is int:
        return f"{value:,}"
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    text = excerpt(value, _LONGEST_TEXT)
    return text if _is_visible(text) else Markup().join(map(_character, text))


def _is_visible(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def _character(char: str) -> Markup:
    if _is_visible(char):
        return escape(char)
    return Markup("<mark>{}</mark>").format(ascii(char)[1:-1])


def _when(stamp: str, zone: tzinfo | None) -> str:
    """Format a time with its offset, since an hour comes twice when clocks change."""
    local = times.local(stamp, zone)
    return f"{local[:19]} {local[19:].replace('+00:00', 'UTC')}"


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s" if minutes else f"{rest} s"
    return f"{minutes // 60} h {minutes % 60} min"
