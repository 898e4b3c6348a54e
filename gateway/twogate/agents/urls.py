"""Turns the URLs in a call's arguments into the hosts and files that they reach."""

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote

from twogate.actions.files import Paths
from twogate.actions.hosts import connect_action, parse_url
from twogate.agents.events import Event
from twogate.agents.tools import AgentTool, opaque
from twogate.errors import InputError
from twogate.mcp.methods import READ_RESOURCE
from twogate.model import Action

Connections = Callable[[Iterable[str]], Iterable[Action]]


def connections(urls: Iterable[str]) -> Iterator[Action]:
    """Yield a `connect` action for each URL."""
    for url in urls:
        try:
            # The agents parse a URL as browsers do, for which a backslash ends the host.
            yield connect_action(parse_url(url.strip().replace("\\", "/")))
        except InputError:
            yield opaque("an address is not an http or https URL")


def fetch_tool(
    keys: tuple[str, ...], signature: str | None = None, connect: Connections = connections
) -> AgentTool:
    """Describe a tool that fetches the URLs in these arguments."""

    def actions(event: Event, _: Paths) -> Iterable[Action]:
        return connect(event.argument_texts(keys))

    return AgentTool("custom", keys, signature, more_actions=actions, like="fetch_url")


def resource_tool(connect: Connections = connections) -> AgentTool:
    """Describe a tool that reads an MCP resource. A server's name may come before the URI."""

    def actions(event: Event, paths: Paths) -> Iterator[Action]:
        uri = event.text("tool_input", "uri").strip()
        if found := re.search(r"(?:^|:)file:(?://[^/]*)?(/[^?#]*)", uri, re.I):
            yield paths.action("read", unquote(found[1]))
        elif found := re.search(r"(?:^|:)(https?://.*)", uri, re.I):
            yield from connect([found[1]])

    return AgentTool("call", more_actions=actions, like=READ_RESOURCE)
