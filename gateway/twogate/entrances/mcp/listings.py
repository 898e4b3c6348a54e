"""Mends the entries of a list, since clients reject a whole list for one that is not valid MCP."""

from twogate.diagnostics import log
from twogate.entrances.mcp import shapes
from twogate.formats.text import shorten, visible
from twogate.model import JsonObject
from twogate_audit import large_json

UNCACHED = {"ttlMs": 0, "cacheScope": "private"}


def acceptable(items: list[JsonObject], method: str, version: str) -> list[JsonObject]:
    """Return the items as this protocol version has them, and log what has to be left out."""
    large_json.before_walking(items)
    mended = [shapes.entry(item, method, version) for item in items]
    for given, item in zip(items, mended, strict=True):
        lost = [key for key in given if item and key not in item and given[key] is not None]
        if item is None or lost:
            name, part = visible(shorten(str(given.get("name")), 200)), ", ".join(lost) or "all"
            log.warning(f"{method} leaves out what clients would refuse", name=name, part=part)
    return [item for item in mended if item is not None]
