"""Listens until it is told to stop, and then lets the calls in flight end."""

import asyncio
import contextlib
import ipaddress
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator

import uvicorn
from starlette.types import ASGIApp

from twogate.approvals.waiting import APPROVAL_WAIT
from twogate.config.settings import Settings
from twogate.diagnostics import log
from twogate.entrances.garbage_collection import tune_for_serving
from twogate.entrances.http.app import make_app
from twogate.entrances.http.connections import Connection
from twogate.entrances.http.guard import Console
from twogate.entrances.http.health import Health
from twogate.entrances.http.limits import LoadLimits
from twogate.entrances.http.mcp_endpoint import McpEndpoint
from twogate.errors import GatewayError, UsageError
from twogate.pipeline.gateway import Gateway
from twogate.telemetry.metrics import Metrics

_LAST_ANSWERS = 3
"""Seconds for cancelled calls to be answered, and again for clients to read their answers."""


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone. uvicorn would raise them again before the log is closed."""
        yield


async def serve_http(
    settings: Settings, host: str, port: int, make_console: Callable[[Gateway], Console]
) -> None:
    """Serve until cancelled. Raises GatewayError if calls still ran after the drain."""
    async with contextlib.AsyncExitStack() as stack:
        listener, metrics_listener = stack.enter_context(_listening(host, port)), None
        if settings.serve.metrics_port is not None:
            metrics_listener = stack.enter_context(_listening(host, settings.serve.metrics_port))
        origin = _public_origin(listener, settings)
        opening = Gateway.open(settings, APPROVAL_WAIT, served_at=origin)
        gateway = await stack.enter_async_context(opening)
        with gateway.state.reading():  # a log that cannot be opened stops the start
            _announce(listener, settings)
        metrics = Metrics()
        gateway.monitors.append(metrics)
        limits, health = LoadLimits(settings.serve, metrics), Health(gateway, metrics)
        stack.callback(health.close)
        if metrics_listener:
            await stack.enter_async_context(_serving(health.metrics_app, metrics_listener))
            log.info(f"metrics are at {_origin(metrics_listener)}/metrics")
        mcp, console = McpEndpoint(gateway, limits), make_console(gateway)
        stack.push_async_callback(mcp.sessions.aclose)
        await stack.enter_async_context(console.opened(origin))
        app = make_app(gateway, host, mcp, console, limits, health)
        tune_for_serving()
        serving = await stack.enter_async_context(_serving(app, listener))
        stack.callback(mcp.sessions.end_input)
        try:
            await asyncio.shield(serving)
        finally:
            await _drain(gateway, limits)


async def _drain(gateway: Gateway, limits: LoadLimits) -> None:
    """Wait for the calls in flight. The port stays open for probes and for their approvals."""
    limits.is_draining, seconds = True, gateway.settings.serve.drain
    gateway.waiting.stop()
    if limits.in_flight:
        log.info(f"stopping; requests in flight have {seconds:g} s to end", count=limits.in_flight)
    if not await _wait_until_idle(limits, seconds) and (count := gateway.cut_short()):
        await _wait_until_idle(limits, _LAST_ANSWERS)
        raise GatewayError(f"calls cancelled after {seconds:g} s (serve.drain): {count}")


async def _wait_until_idle(limits: LoadLimits, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while limits.in_flight and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return not limits.in_flight


@contextlib.asynccontextmanager
async def _serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[asyncio.Task[None]]:
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http=Connection,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_LAST_ANSWERS,
        headers=[("cache-control", "no-store"), ("x-content-type-options", "nosniff")],
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield serving
    finally:
        server.should_exit = True
        await serving


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    except (OSError, TypeError) as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {error}") from error
    # Connections inherit it. Without it, each reply's body waits for its head's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _origin(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://{f'[{address}]' if ':' in address else address}:{port}"


def _public_origin(listener: socket.socket, settings: Settings) -> str:
    """Return the origin at which a browser finds the service."""
    address, port = listener.getsockname()[:2]
    is_any = ipaddress.ip_address(address).is_unspecified
    return settings.serve.url or (f"http://localhost:{port}" if is_any else _origin(listener))


def _announce(listener: socket.socket, settings: Settings) -> None:
    log.info(f"listening on {_origin(listener)}")
    ip = ipaddress.ip_address(listener.getsockname()[0])
    if not (ip.is_loopback or settings.serve.url.startswith("https:")):
        log.warning("tokens cross the network in the clear: put TLS in front, and set serve.url")
