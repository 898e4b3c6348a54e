"""Well-known formats of tokens and keys.

No format admits a shell's operators, so a mask cannot hide a command from whoever approves it.
Every repeat has a bound, so time is linear.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Span(NamedTuple):
    start: int
    end: int
    name: str


class Format(NamedTuple):
    name: str
    start: str
    """The pattern of its public prefix, written so that RE2 and Python read it alike."""
    rest: str
    """The pattern of the rest. If it has a group, only that is masked."""


_ALNUM = "[A-Za-z0-9]"
_ASSIGNED = r"""[\\"' ]{0,4}[:= ][\\"' ]{0,8}"""
_TOKENS = (
    Format("twogate-token", "tg_", "[a-f0-9]{64}"),
    Format("aws-key-id", "A(?:KIA|SIA|BIA|CCA)", "[A-Z0-9]{16}"),
    Format("github-token", "gh[pousr]_", _ALNUM + "{30,255}"),
    Format("github-token", "github_pat_", r"\w{36,255}"),
    Format("gitlab-token", "gl(?:pat|dt|rt|ptt|cbt|oas|soat|agent)-", r"[\w-][\w.-]{18,255}[\w-]"),
    Format("slack-token", "x(?:ox[abeoprs]|app)-", r"\d[A-Za-z0-9-]{16,255}"),
    Format("anthropic-key", "sk-ant-", r"[\w-]{20,255}"),
    Format("openai-key", "sk-(?:proj|svcacct|admin|or-v1)-", r"[\w-]{20,255}"),
    Format("openai-key", "sk-", _ALNUM + "{32,255}"),
    Format("google-key", "AIza", r"[\w-]{35}"),
    Format("google-token", r"ya29\.", r"[\w-][\w.-]{30,2048}[\w-]"),
    Format("google-secret", "GOCSPX-", r"[\w-]{24,64}"),
    Format("stripe-key", "[sr]k_(?:live|test)_", _ALNUM + "{16,255}"),
    Format("webhook-secret", "whsec_", "[A-Za-z0-9+/]{24,255}={0,2}"),
    Format("npm-token", "npm_", _ALNUM + "{36,64}"),
    Format("pypi-token", "pypi-Ag", r"[\w-]{48,2048}"),
    Format("huggingface-token", "hf_", _ALNUM + "{34,64}"),
    Format("sendgrid-key", r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    Format("digitalocean-token", "do[opr]_v1_", "[a-f0-9]{64}"),
    Format("docker-token", "dckr_[op]at_", r"[\w-]{24,64}"),
    Format("shopify-token", "shp(?:at|ca|pa|ss)_", "[a-fA-F0-9]{32}"),
    Format("vault-token", r"hv[sb]\.", r"[\w-]{24,512}"),
    Format("groq-key", "gsk_", _ALNUM + "{48,64}"),
    Format("age-key", "AGE-SECRET-KEY-1", "[A-Z0-9]{58}"),
    Format("jwt", "eyJ", r"[\w-]{8,4096}+\.e[wy][\w-]{8,8192}+(?:\.[\w-]{1,2048})?"),
)
_IN_CONTEXT = (
    Format(
        "aws-secret-key",
        "(?:secret_access_key|SECRET_ACCESS_KEY|[Ss]ecretAccessKey)",
        _ASSIGNED + "([A-Za-z0-9+/]{40})",
    ),
    Format(
        "aws-session-token",
        "(?:aws_session_token|AWS_SESSION_TOKEN|SessionToken)",
        _ASSIGNED + "([A-Za-z0-9+/]{100,4096}={0,2})",
    ),
    Format("azure-key", "AccountKey=", "([A-Za-z0-9+/]{86}==)"),
    Format("slack-webhook", r"hooks\.slack\.com/services/", r"(T\w{6,16}/B\w{6,16}/\w{20,64})"),
    Format("bearer-token", "Bearer ", r"(?=[\w.~+/-]{0,40}\d)([\w~+/-][\w.~+/-]{23,4096}={0,2})"),
)
_SCHEME_END = r":\\*/\\*/"
_USER, _PASSWORD = r"[\w.~%+!$*,=-]", r"[\w.~%+!$*,=^:@-]"
KEY_HEADER = rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_KEY_FOOTER = KEY_HEADER.replace(b"BEGIN", b"END")
_KEY_OPENING = (
    "(?:b3BlbnNzaC1rZXktdjEA|MII[A-Za-z0-9+/]{3}IBA(?:AK[BC]|DANBgkqhkiG9w0BAQEFAAS)"
    "|MHcCAQEEI|MIGkAgEBBD|MIG[A-Za-z0-9]AgEAMB[AM]GByqGSM49|MC4CAQAwBQYDK2V)"
)
"""How OpenSSH, RSA, elliptic-curve and Ed25519 private keys begin, in base64."""

STARTS = "|".join((*(each.start for each in (*_TOKENS, *_IN_CONTEXT)), _SCHEME_END)).encode()
HINTS = (
    rf"(?:{'|'.join(each.start for each in _TOKENS)})[\w.+/-]{{8}}",
    *(each.start for each in _IN_CONTEXT),
    rf"{_SCHEME_END}{_USER}*:{_PASSWORD}+@",
    *(KEY_HEADER.decode(), _KEY_FOOTER.decode(), _KEY_OPENING),
)
"""For RE2: one of them matches wherever a secret starts, in plain text or within a JSON string."""

_WHOLE = [
    (each.name, re.compile(f"{each.start}{each.rest}(?!{_ALNUM})".encode()))
    for each in (*_TOKENS, *_IN_CONTEXT)
]
_SHORTENED = re.compile(
    rf"(?:{'|'.join(each.start for each in _TOKENS)})[\w.-]{{8,1024}}+(?=…)".encode()
)
# An escape or a colour ends in a letter or a digit, and is no part of the word that follows it.
_BEFORE_A_WORD = re.compile(rb"(?:\A|[^A-Za-z0-9]|\\[nrt]|%\w\w|\\u\w{4}|\[[\d;]*[mK])\Z")
_URL = re.compile(rf"{_SCHEME_END}({_USER}{{0,255}}+):({_PASSWORD}{{1,512}})@[\w\[]".encode())
_STAND_IN = re.compile(
    rb"(?i)(?:my|your|some|the)?[_-]?(?:pass(?:w(?:or)?d)?|pwd?|secret|token)"
    rb"|.{1,3}|[x*.]+|\$\w+|%\w+%|x-oauth-basic"
)
_KEY_HEADER = re.compile(KEY_HEADER)
_KEY_END, _KEY_START = re.compile(_KEY_FOOTER), re.compile(_KEY_OPENING.encode())
_LINE_BREAK = re.compile(rb"\n|\\n")
_BARE_KEY_LINE = re.compile(
    rb"(?:\A|[\s:\"'-])(?<![A-Za-z] )([A-Za-z0-9+/]{2,76}+={0,2})(?:\r|\\+r?)?\Z"
)
_KEY_LINE = re.compile(rb"(?<!\\)[A-Za-z0-9+/]{40}")
_KEY_RUN = re.compile(rb"[A-Za-z0-9+/]{1,16384}={0,2}")
_LAST_KEY_LINE = re.compile(
    rb"(?<!\\)[A-Za-z0-9+/]{2,39}+={0,2}(?=(?:\\[rn]|[^A-Za-z]){1,24}?-----END)"
)
_SHORT_KEY_LINE = re.compile(rb"(?=.*[A-Z=])(?![A-Z]?[a-z]+\Z|[A-Z]+\Z).{4,}")
"""A key's short last line. It matches no plain word, which could be a command."""
_LONGEST_KEY = 16 << 10
KEY_GAP = 256
"""The most bytes between a key's header and its first line."""


def spans_at(data: bytes, at: int, *, within_key: bool) -> Iterator[Span]:
    """Yield the secret whose format starts here, if there is one."""
    if found := _URL.match(data, at):
        if found[1] != found[2] and not _STAND_IN.fullmatch(found[2]):
            yield Span(*found.span(2), "password")
    elif found := _KEY_HEADER.match(data, at):
        yield from _key_lines(data, found.end())
    elif _KEY_END.match(data, at):
        yield from reversed(list(_key_lines_before(data, at)))
    elif not within_key and _KEY_START.match(data, at):
        yield from _key_lines(data, at)
    elif _BEFORE_A_WORD.search(data[max(0, at - 16) : at]):
        for name, pattern in (*_WHOLE, ("token", _SHORTENED)):
            if found := pattern.match(data, at):
                yield Span(*found.span(pattern.groups), name)
                return


def _key_lines(data: bytes, at: int) -> Iterator[Span]:
    """Yield each line of a key, so that line numbers and quotes between them stay visible."""
    has_begun = False
    while line := _KEY_LINE.search(data, at, at + KEY_GAP + 40):
        gap = data[at : line.start()]
        # A search puts its file's name before each line.
        is_next = len(gap) <= 32 or (gap.count(b"\n") == 1 and b" " not in gap.strip())
        if b"-----" in gap or (has_begun and not is_next):
            break
        at, has_begun = (_KEY_RUN.match(data, line.start()) or line).end(), True
        yield Span(line.start(), at, "private-key")
    if has_begun and (last := _LAST_KEY_LINE.search(data, at, at + 104)):
        yield Span(*last.span(), "private-key")


def _key_lines_before(data: bytes, footer: int) -> Iterator[Span]:
    """Yield the lines of a key that has lost its start, as `tail` shows it, last line first."""
    start = max(0, footer - _LONGEST_KEY)
    start = max(start, data.rfind(b"-----", start, footer))  # so no byte is looked at twice
    breaks = list(_LINE_BREAK.finditer(data, start, footer))
    starts, ends = [start, *(each.end() for each in breaks)], [each.start() for each in breaks]
    lines = zip(starts, ends, strict=False)
    for number, (first, end) in enumerate(reversed(list(lines))):
        first = max(first, end - 96)
        if not (line := _BARE_KEY_LINE.search(data[first:end])):
            return
        if len(line[1]) < 64 and (number or not _SHORT_KEY_LINE.fullmatch(line[1])):
            return
        yield Span(first + line.start(1), first + line.end(1), "private-key")
