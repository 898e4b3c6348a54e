"""The overview page: what happened in a period, what stopped work, and whether the log verifies."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from math import ceil
from typing import Literal, TypeAlias

from fastapi import APIRouter, Request
from starlette.responses import RedirectResponse, Response

from twogate.console.access import Form, SignedIn
from twogate.console.render import page, url
from twogate.console.verification import Checks, Verification
from twogate.entrances.http.access import TheGateway
from twogate.model import Status
from twogate_audit.log.records import timestamp
from twogate_audit.report.charts import Timeline
from twogate_audit.summary.changes import DAY, HOUR, NO_RULE, WAIT_BANDS
from twogate_audit.summary.reader import OTHERS

router = APIRouter()

Period: TypeAlias = Literal["24h", "7d", "30d", "all"]
_PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "all": "All"}
# Whole hours or days of UTC, the current one included.
_BACK = {"24h": (23 * 3600, HOUR), "7d": (6 * 86400, DAY), "30d": (29 * 86400, DAY)}
_MOST_ROWS = 8
_LONGEST_WAIT = 2.0
"""Seconds that a page waits for a check of the log."""
_QUICK_TO_CHECK, _FEW_RECORDS = 5000, 100
_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MOST_BARS, _MOST_LABELS, _MOST_TICKS = 45, 5, 5
_ORDER = [status.value for status in Status]


@router.get("/overview")
def overview(
    request: Request, _: SignedIn, gateway: TheGateway, period: Period = "24h"
) -> Response:
    now = time.time()
    since = _start(period, now)
    with gateway.state.summary() as summary:
        counts, by_time = summary.counts(since), summary.statuses_by_period(since)
        has_calls = bool(counts.statuses or summary.counts().statuses)
        first = since or min(by_time, default=timestamp(now)[:DAY])
        # By days, so short a log would have only one or two bars.
        if not since and first >= timestamp(now - 86400)[:DAY]:
            first = f"{first}T00"
            by_time = summary.statuses_by_period(first)
    by_rule: Counter[str] = Counter()
    for (rule, _status), calls in counts.stops.items():
        by_rule[rule] += calls
    return page(
        request,
        "overview.html",
        period=period,
        periods=_PERIODS,
        since=since and since + "T00:00:00Z"[len(since) - DAY :],
        summary=summary,
        counts=counts,
        has_calls=has_calls,
        chart=chart(by_time, first, timestamp(now)[: len(first)]),
        rules=by_rule.most_common(),
        blocks=counts.blocks.most_common(),
        most_rows=_MOST_ROWS,
        stand_ins={NO_RULE: "No rule", OTHERS: "Others, too many to tell apart"},
        bands=WAIT_BANDS,
        checks=_checks(request.app.state.verification, summary.log_size),
    )


@router.post("/overview/verify")
def verify(request: Request, _: Form, period: Period = "24h") -> Response:
    verification: Verification = request.app.state.verification
    verification.refresh(fresh_for=0)
    verification.checks(_LONGEST_WAIT)
    return RedirectResponse(url("overview", period=period) + "#log", 303)


def _checks(verification: Verification, log_size: int) -> Checks:
    """Start a check if one is due. Wait for it only if the log is so small that it ends soon."""
    started, last = verification.refresh(), verification.checks().last
    verified = last and last.verified
    # A check says little about a log that has since doubled. One that failed has no size.
    if verified and not verified.fault and 2 * verified.size + _FEW_RECORDS < log_size:
        started = started or verification.refresh(fresh_for=0)
    return verification.checks(_LONGEST_WAIT if started and log_size <= _QUICK_TO_CHECK else 0)


def _start(period: Period, now: float) -> str:
    back, length = _BACK.get(period, (0, 0))
    return timestamp(now - back)[:length]


@dataclass(frozen=True)
class Segment:
    status: str
    top: float
    height: float


@dataclass(frozen=True)
class Bar:
    name: str
    label: str
    """The text under the axis. It is empty for most bars, for lack of room."""
    statuses: Counter[str]
    segments: list[Segment]


@dataclass(frozen=True)
class Chart:
    unit: str
    statuses: list[str]
    bars: list[Bar]
    ticks: list[tuple[int, float]]
    """A number of calls, and its place from the top."""


def chart(by_time: Mapping[str, Counter[str]], first: str, last: str) -> Chart:
    """Lay out calls over time as stacked bars, in percentages, so that text is never scaled.

    The keys, `first` and `last` are all hours or all days.
    """
    start, end = datetime.fromisoformat(first), datetime.fromisoformat(max([last, *by_time]))
    days = ceil(((end - start).days + 1) / _MOST_BARS)
    step, unit = (_DAY, "day") if days == 1 else (days * _DAY, f"{days} days")
    if "T" in first and days == 1 and end - start < 2 * _DAY:
        step, unit = _HOUR, "hour"
    timeline = Timeline(start, step, unit, (end - start) // step + 1)
    columns: list[Counter[str]] = [Counter() for _ in range(timeline.length)]
    for period, statuses in by_time.items():
        columns[(datetime.fromisoformat(period) - start) // step].update(statuses)
    present = {status for column in columns for status in column}
    order = [status for status in _ORDER if status in present] + sorted(present - set(_ORDER))
    ticks, every = _ticks(max(map(Counter.total, columns))), ceil(len(columns) / _MOST_LABELS)
    pattern = "%H:%M" if step == _HOUR else "%b %Y" if days > 8 else "%d %b"
    bars = [
        Bar(
            timeline.label(at),
            f"{start + at * step:{pattern}}" if at % every == (every - 1) // 2 else "",
            column,
            _stacked(column, order, ticks[-1]),
        )
        for at, column in enumerate(columns)
    ]
    return Chart(unit, order, bars, [(tick, 100 - 100 * tick / ticks[-1]) for tick in ticks])


def _ticks(highest: int) -> range:
    steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
    step = next(step for step in steps if step * _MOST_TICKS >= highest)
    return range(0, max(highest, 1) + step, step)


def _stacked(column: Counter[str], order: list[str], scale: int) -> list[Segment]:
    segments, top = [], 100.0
    for status in filter(column.get, order):
        top -= (height := 100 * column[status] / scale)
        segments.append(Segment(status, round(top, 3), round(height, 3)))
    return segments
