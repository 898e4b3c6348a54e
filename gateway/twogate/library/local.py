"""A gateway inside this process."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from twogate.approvals.waiting import APPROVAL_WAIT
from twogate.config.folders import local_principal
from twogate.config.load import load_settings
from twogate.config.settings import Settings
from twogate.diagnostics import log
from twogate.entrances import model_apis, requests
from twogate.errors import GatewayError
from twogate.library import imports
from twogate.library.connection import AGENT, Link, Opener
from twogate.library.logs import mask_own_lines
from twogate.model import Caller, JsonObject
from twogate.pipeline.gateway import Gateway
from twogate.threads import in_thread

_KEEP_APART = (
    "Put the program and the workspace in folders side by side, such as agent/ and workspace/, and "
    "set `workspace` in twogate.yaml. Start a notebook, `python -m` or `python -c` in the "
    "program's folder"
)


def opener(config: Path | None) -> Opener:
    mask_own_lines()
    settings = load_settings(config)
    _check_imports(settings.workspace)
    return lambda: _opened(settings)


def _check_imports(workspace: Path) -> None:
    """Warn if the application imports from the workspace or above it, and guard the former."""
    for folder in (Path(os.path.realpath(entry)) for entry in sys.path):
        if folder == workspace:
            imports.guard(workspace)
            log.warning(
                f"this program imports from the workspace, {folder}, so the agent can change the "
                f"program's own modules. {_KEEP_APART}"
            )
            return
        if folder in workspace.parents:
            log.warning(
                f"this program imports from {folder}, so the workspace below it cannot be "
                f"written. {_KEEP_APART}"
            )
            return


@asynccontextmanager
async def _opened(settings: Settings) -> AsyncIterator[Link]:
    mask_own_lines()
    async with Gateway.open(settings, APPROVAL_WAIT) as gateway:
        yield _Local(gateway)


class _Local:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._principal = gateway, local_principal()

    async def tools(self, session_id: str) -> list[JsonObject]:
        offered = await self._gateway.tools.offer(self._caller(session_id))
        return model_apis.tool_list("mcp", offered)

    async def denied(self, own: requests.OwnDefinitions) -> dict[str, str]:
        return await requests.denied(self._gateway, own, self._principal)

    async def call(self, body: bytes, session_id: str, wait: float | None) -> JsonObject:
        return await requests.call(self._gateway, body, self._caller(session_id), "mcp", wait)

    async def admit(self, body: bytes, session_id: str, wait: float | None) -> JsonObject:
        return await requests.admit(self._gateway, body, self._caller(session_id), "mcp", wait)

    async def finish(self, report: requests.Report) -> JsonObject:
        caller = self._caller(str(report.session_id))
        if answer := await requests.finish(self._gateway, report, caller, "mcp"):
            return answer
        raise GatewayError(requests.NOT_ADMITTED)

    async def session(self, session_id: str) -> JsonObject:
        gateway, principal = self._gateway, self._principal.id
        if found := await in_thread(requests.session, gateway, session_id, principal):
            return found
        raise GatewayError(requests.NO_SESSION)

    async def check_completion(self, session_id: str) -> JsonObject:
        return await self._gateway.check_completion(self._caller(session_id))

    def _caller(self, session_id: str) -> Caller:
        mask_own_lines()
        return Caller(self._principal, session_id, AGENT)
