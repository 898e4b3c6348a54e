"""The URLs in a call's arguments, as the hosts and files that they reach."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.agents.events import Event
from twogate.agents.settings_files import dig
from twogate.errors import InputError
from twogate.model import Action

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://\S+")


def connections(event: Event, texts: Iterable[str]) -> Iterator[Action]:
    if event.agent == "gemini":
        texts = [url.rstrip(".,;:!?)'\">") for text in texts for url in _URL.findall(text)]
    for url in texts:
        try:
            # The agents parse a URL as browsers do, for which a backslash ends the host.
            yield connect_action(parse_url(url.strip().replace("\\", "/")))
        except InputError:
            yield Action("opaque", {"why": "an address is not an http or https URL"})


def resource_actions(event: Event, paths: Paths) -> Iterator[Action]:
    """Gemini puts the server's name before an MCP resource's URI."""
    uri = event.text("tool_input", "uri").strip()
    if found := re.search(r"(?:^|:)file:(?://[^/]*)?(/[^?#]*)", uri, re.I):
        yield paths.action("read", unquote(found[1]))
    elif found := re.search(r"(?:^|:)(https?://.*)", uri, re.I):
        yield from connections(event, [found[1]])


def socket_actions(event: Event, _: Paths) -> Iterator[Action]:
    if event.arguments.get("ws") is not None:
        url = re.sub(r"^\s*ws", "http", event.text("tool_input", "ws", "url"), flags=re.I)
        yield from connections(event, [url])


def page_actions(event: Event, _: Paths) -> Iterator[Action]:
    """Codex's web tool names a page by its URL, or by a plain id from an earlier result."""
    lists = (value for value in event.arguments.values() if isinstance(value, list))
    pages = (str(dig(entry, "ref_id") or "") for entries in lists for entry in entries)
    return connections(event, (page for page in pages if not re.fullmatch(r"\w*", page)))
