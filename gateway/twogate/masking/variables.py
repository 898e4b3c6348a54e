"""Tells which variables of an environment show a secret, and so are kept from commands.

This errs further towards "secret" than masking does. A needless mask spoils every text that holds
the value, while a variable that is needlessly kept out is named, and one line lets it in.
"""

import re
from collections.abc import Iterator, Mapping

from twogate.masking import finder
from twogate.masking import known_values as known

_MORE_SECRET_WORDS = re.compile(
    r"creds?|keys|jwt|salt|pepper|pin|t?otp|mnemonic|psk|passcode|hmac|webhook|license"
    r"|\w+(?:accesskey|secretkey|privatekey|privkey)"
)
_ALWAYS_SECRET = ("creds", "mnemonic", "otp", "passcode", "pin", "psk", "pw", "totp")
_PUBLIC_ENDINGS = (
    *("arn", "branch", "build", "checksum", "fingerprint", "image", "integrity", "ref", "release"),
    *("rev", "revision", "seed", "tag", "traceparent", "uuid"),
    *("algorithm", "backend", "bucket", "port", "server"),
)
_SWITCH = re.compile(r"(?i)|true|false|yes|no|on|off|[01]|none|null|(?:en|dis)abled")
_HASH = re.compile(r"[0-9a-fA-F-]{16,}")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_URL = re.compile(r"[\w+.-]{1,40}://[^\s\"']+")
_LOGIN = re.compile(r"://([^\s/:@]*):([^\s@]+)@([^\s/:?]*)")
_BARE_LOGIN = re.compile(r"\A[\w.-]+[:/][^\s@/]+@(?!sha\d+:|v?\d+\.\d+\.\d+\Z|[a-z]+\Z)[\w(/]")
_LOGIN_OPTION = re.compile(r"(?:\A|\s)(?:-u|--user)[ =]?\S+:\S")
_SETTING = re.compile(
    r"(?:\A|(?<=[\s;&,?{\"']))"
    r"(?:--([\w.-]{1,64}) +(?!-)|-{0,2}([A-Za-z][\w.-]{0,64})[\"']? *[=:] *)"
    r"[\"']?(?=([^\s;&,\"']{1,4096}))"
)
# Bundler keeps a host's login under the host's name, as in BUNDLE_GEMS__ACME__COM.
_BUNDLER_LOGIN = re.compile(r"BUNDLE_(?!(?:BUILD|LOCAL|MIRROR)__|GEM__[A-Z]+\Z)\w+__\w+")
_LOOPBACK = ("localhost", "127.0.0.1")


def secret_variables(env: Mapping[str, str]) -> set[str]:
    """Return the names of the variables that hold a secret, or a copy of one."""
    known.learn_environment(None, env)
    secret = {name for name, value in env.items() if _shows_secret(name, value)}
    # Masking passes over short values, which a copy would give away all the same.
    short = {env[name] for name in secret if not known.is_no_secret(env[name])}
    short = {value for value in short if len(value) > 3 and not value.isdigit()}
    found = finder.current()
    for name, value in env.items():
        is_name = name.lower().endswith(known.NAMING_WORDS) and not known.is_random(value)
        is_copy = value in short and not is_name and not _is_public(name)
        if is_copy or found.spans(finder.encoded(value)):
            secret.add(name)
    return secret


def _shows_secret(name: str, value: str) -> bool:
    value = value.strip()
    if _SWITCH.fullmatch(value) or name in ("PWD", "OLDPWD"):
        return False
    if known.is_exporter_headers(name) or "PRIVATE KEY" in value or _holds_login(value):
        return True
    if _BUNDLER_LOGIN.fullmatch(name):
        return True
    if any(_is_named_secret(*pair) for pair in ((name, value), *_settings_in(value))):
        return True
    parts = [secret for url in _URL.findall(value) for _, secret in known.of_url("", url)]
    parts += (secret for _, secret in known.secrets_in(name, value))
    if _is_public(name) and not known.is_credential_name(name):
        # An id or a tag may look random.
        parts = [part for part in parts if part != value]
    return any(not known.is_path(part, must_exist=True) for part in parts)


def _is_public(name: str) -> bool:
    words = known.words_of(name)
    return known.is_public(words) or bool(words and words[-1] in _PUBLIC_ENDINGS)


def _is_named_secret(name: str, value: str) -> bool:
    """Whether the name announces a secret, and the value could be one."""
    words = known.words_of(name)
    is_credential = known.is_credential_name(name) or bool(words and words[-1] in _ALWAYS_SECRET)
    if _SWITCH.fullmatch(value) or known.is_path(value, must_exist=is_credential):
        return False
    if is_credential:
        return not (value.isdigit() and len(value) < 4)
    if "public" in words:
        return False
    is_hinted = known.is_secret_name(name) or any(map(_MORE_SECRET_WORDS.fullmatch, words))
    if not is_hinted:
        # Many services' keys are 32 hexadecimal digits, which no commit's name is.
        is_key = len(value) >= 32 and value.isalnum() and _HASH.fullmatch(value)
        return bool(is_key and not _COMMIT.fullmatch(value) and not _is_public(name))
    if known.is_random(value) or _HASH.fullmatch(value):
        return True
    return not _is_public(name) and known.is_secret("key", value) and words[-1] != "license"


def _settings_in(value: str) -> Iterator[tuple[str, str]]:
    """Yield the options in a value such as `-Ddb.password=x`, `host=a password=x` or JSON."""
    for option, key, setting in _SETTING.findall(value):
        if known.is_secret_name(option or key):
            yield option or key, setting


def _holds_login(value: str) -> bool:
    """Whether it has a user with a password. A local `postgres:postgres` keeps nobody out."""
    for user, password, host in _LOGIN.findall(value):
        if not (user == password and known.is_no_secret(password) and host in _LOOPBACK):
            return True
    return bool(_BARE_LOGIN.search(value) or _LOGIN_OPTION.search(value))
