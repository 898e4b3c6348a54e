"""Gets a credential's value, from its command or its variable."""

import os
import re
import shlex

from twogate.config.settings import Credential, Settings
from twogate.credentials.outside import Outside
from twogate.errors import GatewayError
from twogate.isolation.paths import WritableFolders
from twogate.isolation.plan.layout import Layout, SandboxSpec
from twogate.isolation.requester import Requester
from twogate.masking import finder

_WITHIN = 60.0


async def value_of(credential: Credential, outside: Outside) -> str:
    """Return the value, which is masked from now on. Raises GatewayError."""
    subject = f"the credential '{credential.name}'"
    if credential.command:
        try:
            value = await _output(credential, outside)
        except GatewayError as error:
            raise GatewayError(f"{subject} has no value: {error}") from error
    else:
        value = outside.requester.outside.get(credential.env) or os.environ.get(credential.env, "")
    if not (value := value.strip()):
        why = (
            "its command printed nothing" if credential.command else f"{credential.env} is not set"
        )
        raise GatewayError(f"{subject} has no value: {why}")
    finder.learn([(credential.name, finder.encoded(value))])
    if not re.fullmatch(r"[ -~]{1,16384}", value):
        raise GatewayError(f"{subject} is not one line of ASCII, so no header can hold it")
    return value


async def try_out(credential: Credential, settings: Settings) -> None:
    """Raise GatewayError unless a command that started here would get a value."""
    profile = settings.profiles[settings.profile]
    spec = SandboxSpec(profile, Layout(), str(settings.workspace), str(settings.state_dir))
    nobody = Requester(spec, None, os.environ, lambda _: None, WritableFolders(settings))
    await value_of(credential, Outside(nobody))


async def _output(credential: Credential, outside: Outside) -> str:
    if not outside.is_users_command(shlex.join(credential.command)):
        raise GatewayError("its command names what the agent can write, so it is not run")
    try:
        ended = await outside.run(credential.command, within=_WITHIN)
    except TimeoutError:
        raise GatewayError(f"its command did not end within {_WITHIN:g} s") from None
    except OSError as error:
        raise GatewayError(f"its command cannot start ({error.strerror})") from error
    # What it printed is not passed on, since that may hold the secret in any form.
    if ended.status:
        raise GatewayError(f"its command failed with status {ended.status}")
    return ended.output.decode(errors="replace")
