"""`twogate login` and `twogate logout`: OAuth towards a remote server."""

import asyncio
import contextlib
import functools
import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Annotated

import typer

from twogate.cli import output
from twogate.cli.options import ConfigOption
from twogate.config.folders import local_authentication, local_principal
from twogate.config.load import load_settings
from twogate.config.settings import Server, Settings
from twogate.config.values import advice_on
from twogate.credentials.oauth.logins import own_account, service_account
from twogate.errors import UsageError
from twogate.formats import http
from twogate.isolation.paths import WritableFolders
from twogate.masking import learn_settings
from twogate.model import JsonObject
from twogate.state import State, server_logins
from twogate.state.server_logins import Account

_TO_SIGN_IN = 600.0
_PATH_AND_QUERY = re.compile(r"(?<!/)/(?!/)[\w./~%-]{0,500}\?[!$-&(-~]{1,20000}", re.ASCII)

ServerArgument = Annotated[str, typer.Argument(help="Its name under `mcpServers`.")]


def login(
    server: ServerArgument,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address, as for ssh.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    settings, remote = _remote(config, server)
    if not (remote.may_sign_in or remote.oauth):
        raise UsageError(
            f"Twogate sends {server!r} no login: it has `oauth: false`, an Authorization header "
            "of its own, or an http URL that is not on loopback"
        )
    open_browser = functools.partial(_open_browser, WritableFolders(settings))
    with contextlib.closing(State.open(settings.place)) as state:
        asyncio.run(_sign_in(state, remote, None if no_browser else open_browser))


def logout(
    server: ServerArgument,
    principal: Annotated[
        str | None, typer.Option(metavar="NAME", help="Sign out this principal of `twogate serve`.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    settings, remote = _remote(config, server)
    account = Account.at(remote, principal, is_served=True) if principal else own_account(remote)
    with contextlib.closing(State.open(settings.place)) as state:
        asyncio.run(_sign_out(state, remote, account))


def _remote(config: ConfigOption, name: str) -> tuple[Settings, Server]:
    settings = load_settings(config)
    learn_settings(settings)
    remote = {each.name: each for each in settings.servers.values() if each.url}
    if name in remote:
        return settings, remote[name]
    advice = advice_on(name, remote) if remote else "the config has none"
    raise UsageError(f"no server with a `url` is named {name!r}; {advice}")


def _by() -> JsonObject:
    return {"by": local_principal().id, "authenticated": local_authentication()}


async def _sign_in(
    state: State, server: Server, open_browser: Callable[[str], None] | None
) -> None:
    from twogate.credentials.oauth.client import OAuthClient  # slow, so bad input is told first

    if server.oauth and server.oauth.is_service:
        await OAuthClient(state, server, service_account(server)).token()
        output.say(f"{server.name} needs no sign-in: its client credentials got a token.")
        return
    account = own_account(server)
    client = OAuthClient(state, server, account, _by())

    async def show(listener: str) -> None:
        async with http.client(listener) as own:
            address = (await own.get(listener)).headers["location"]
            output.say(
                f"To sign in to {server.name}, open this address in a browser:\n\n{address}\n",
                "If the browser is on another machine, its last page will not load. Paste that "
                "page's address here.",
            )
            sys.stdout.flush()
            if open_browser:
                open_browser(listener)
            lines = _typed_lines()
            while True:
                # Only its path counts, so that nothing goes to any address but the listener's.
                typed = _PATH_AND_QUERY.search(await lines.get())
                if typed and (await own.get(listener.rpartition("/")[0] + typed[0])).is_success:
                    return
                output.warn("that is not this sign-in's last page; paste its whole address")

    await client.sign_in_here(
        await state.query(server_logins.requested, account), show, _TO_SIGN_IN
    )
    scopes = " ".join((await client.status()).scopes)
    output.say(f"Signed in to {server.name}{f', with the scopes: {scopes}' if scopes else '.'}")


async def _sign_out(state: State, server: Server, account: Account) -> None:
    if await state.query(server_logins.login_id, account) is None:
        output.say(f"{account.principal} is not signed in to {server.name}.")
        return
    from twogate.credentials.oauth.client import OAuthClient

    is_revoked = await OAuthClient(state, server, account, _by()).sign_out()
    output.say(f"Signed {account.principal} out of {server.name}, and removed the tokens.")
    if not is_revoked:
        output.say("Their issuer did not revoke them. To be sure, withdraw the access there too.")


def _open_browser(writable: WritableFolders, address: str) -> None:
    """Start a browser if there is one. `webbrowser` could choose a program that an agent wrote."""
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    usual = {"darwin": "open", "win32": "explorer"}.get(sys.platform, "xdg-open")
    if not (named := os.environ.get("BROWSER") or (usual if has_screen else "")):
        return
    # As is usual: programs between colons, with %s for the address. If none starts, it is printed.
    with contextlib.suppress(OSError, ValueError):
        name, *words = shlex.split(named.split(os.pathsep)[0])
        words = [word.replace("%s", address) for word in words] + [address] * ("%s" not in named)
        is_own = os.path.isabs(name) and not writable.touches(name)
        if program := name if is_own else os.sep not in name and writable.find_program(name):
            folders = filter(os.path.isabs, os.get_exec_path())
            path = os.pathsep.join(folder for folder in folders if not writable.touches(folder))
            subprocess.Popen(
                [program, *words],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=os.path.abspath(os.sep),
                env={**os.environ, "PATH": path},
                start_new_session=True,  # it outlives this command
            )


def _typed_lines() -> asyncio.Queue[str]:
    """Read standard input in a thread that does not keep the command from ending."""
    lines, loop = asyncio.Queue[str](), asyncio.get_running_loop()

    def read() -> None:
        # Unbuffered, since Python cannot end while a thread holds the lock of `sys.stdin`.
        with contextlib.suppress(OSError, RuntimeError), open(0, "rb", 0, closefd=False) as typed:
            for line in filter(None, map(bytes.strip, typed)):
                loop.call_soon_threadsafe(lines.put_nowait, line.decode("ascii", "ignore"))

    threading.Thread(target=read, daemon=True).start()
    return lines
