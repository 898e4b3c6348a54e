"""Whether a server's login is in order, for `twogate doctor`."""

from contextlib import closing
from typing import NamedTuple

from twogate.config.settings import Server, Settings
from twogate.credentials.oauth.logins import login_command, own_account, service_account
from twogate.state import State, server_logins


class LoginStatus(NamedTuple):
    detail: str
    remedy: str = ""
    """Empty if nothing is to be done."""


async def login_status(server: Server, settings: Settings) -> LoginStatus | None:
    """Return None if nothing says that the server wants a login. Raises GatewayError.

    Client credentials are tried out. A person's login is only read.
    """
    if not State.exists(settings.place):  # and doctor may not make a database's tables
        return None
    with closing(State.open(settings.place)) as state:
        account, count = own_account(server), await state.query(server_logins.count, server)
        if not (server.oauth or count):
            return None
        from twogate.credentials.oauth.client import OAuthClient  # which loads the SDK

        if not server.may_sign_in:
            await OAuthClient(state, server, service_account(server)).token()
            return LoginStatus(f"the client credentials for {server.name!r} got a token")
        remedy = f"Run: {login_command(server.name, settings)}"
        if await state.query(server_logins.login_id, account) is None:
            if count:
                return LoginStatus(f"logins of others to {server.name!r}: {count}. You have none")
            served = "\nUnder `twogate serve`, each principal gets a link instead."
            return LoginStatus(f"you are not signed in to {server.name!r}", remedy + served)
        status = await OAuthClient(state, server, account).status()
    if status.state != "authorized":
        return LoginStatus(f"your login to {server.name!r} has ended", remedy)
    others = f"; logins of others: {count - 1}" if count > 1 else ""
    return LoginStatus(f"you are signed in to {server.name!r}{others}")
