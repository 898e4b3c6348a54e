"""How much the service takes on. What is over is refused at once, and never queued."""

import asyncio
import ipaddress
import math
import time
from collections import OrderedDict

from starlette.exceptions import HTTPException

from twogate.config.settings import ServeSettings
from twogate.telemetry.metrics import Metrics, Reason
from twogate.telemetry.slots import Pool, Slot

MOST_STREAMS = 1024
_LEAST_FOLLOW_UPS = 256
_MOST_PRINCIPALS = 10_000
_EACH_ADDRESS, _ALL_ADDRESSES = (60, 60), (600, 60)
"""So many requests without a valid token, in so many seconds."""
_BETWEEN_TURNS, _LONGEST_WAIT = 0.004, 4.0
_CAUSES: dict[Reason, str] = {
    "overload": "too many requests are in flight, or too many of yours (serve.max_in_flight)",
    "rate_limit": "you have sent too many requests (serve.rate_limit)",
    "no_token": "too many requests have come without a valid token",
    "stopping": "the gateway is stopping",
}


class Refusal(HTTPException):
    """The 429 or 503 for a request that is over a limit, or that comes during a drain."""

    def __init__(self, reason: Reason, seconds: float = 1) -> None:
        self.reason, wait = reason, math.ceil(seconds)
        status, headers = 429, {"retry-after": str(wait)}
        if reason == "stopping":  # a new connection may reach another replica
            status, headers = 503, {**headers, "connection": "close"}
        super().__init__(status, f"{_CAUSES[reason]}; nothing ran, so retry in {wait} s", headers)


class Rate:
    """A bucket for each principal, which holds `count` requests and fills in `period` seconds."""

    def __init__(self, count: int, period: float) -> None:
        self._count, self._per_second = count, count / period
        self._buckets = OrderedDict[str, tuple[float, float]]()

    def take(self, principal: str, now: float) -> float:
        """Count a request and return 0, or return the seconds to wait without counting it."""
        left, then = self._buckets.pop(principal, (self._count, now))
        left = min(self._count, left + (now - then) * self._per_second)
        self._buckets[principal] = (left - 1 if left >= 1 else left, now)
        if len(self._buckets) > _MOST_PRINCIPALS:
            self._buckets.popitem(last=False)
        return max(0, 1 - left) / self._per_second


class TokenlessLimits:
    """Limits the requests that turn out to have no valid token."""

    def __init__(self, rate_limit: tuple[int, int] | None) -> None:
        count, period = min(rate_limit or _EACH_ADDRESS, _EACH_ADDRESS, key=lambda r: r[0] / r[1])
        self._each, self._all = Rate(count, period), Rate(*_ALL_ADDRESSES)
        self._next_turn = 0.0

    def refusal(self, address: str) -> Refusal | None:
        """Count a request from this address, and return its refusal if it is over a limit."""
        if ":" in address:  # one IPv6 machine has a whole /64 to choose from
            address = ipaddress.IPv6Address(address).exploded[:19]
        now = time.monotonic()
        wait = self._each.take(address, now) or self._all.take("", now)
        return Refusal("no_token", wait) if wait else None

    async def turn(self) -> bool:
        """Wait for a turn to answer, or return False at once if too many are waiting.

        Answers are spaced out, since a refusal costs the processor as much as a small call.
        """
        now = time.monotonic()
        if (wait := self._next_turn - now) > _LONGEST_WAIT:
            return False
        self._next_turn = max(now, self._next_turn) + _BETWEEN_TURNS
        if wait > 0:
            await asyncio.sleep(wait)
        return True


class LoadLimits:
    """The slots for requests in flight, and the rate limits."""

    def __init__(self, settings: ServeSettings, metrics: Metrics) -> None:
        self._metrics, self.is_draining = metrics, False
        self.work, self.streams = Pool(settings.max_in_flight), Pool(MOST_STREAMS)
        self._held = Pool(settings.max_in_flight)
        self._follow_ups = Pool(max(settings.max_in_flight, _LEAST_FOLLOW_UPS))
        self._rate = Rate(*settings.rate_limit) if settings.rate_limit else None
        self.tokenless = TokenlessLimits(settings.rate_limit)

    @property
    def in_flight(self) -> int:
        """The number of requests that a drain waits for."""
        return self.work.taken + self._held.taken + self._follow_ups.taken

    def new(self, principal: str, pool: Pool) -> Slot:
        """Return a slot for new work, or raise `Refusal`. Enter it before awaiting anything."""
        if self.is_draining:
            raise Refusal("stopping")
        if not pool.has_room(principal):
            raise Refusal("overload")
        if self._rate and (wait := self._rate.take(principal, time.monotonic())):
            raise Refusal("rate_limit", wait)
        return Slot(principal, pool, self._held)

    def count(self, error: HTTPException) -> None:
        if isinstance(error, Refusal):
            self._metrics.refused(error.reason)
        elif error.status_code == 429:
            self._metrics.refused("overload")

    def follow_up(self, principal: str) -> Slot:
        """Return a slot for a request that helps work to end. These have their own pool."""
        if not self._follow_ups.has_room(principal):
            raise Refusal("overload")
        return Slot(principal, self._follow_ups, self._held)
