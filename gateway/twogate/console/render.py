"""Renders templates. Whatever they print is escaped, and invisible characters are named."""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from fastapi import Request
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from twogate import __version__
from twogate.formats.text import leaves_no_mark

if TYPE_CHECKING:
    import jinja2

ROOT = "/console"

_NOT_PLAIN = re.compile(r"[^\t\n -~]")
_BLANKS = re.compile(r"([ \t\r\n]{5,})")
_NAMES = {"\n": "line break", "\r": "carriage return", "\t": "tab", " ": "space"}
_MOST_LINES, _MOST_COLUMNS = 4, 48
_TONES = {"+": "added", "-": "removed", "@": "hunk"}


def page(request: Request, template: str, status: int = 200, /, **facts: Any) -> HTMLResponse:
    """Render a template with these facts, and with the visitor and the path."""
    visitor = getattr(request.state, "visitor", None)
    html = _templates().get_template(template).render(facts, visitor=visitor, path=request.url.path)
    return HTMLResponse(html, status)


def url(path: str, **query: object) -> str:
    """Return a console address. Outside text must go in `query`, where `/` means nothing."""
    given = {key: value for key, value in query.items() if value not in (None, "")}
    text = urlencode(given, quote_via=quote, errors="surrogatepass")
    return f"{ROOT}/{quote(path)}{'?' if text else ''}{text}"


def duration(seconds: float) -> str:
    """Return a length of time in its largest unit, such as `1.5 min`."""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{max(seconds, 0) * 1000:.0f} ms"


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2  # here, since a replica that only agents use shows no page

    def printable(value: object) -> object:
        """Name invisible characters in attributes, and wherever a template forgets `shown`."""
        if value is None or isinstance(value, Markup | jinja2.Undefined):
            return "" if value is None else value
        return _name_invisible(str(value), "⟨U+{:04X}⟩")

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("twogate.console"),
        autoescape=True,
        finalize=printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"url": url, "version": __version__}
    templates.filters |= {
        "shown": _shown,
        "json": functools.partial(json.dumps, ensure_ascii=False, indent=2),
        "duration": duration,
        "number": "{:,}".format,
    }
    return templates


def _shown(value: object) -> Markup:
    """Escape text as an element's content, and box each character that leaves no mark."""
    named = _name_invisible(str(escape(str(value))), '<mark class="unseen">U+{:04X}</mark>')
    return Markup(f"<bdi>{named}</bdi>")


def _name_invisible(text: str, pattern: str) -> str:
    """Replace each character that leaves no mark by the pattern, filled with its code point."""
    return _NOT_PLAIN.sub(
        lambda found: pattern.format(ord(found[0])) if leaves_no_mark(found[0]) else found[0], text
    )


def in_full(text: str) -> Markup:
    """Like the filter `shown`, but a long run of white space is counted in a box.

    It is for text that someone approves, whose end could otherwise be pushed out of view.
    """
    done: list[Markup] = []
    plain: list[str] = []
    for number, piece in enumerate(_BLANKS.split(text)):
        if number % 2 and _is_long(piece):
            done += [_shown("".join(plain)), _counted(piece)]
            plain = ["\n"] if "\n" in piece else []
        else:
            plain.append(piece)
    return Markup().join([*done, _shown("".join(plain))])


def diff_lines(diff: str) -> Iterator[tuple[str, Markup]]:
    """Yield each line's CSS class and HTML. A long run of blank lines is counted in a box."""
    for line, same in groupby(diff.removesuffix("\n").split("\n")):
        tone, count = _TONES.get(line[:1], ""), len(list(same))
        if count > _MOST_LINES and not line[1:].strip():
            yield tone, in_full(line) + _box(f"{count:,} such blank lines")
        else:
            yield from [(tone, in_full(line))] * count


def _is_long(blanks: str) -> bool:
    lines = blanks.expandtabs(4).split("\n")
    return len(lines) - 1 > _MOST_LINES or max(map(len, lines)) > _MOST_COLUMNS


def _counted(blanks: str) -> Markup:
    counts = Counter(blanks).items()
    return _box(", ".join(f"{n:,} {_NAMES[char]}{'s' * (n > 1)}" for char, n in counts))


def _box(words: str) -> Markup:
    return Markup('<mark class="unseen blanks">{}</mark>').format(words)
