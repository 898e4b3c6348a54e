"""Calls over time as stacked bars. Positions are percentages, so text is never scaled."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from math import ceil

from twogate.model import Status
from twogate_audit.report.charts import Timeline

_HOUR, _DAY = timedelta(hours=1), timedelta(days=1)
_MOST_BARS, _MOST_LABELS, _MOST_TICKS = 45, 5, 5
_ORDER = [status.value for status in Status]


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
    """Lay out the bars. The keys, `first` and `last` are all hours or all days."""
    start, end = datetime.fromisoformat(first), datetime.fromisoformat(max([last, *by_time]))
    days = ceil(((end - start).days + 1) / _MOST_BARS)
    step, unit = (_DAY, "day") if days == 1 else (days * _DAY, f"{days} days")
    if "T" in first and days == 1 and end - start < 2 * _DAY:
        step, unit = _HOUR, "hour"
    timeline = Timeline(start, step, unit, (end - start) // step + 1)
    columns: list[Counter[str]] = [Counter() for _ in range(timeline.length)]
    for time, statuses in by_time.items():
        columns[(datetime.fromisoformat(time) - start) // step].update(statuses)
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
