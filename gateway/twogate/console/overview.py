"""The overview page: what happened in a period, what stopped work, and whether the log verifies."""

import time
from collections import Counter
from typing import Literal, TypeAlias

from fastapi import APIRouter, Request
from starlette.responses import RedirectResponse, Response

from twogate.console.access import Form, SignedIn
from twogate.console.charts import chart
from twogate.console.digest import Digest
from twogate.console.digest.counts import DAY, HOUR, NO_RULE, OTHERS, WAIT_BANDS
from twogate.console.render import page, url
from twogate.console.verification import Verification
from twogate_audit.log.records import timestamp

router = APIRouter()

Period: TypeAlias = Literal["24h", "7d", "30d", "all"]
_PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "all": "All"}
# Whole hours or days of UTC, the current one included.
_BACK = {"24h": (23 * 3600, HOUR), "7d": (6 * 86400, DAY), "30d": (29 * 86400, DAY)}
_PATIENCE = 2.0
_MOST_ROWS, _FEW = 8, 100


@router.get("/overview")
def overview(request: Request, _: SignedIn, period: Period = "24h") -> Response:
    digest: Digest = request.app.state.digest
    verification: Verification = request.app.state.verification
    now, started = time.time(), verification.refresh()
    progress = digest.catch_up()
    last = verification.standing().last
    if last and last.verified and 2 * last.verified.size + _FEW < progress.total:
        # It says little of a log that has doubled. One that failed has no size.
        started = started or (not last.verified.fault and verification.refresh(fresh_for=0))
    standing = verification.standing(now + _PATIENCE - time.time() if started else 0)
    since = _start(period, now)
    counts, by_time = digest.counts(since), digest.statuses(since)
    first = since or min(by_time, default=timestamp(now)[:DAY])
    if not since and first >= timestamp(now - 86400)[:DAY]:  # one or two bars would show nothing
        first = f"{first}T00"
        by_time = digest.statuses(first)
    by_rule: Counter[str] = Counter()
    for (rule, _status), calls in counts.stops.items():
        by_rule[rule] += calls
    return page(
        request,
        "overview.html",
        period=period,
        periods=_PERIODS,
        since=since and since + "T00:00:00Z"[len(since) - DAY :],
        progress=progress,
        counts=counts,
        has_calls=bool(counts.statuses or digest.counts().statuses),
        chart=chart(by_time, first, timestamp(now)[: len(first)]),
        rules=by_rule.most_common(),
        blocks=counts.blocks.most_common(),
        most_rows=_MOST_ROWS,
        stand_ins={NO_RULE: "No rule", OTHERS: "Others, too many to tell apart"},
        bands=WAIT_BANDS,
        standing=standing,
    )


@router.post("/overview/verify")
def verify(request: Request, _: Form, period: Period = "24h") -> Response:
    verification: Verification = request.app.state.verification
    verification.refresh(fresh_for=0)
    verification.standing(_PATIENCE)
    return RedirectResponse(url("overview", period=period) + "#log", 303)


def _start(period: Period, now: float) -> str:
    back, length = _BACK.get(period, (0, 0))
    return timestamp(now - back)[:length]
