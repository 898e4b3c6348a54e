"""Times as people type them. What cannot be read in just one way raises ValueError."""

import re
import time
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SHORT_UNITS = {"sec": "second", "min": "minute", "hr": "hour"} | {u[0]: u for u in _UNITS}
_NEAR_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?([a-z]+) ?")
_OFFSET = r"(?:utc|gmt)?([+-])([01]?\d|2[0-3])(?::?([0-5]\d))?"
_NAMED_ZONE = re.compile(r"(.+) (utc|gmt|[a-z_]+/[a-z\d_/+-]+|(?:utc|gmt)[+-][\d:]+)", re.I)
_CLOCK = re.compile(
    r"(?:(?P<day>.*?)(?: at | |(?<=\d)t))?"
    r"(?P<hour>\d\d?)(?=:| ?[ap]m)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?)?"
    r"(?: ?(?P<half>[ap]m))? ?(?P<zone>z|[+-][\d:]+)?"
)
_EXAMPLES = 'write it like 7d, 90m, yesterday, 2026-03-01 or "1 March 2026 14:00"'


def zone_named(name: str | None) -> tzinfo | None:
    """Return the zone with this name. None stands for this machine's, as it does in `datetime`."""
    if name is None or name.lower() == "local":
        return None
    if name.lower() in ("z", "utc", "gmt"):
        return UTC
    if found := re.fullmatch(_OFFSET, name.lower()):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            f"{name!r} is not a time zone known here; write it like Europe/Berlin, UTC or +02:00"
        ) from None


def moment(text: str, zone: tzinfo | None = None, *, end: bool = False) -> str:
    """Return a typed time as records hold one. As an `end`, a day or a month is included."""
    words = " ".join(text.replace(",", " ").split())
    if len(words) > 100:
        raise ValueError(f"this is too long for a time; {_EXAMPLES}")
    if named := _NAMED_ZONE.fullmatch(words):
        words, zone = named[1], zone_named(named[2])
    try:
        found = _read(words.lower(), zone, end).astimezone(UTC)
    except (OverflowError, OSError):
        raise ValueError(f"{text!r} is out of range") from None
    except ValueError as error:
        raise ValueError(f"{text!r} cannot be read as a time: {error}") from None
    return found.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def deadline(text: str) -> float:
    """Return a typed time that lies ahead, in seconds since 1970. A duration counts from now."""
    now, seconds = time.time(), _span(" ".join(text.lower().split())[:100])
    try:
        if seconds is None:
            found = datetime.fromisoformat(moment(text, end=True)).timestamp()
        else:
            found = datetime.fromtimestamp(now + seconds, UTC).timestamp()
    except (OverflowError, OSError):
        raise ValueError(f"{text!r} is out of range") from None
    if found <= now:
        raise ValueError(f"{text!r} is not in the future")
    return found


def local(stamp: str, zone: tzinfo | None) -> str:
    """Format a record's time for a reader, to the second and with its offset."""
    found = datetime.fromisoformat(stamp)
    try:
        found = found.astimezone(zone)
    except (OverflowError, OSError, ValueError):  # the calendar's ends have no local time
        found = found.astimezone(UTC)
    return found.isoformat(" ", "seconds")


def zone_name(zone: tzinfo | None) -> str:
    return str(zone) if zone else f"{'/'.join(dict.fromkeys(time.tzname))} (local)"


def period(since: str | None, until: str | None, zone: tzinfo | None) -> str:
    """Describe a period as it was understood."""
    start = local(since, zone) if since else "the start of the log"
    end = f"just before {local(until, zone)}" if until else "the end of the log"
    covered = f"from {start} to {end}" if since or until else "the whole log"
    return f"Period: {covered}. Time zone: {zone_name(zone)}."


def _read(words: str, zone: tzinfo | None, end: bool) -> datetime:
    now = datetime.fromtimestamp(time.time(), UTC)
    if words == "now":
        return now
    if (seconds := _span(words.removesuffix(" ago"))) is not None:
        return now - timedelta(seconds=seconds)
    clock = _CLOCK.fullmatch(words)
    if clock and clock["zone"]:
        zone = zone_named(clock["zone"])
    today = now.astimezone(zone).date()
    if clock:
        day, is_month = _day(clock["day"] or "today", today)
        if is_month:
            raise ValueError("it names no day")
        wall = datetime(day.year, day.month, day.day) + _time_of_day(clock)
    else:
        day, is_month = _day(words, today)
        if end:
            day = (day + timedelta(31)).replace(day=1) if is_month else day + timedelta(1)
        wall = datetime(day.year, day.month, day.day)
    # When clocks change, a time may come twice or never. The wider period hides nothing.
    readings = [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]
    if clock:
        return max(readings) if end else min(readings)
    return min((one for one in readings if one.astimezone(zone).date() >= day), default=readings[0])


def _span(words: str) -> float | None:
    if not words or _SPAN.sub("", words):
        return None
    seconds = 0.0
    for count, unit in _SPAN.findall(words):
        name = unit.removesuffix("s") if len(unit) > 2 else unit
        if (size := _UNITS.get(_SHORT_UNITS.get(name, name))) is None:
            return None
        seconds += float(count) * size
    return seconds


def _time_of_day(clock: re.Match[str]) -> timedelta:
    hour, minute = int(clock["hour"]), int(clock["minute"] or 0)
    second = float(clock["second"] or 0)
    if hour not in (range(1, 13) if clock["half"] else range(24)) or minute > 59 or second >= 61:
        raise ValueError("there is no such time of day")
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    return timedelta(hours=hour, minutes=minute, seconds=second)


def _day(words: str, today: date) -> tuple[date, bool]:
    """The day, and whether it stands for its whole month."""
    if words in _NEAR_DAYS:
        return today + timedelta(_NEAR_DAYS[words]), False
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", words):
        return date(int(found[1]), int(found[2]), int(found[3] or 1)), not found[3]
    if found := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})", words):
        (low, high), year = sorted((int(found[1]), int(found[2]))), int(found[3])
        if low != high and high <= 12:
            one, other = date(year, low, high), date(year, high, low)
            raise ValueError(f"it could mean {one} or {other}; write one of those")
        return date(year, low, high), False
    day = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
    month = r"(?P<month>[a-z]{3,})\.?"
    for start in (f"(?:{day}[ -])?{month}", f"{month} {day}"):
        if found := re.fullmatch(rf"{start}[ -](?P<year>\d{{4}})", words):
            for number, name in enumerate(_MONTHS, 1):
                if name.startswith(found["month"]):
                    first = date(int(found["year"]), number, int(found["day"] or 1))
                    return first, not found["day"]
    raise ValueError(_EXAMPLES)
