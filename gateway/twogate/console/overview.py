"""The overview page: what happened in a period, what stopped work, and whether the log verifies."""

import time
from collections import Counter
from typing import Literal, TypeAlias

from fastapi import APIRouter, Request
from starlette.responses import RedirectResponse, Response

from twogate.console.access import Form, SignedIn
from twogate.console.charts import chart
from twogate.console.render import page, url
from twogate.console.verification import Checks, Verification
from twogate.entrances.http.access import TheGateway
from twogate_audit.log.records import timestamp
from twogate_audit.summary.changes import DAY, HOUR, NO_RULE, WAIT_BANDS
from twogate_audit.summary.reader import OTHERS

router = APIRouter()

Period: TypeAlias = Literal["24h", "7d", "30d", "all"]
_PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "all": "All"}
# Whole hours or days of UTC, the current one included.
_BACK = {"24h": (23 * 3600, HOUR), "7d": (6 * 86400, DAY), "30d": (29 * 86400, DAY)}
_MOST_ROWS = 8
_PATIENCE = 2.0
"""Seconds that a page waits for a check of the log."""
_QUICK_TO_CHECK, _FEW_RECORDS = 5000, 100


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
    verification.checks(_PATIENCE)
    return RedirectResponse(url("overview", period=period) + "#log", 303)


def _checks(verification: Verification, log_size: int) -> Checks:
    """Start a check if one is due. Wait for it only if the log is so small that it ends soon."""
    started, last = verification.refresh(), verification.checks().last
    verified = last and last.verified
    # A check says little about a log that has since doubled. One that failed has no size.
    if verified and not verified.fault and 2 * verified.size + _FEW_RECORDS < log_size:
        started = started or verification.refresh(fresh_for=0)
    return verification.checks(_PATIENCE if started and log_size <= _QUICK_TO_CHECK else 0)


def _start(period: Period, now: float) -> str:
    back, length = _BACK.get(period, (0, 0))
    return timestamp(now - back)[:length]
