"""Announces a new approval to a URL, with a Standard Webhooks signature and a body for Slack."""

import asyncio
import html
import json

import structlog

from twogate.config.settings import Webhook
from twogate.formats import http
from twogate.formats.text import shorten, visible
from twogate.model import JsonObject

log = structlog.get_logger()

_PAUSES = (0, 1, 4, 15)
_TIME_LIMIT = _AT_EXIT = 5
_SENT = ("id", "tool", "principal", "session_id", "workspace", "reasons", "profile", "expires")


class Announcer:
    def __init__(self, webhook: Webhook, public_url: str) -> None:
        self._webhook, self._public_url = webhook, public_url
        self._sending: set[asyncio.Task[None]] = set()

    def announce(self, approval: JsonObject) -> None:
        """Send it in the background, so that a slow receiver holds up no call."""
        body = _body(approval, self._public_url)
        task = asyncio.create_task(self._deliver(approval["id"], body))
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    async def aclose(self) -> None:
        if self._sending:
            _, late = await asyncio.wait(self._sending, timeout=_AT_EXIT)
            for task in late:
                log.error("an approval was not announced before the exit")
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _deliver(self, approval_id: str, body: bytes) -> None:
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            headers = http.signed_headers(self._webhook.secret, approval_id, body)
            try:
                async with http.post(self._webhook.url, body, headers, _TIME_LIMIT) as sent:
                    if sent.is_success:
                        return
                    cause = f"it answered {sent.status_code}"
            except http.RequestError as error:
                cause = str(error)
            log.warning("the webhook did not take an approval", approval=approval_id, cause=cause)


def _body(approval: JsonObject, public_url: str) -> bytes:
    link = f"{public_url}/console/approvals/one?id={approval['id']}"
    linked = {"type": "section", "text": {"type": "mrkdwn", "text": f"<{link}|Review it>"}}
    arguments = json.dumps(approval["arguments"], ensure_ascii=False)
    lines = (
        f"{approval['principal']} asks to run {shorten(approval['tool'], 200)}",
        f"Arguments: {shorten(arguments, 1000)}",
        *(f"Why: {shorten(reason, 300)}" for reason in approval["reasons"][:3]),
        *(f"Must be approved by: {group}" for group in approval["approvers"]),
        f"Review it, then: twogate approvals approve {approval['id']}",
    )
    text = "\n".join(map(visible, lines))
    return json.dumps(
        {
            "type": "approval.requested",
            # Escaped and plain, so that an agent can neither page a channel nor plant a link.
            "text": html.escape(text, quote=False),
            "mrkdwn": False,
            "unfurl_links": False,
            "blocks": [
                {"type": "section", "text": {"type": "plain_text", "text": shorten(text, 2900)}},
                *([linked] if public_url else []),
            ],
            "approval": {key: approval[key] for key in (*_SENT, "approvers")},
            **({"url": link} if public_url else {}),
        }
    ).encode()
