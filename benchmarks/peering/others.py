"""The direct routes and the peers, each in its quickest ordinary configuration."""

import subprocess
import sys
from pathlib import Path

from .clients import HttpClient
from .rig import Rig, free_port

ENVIRONMENTS = Path(__file__).resolve().parents[2] / ".tools" / "peers"
VERSIONS = {"fastmcp": "4.2.10", "mcp-proxy": "0.13.0"}
DAY = 86_400

FASTMCP_SETTINGS = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_TELEMETRY_MODE": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
}
FASTMCP_PROXY = Path(__file__).with_name("fastmcp_proxy.py")


def programs_of(package: str) -> Path:
    """The bin folder of a peer's own environment, which is made if it lacks the pinned version."""
    folder, version = ENVIRONMENTS / package, VERSIONS[package]
    installed = f"lib/*/site-packages/{package.replace('-', '_')}-{version}.dist-info"
    if not any(folder.glob(installed)):
        print(f"Installing {package} {version} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", f"{package}=={version}"]
        subprocess.run([folder / "bin" / "python", "-m", "pip", *install], check=True)
    return folder / "bin"


async def direct_on_stdio(rig: Rig) -> None:
    await rig.start_on_stdio(rig.echo)


async def direct_over_http(rig: Rig) -> str:
    port = free_port()
    await rig.start_on_port([*rig.echo, str(port)], port)
    await rig.connect(lambda: HttpClient(port, "/mcp", idle=DAY))
    return f"http://127.0.0.1:{port}/mcp"


async def fastmcp_on_stdio(rig: Rig, programs: Path) -> None:
    rig.env |= FASTMCP_SETTINGS
    await rig.start_on_stdio([programs / "python", "-I", FASTMCP_PROXY, "stdio", *rig.echo])


async def fastmcp_over_http(rig: Rig, programs: Path) -> None:
    rig.env |= FASTMCP_SETTINGS
    port = free_port()
    await rig.start_on_port([programs / "python", "-I", FASTMCP_PROXY, str(port), *rig.echo], port)
    await rig.connect(lambda: HttpClient(port, "/mcp"))


async def mcp_proxy(rig: Rig, programs: Path) -> None:
    port = free_port()
    options = ["--host", "127.0.0.1", "--port", str(port), "--log-level", "ERROR"]
    await rig.start_on_port([programs / "mcp-proxy", *options, "--", *rig.echo], port)
    await rig.connect(lambda: HttpClient(port, "/mcp"))
