"""Takes the credentials out of git's settings, and finds them in scripts."""

import functools
import re
import shlex
from collections.abc import Iterable

from twogate.isolation.git_config import NAMES_A_FILE, Entry
from twogate.masking.finder import Finder
from twogate.masking.known_values import secrets_in

OF_CREDENTIALS = re.compile(
    r"credential\..*|core\.askpass|http\.(\*\.)?(extraheader|cookiefile|savecookies"
    r"|(proxy)?ssl(key|cert|certpasswordprotected))"
)
_SECRET_NAME = re.compile(
    r".*(pass(w(or)?d|phrase)?|pwd|token|secret|key|auth(orization)?|cookie|credentials?|bearer)"
    r"s?-?\d*|(.*-)?pat"
)
_PUBLIC = ("user.name", "user.email", "user.signingkey", "core.excludesfile", *NAMES_A_FILE)
# These take their names from the user, or from git's commands.
_FREELY_NAMED = ("alias", "pretty", "pager", "color", "advice")
_SWITCH = re.compile(r"(?i)true|false|yes|no|on|off|auto|[01]?")
_COMMAND = re.compile(
    r"alias\..*|pager\..*|filter\.\*\.(clean|smudge|process)|diff\.\*\.textconv|diff\.external"
    r"|merge\.\*\.driver|core\.(editor|pager|fsmonitor)|sequence\.editor|interactive\.difffilter"
    r"|(diff|merge)tool\.\*\.path|lfs\.\*\.(path|clean|smudge)|gpg\.(\*\.)?program|.*(cmd|command)"
)
_USER_IN_URL = re.compile(r"(\w*)://([^/\s]*|[^/\s:]*:(?!\d+/)[^\s@]*)@")
_LITERAL = r"""(?![~./$-])([^\s"'`$;&|()<>\[\]{}*\\]{4,})(?![^\s"';&|)])"""
_WORD = r"(?:token|secret|passw(?:or)?d|passphrase|(?:api|access|secret|private|auth)[_-]?key)"
_IN_CODE = re.compile(
    rf"""(?:(?:(?i:{_WORD})|_PASS|_PAT)=["']?|(?i:{_WORD})["']? *[=:] *["']|--{_WORD} ["']?"""
    r"""|(?i:authorization: *(?:bearer|basic|token) +|-(?:token|key): *)|sshpass -p *["']?"""
    rf"""|-pass(?:in|out)? ["']?pass:|curl\b.* (?:-u|--user) ["']?[^\s:]+:){_LITERAL}"""
)
_FORMATS = Finder({})


def is_command(entry: Entry) -> bool:
    return bool(entry.value and _COMMAND.fullmatch(entry.key))


def code_holds_secret(code: str) -> bool:
    """Return whether a script or a command has a credential written in it."""
    data = code.encode(errors="replace")
    # Hooks that scan for secrets list the vendors' sample keys.
    if any(b"EXAMPLE" not in data[start:end] for start, end, _ in _FORMATS.spans(data)):
        return True
    return not all(map(_SWITCH.fullmatch, _IN_CODE.findall(code)))


def refusal(what: str) -> str:
    """Return shell code that fails in place of `what`. Leaving it out would change results."""
    why = f"twogate: {what} holds a credential, so it cannot run in the sandbox. Ask the user."
    return f"echo {shlex.quote(why)} >&2; false"


def _without_login(text: str) -> str:
    def bare(found: re.Match[str]) -> str:
        is_account = "ssh" in found[1] and ":" not in found[2]
        return found[0] if is_account else f"{found[1]}://"

    return _USER_IN_URL.sub(bare, text)


def holds_secret(text: str) -> bool:
    """Return whether a value has a credential in it, or a word that is shaped like one."""
    words = re.split(r"""[\s"']+""", text)
    # Within a command, a hash is more likely that of a commit or a tree.
    shaped = (any(secrets_in("", word, from_outside=len(words) == 1)) for word in words)
    return code_holds_secret(text) or any(shaped)


def _is_named_secret(entry: Entry) -> bool:
    if entry.section in _FREELY_NAMED or entry.key == "trailer.*.key":
        return False
    is_in_store = entry.section in ("secret", "token", "tokens", "password", "passwords")
    is_named = is_in_store or _SECRET_NAME.fullmatch(entry.name)
    return bool(is_named) and not _SWITCH.fullmatch(entry.value or "")


def _public_forms(entry: Entry) -> Iterable[Entry]:
    value, subsection = entry.value or "", entry.subsection and _without_login(entry.subsection)
    if entry.is_include or (entry.key in _PUBLIC and not code_holds_secret(value)):
        return [entry._replace(subsection=subsection)]
    if OF_CREDENTIALS.fullmatch(entry.key) or _is_named_secret(entry):
        return []
    is_url = "://" in (subsection or "")
    if subsection and (holds_secret if is_url else code_holds_secret)(subsection):
        return []
    entry = entry._replace(subsection=subsection)
    if is_command(entry):
        if not holds_secret(value):
            return [entry]
        name = ".".join(filter(None, entry[:3]))
        code = "!" * (entry.section == "alias") + refusal(f"git's setting {name}")
        return [entry._replace(value=code)]
    value = _without_login(value)
    if entry.name == "proxy" and "://" not in value:
        value = value.rpartition("@")[2]
    return [] if holds_secret(value) else [entry._replace(value=entry.value and value)]


@functools.lru_cache(maxsize=64)
def without_credentials(entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
    kept = [public for entry in entries for public in _public_forms(entry)]
    # git would pass over a filter that fails, and store the file as it is.
    refused = [each for each in kept if each.section == "filter" and each not in entries]
    return (*kept, *(each._replace(name="required", value="true") for each in refused))


@functools.lru_cache(maxsize=64)
def config_holds_secret(text: str, entries: tuple[Entry, ...]) -> bool:
    """Return whether a config file as it stands, with its comments, must not be read."""
    # A helper's name is no secret, and many a system's config has one.
    lost = set(entries).difference(without_credentials(entries))
    is_lost = any(not re.fullmatch(r"helper [\w./-]*", f"{e.name} {e.value}") for e in lost)
    return is_lost or code_holds_secret(text)
