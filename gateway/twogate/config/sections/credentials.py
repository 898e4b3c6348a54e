"""The `credentials` section."""

import re

from twogate.config.sections.handlers import read_command
from twogate.config.sections.network import read_host_rule
from twogate.config.settings import Credential, HostRule
from twogate.config.values import Value

_NEEDED_INSIDE = re.compile(r"PATH|HOME|TWOGATE_\w*|(?i:(https?|all|no)_proxy)")


def read_credentials(section: Value) -> dict[str, Credential]:
    read: dict[str, Credential] = {}
    for name, value in section.entries().items():
        credential = _credential(name, value)
        if other := next((each for each in read.values() if each.env == credential.env), None):
            value.fail(f"{credential.env} is the variable of '{other.name}' already")
        read[name] = credential
    return read


def _credential(name: str, value: Value) -> Credential:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        value.fail("a credential's name is up to 64 letters, digits, `_`, `.` and `-`")
    keys = value.section(("hosts", "env", "command"))
    if not (hosts := keys["hosts"].each(_host) if "hosts" in keys else ()):
        value.fail("list under `hosts` where it may be sent")
    if "env" not in keys:
        value.fail("`env` is missing; name the variable in which programs look for it")
    variable = keys["env"].word()
    if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):  # not quoted: it may be the secret
        keys["env"].fail("expected the name of a variable, with no value and no $")
    if keys["env"].variables():
        keys["env"].fail("write the variable's name alone, without ${}")
    if _NEEDED_INSIDE.fullmatch(variable):
        keys["env"].fail(f"a sandbox needs {variable} for itself")
    if "command" not in keys:
        return Credential(name, hosts, variable)
    argv, _ = read_command(keys["command"])
    given = keys["command"]
    written = (given.written(),) if given.is_text else given.each(Value.written)
    return Credential(name, hosts, variable, argv, written)


def _host(value: Value) -> HostRule:
    rule = read_host_rule(value)
    if rule.host == "*" or (rule.host.startswith("*.") and "." not in rule.host[2:]):
        value.fail("this could send the credential to a host of the agent's own; name the hosts")
    return rule
