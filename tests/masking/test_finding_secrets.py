"""What is taken for a secret, and what is not."""

import base64
import itertools
import json
import uuid
from urllib.parse import quote, quote_plus

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)
from hypothesis import given
from hypothesis import strategies as st

from support.fake_secrets import GITHUB, GIVEN, KEY, KEY_LINES, PLAIN, noise
from twogate.config.load import read_settings
from twogate.formats.text import shorten
from twogate.masking import (
    MaskedStream,
    finder,
    learn_environment,
    learn_settings,
    masked,
    masked_json,
    masked_text,
)
from twogate.masking.truncation import ClippedOutput

HEX, UUID = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b", str(uuid.UUID(bytes=noise(16).encode()))
TOKENS = [
    ("twogate-token", "tg" + "_" + HEX + HEX[:24]),
    ("aws-key-id", "AK" + "IA" + noise(16).upper()),
    ("github-token", GITHUB),
    ("github-token", "github" + "_pat_" + noise(22) + "_" + noise(59)),
    ("gitlab-token", "gl" + "pat-" + noise(20)),
    ("slack-token", "xo" + "xb-1234567890-1234567890-" + noise(24)),
    ("openai-key", "sk" + "-" + noise(48)),
    ("openai-key", "sk" + "-proj-" + noise(60) + "_" + noise(60)),
    ("anthropic-key", "sk" + "-ant-api03-" + noise(93) + "AA"),
    ("google-key", "AI" + "za" + noise(35)),
    ("stripe-key", "sk" + "_live_" + noise(24)),
    ("npm-token", "np" + "m_" + noise(36)),
    ("pypi-token", "py" + "pi-AgEI" + noise(150)),
    ("jwt", "ey" + "J" + noise(30) + ".ey" + "J" + noise(70) + "." + noise(43)),
]


@pytest.fixture(autouse=True)
def known(monkeypatch):
    values = {GIVEN.encode(): "GIVEN", PLAIN.encode(): "PLAIN"}
    monkeypatch.setattr(finder, "_finder", finder.Finder(values))


@pytest.mark.parametrize(("name", "token"), TOKENS, ids=[name for name, _ in TOKENS])
@pytest.mark.parametrize("around", ["{}", 'K="{}".', "a\\n{}\\n", "k%3D{}&", "\x1b[31m{} é\ud800"])
def test_a_format_is_masked_and_nothing_beside_it(name, token, around):
    shown = around.format(f"[masked:{name}]")
    assert masked_text(around.format(token)) == shown == masked_text(shown)
    assert json.loads(masked_json(json.dumps([around.format(token)]).encode())) == [shown]


@pytest.mark.parametrize(
    ("around", "secret", "name"),
    [
        ("postgres://app:{}@db:5432/x", "hunter2!", "password"),
        ("redis://:{}@cache", "p@ss%20word", "password"),
        ("https://{}:x-oauth-basic@github.com", GITHUB, "github-token"),
        ("aws_secret_access_key = {}", noise(39) + "/", "aws-secret-key"),
        ("Authorization: Bearer {}", HEX, "bearer-token"),
    ],
)
def test_a_secret_is_known_by_its_place(around, secret, name):
    assert masked_text(around.format(secret)) == around.format(f"[masked:{name}]")


@pytest.mark.parametrize("joint", ["\n", "\r\n", "\\n", '\\n"\n    "', "\n    12\t", "\n+"])
def test_a_private_key_keeps_its_lines(joint):
    first, *lines, last = KEY.split("\n")
    shown = masked_text(joint.join((first, *lines, last)))
    assert not any(line[:10] in shown for line in lines)
    assert shown.count("[masked:private-key]") == len(lines)
    assert (shown.startswith(first), shown.endswith(joint + last)) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        *(HEX, UUID, f"sha512-{noise(86)}==", f"call_{noise(24)}", "npm_config_update_notifier"),
        *(f"task-{noise(40)}", "sk-learn-is-a-name-of-more-than-32-letters", "Bearer ${TOKEN}"),
        *("postgres://user:password@db", "x://u:${PASS}@h", "x://postgres:postgres@h"),
        *("http://host:8080/a@b", f"{KEY[:31]}'\nEND = '{KEY[-29:]}'\nSUM = '{HEX}'"),
        # A mask must not hide from an approver what a call would do.
        *("x://u:$(reboot)@h", "x://u:a&reboot&@h", "https://evil.example:443#@good.example"),
    ],
)
def test_ordinary_text_stays(text):
    assert masked_text(text) is text


def test_a_command_between_the_lines_of_a_key_still_shows():
    assert "; rm -r src; " in masked_text(KEY.replace(KEY_LINES[2], "; rm -r src; "))


@pytest.mark.parametrize(
    "spell",
    [
        *(str, json.dumps, repr, quote, quote_plus),
        lambda text: json.dumps(json.dumps(text)),
        lambda text: shorten(text, 19),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: base64.b64encode(f"u{text}x".encode()).decode(),
        lambda text: base64.urlsafe_b64encode(f"user:{text}".encode()).decode(),
    ],
)
def test_each_spelling_of_a_given_value(spell):
    shown = masked_text(spell(GIVEN)).partition("…")[0]
    assert len(shown.replace("[masked:GIVEN]", "")) <= len("dXNlcjpA==")  # what is around it
    assert b"[masked:GIVEN]" in masked_json(json.dumps({"a": spell(GIVEN)}).encode())


def test_keys_that_mask_alike_lose_no_value():
    assert list(masked({GITHUB: 1, GITHUB[:-1] + "0": 2}).values()) == [1, 2]


A = noise(24, "config")


@pytest.mark.parametrize(
    ("server", "variable", "secret"),
    [
        ({"env": {"ORDERS": "${V}"}}, A, A),
        ({"env": {"ORDERS": "${V}"}}, HEX, HEX),
        ({"env": {"DB_PASSWORD": "${V}"}}, "hunter2hunter", "hunter2hunter"),
        ({"env": {"apiKey": UUID}}, "", UUID),
        ({"env": {"AWS_SECRET": f"/{A}"}}, "", A),
        ({"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {HEX}"})}}, "", HEX),
        ({"env": {"DB": "Server=db;Password=hunter2hunter;"}}, "", "hunter2hunter"),
        ({"args": ["--api-key", HEX]}, "", HEX),
        ({"args": [f"--token={HEX}"]}, "", HEX),
        ({"args": ["--header", f"X-Api-Key: {HEX}"]}, "", HEX),
        ({"args": ["postgres://app:${V}@db/x"]}, "hunter2hunter", "hunter2hunter"),
        ({"url": "https://example.com/mcp?api_key=${V}"}, "hunter2hunter", "hunter2hunter"),
        ({"url": f"https://example.com/{A}/mcp"}, "", A),
        ({"url": "https://example.com", "headers": {"Authorization": "Bearer ${V}"}}, HEX, HEX),
        *(
            ({"env": {"MODE": "${V}", "AUTH": "${V}"}}, ordinary, None)
            for ordinary in ("true", "production", "8080", "/etc/ssl/x1", "https://example.com/v1")
        ),
        ({"env": {"REGION": "${V}"}, "args": ["-y", "server-filesystem"]}, "eu-central-1", None),
        ({"env": {"KEY_ID": UUID, "AUTHOR": "someone else"}, "args": [HEX]}, "", None),
    ],
)
def test_what_a_config_gives(tmp_path, monkeypatch, server, variable, secret):
    monkeypatch.setenv("V", variable)
    server = server if "url" in server else {"command": "x", **server}
    (file := tmp_path / "twogate.yaml").write_text(json.dumps({"mcpServers": {"s": server}}))
    learn_settings(read_settings(file))
    if secret:
        assert secret not in masked_text(f"it is /{secret}.")
    else:
        text = f"{json.dumps(server)} {variable}"
        assert masked_text(text) == text


TEXT = f"a {GITHUB} b {GIVEN}\n{KEY}\nx://u:hunter2!@h Bearer {HEX} {PLAIN}".encode()
SECRETS = (GITHUB[4:], GIVEN, *KEY_LINES, "hunter2!", HEX, PLAIN)


def leaks(text):
    return [each for each in SECRETS if any(each[n : n + 5] in text for n in range(len(each) - 4))]


def test_no_cut_leaves_half_a_secret():
    for most in range(2, len(TEXT) + 2, 2):
        for data in (TEXT + b"." * 2000, b"." * 2000 + TEXT, TEXT):
            clip = ClippedOutput(most)
            clip.add(data)
            assert not leaks(masked_text(clip.text())), most


def streamed(data, cuts):
    stream, edges = MaskedStream(), sorted({0, *cuts, len(data)})
    pieces = [data[start:end] for start, end in itertools.pairwise(edges)]
    return b"".join(map(stream.feed, (*pieces, b"")))


def test_a_stream_that_comes_byte_by_byte_leaks_nothing():
    assert not leaks(streamed(TEXT, range(len(TEXT))).decode())


@given(st.lists(st.integers(0, len(TEXT)), max_size=8))
def test_a_stream_leaks_nothing_however_it_is_split(cuts):
    shown = streamed(TEXT, cuts).decode()
    assert not leaks(shown)
    assert shown.count("\n") == TEXT.count(b"\n")


@given(st.lists(st.sampled_from([b"sk-", b"http://a", b"\xff\0", b" ", b"\n", b"orders/"])))
def test_a_stream_without_secrets_loses_no_byte(pieces):
    stream = MaskedStream()
    assert b"".join(map(stream.feed, (*pieces, b""))) == b"".join(pieces)


@pytest.mark.parametrize("text", [b"Continue? ", b"....", b"on http://localhost:3000\n", b">>> x"])
def test_a_prompt_is_not_held_back(text):
    assert MaskedStream().feed(text) == text


@pytest.mark.parametrize(("name", "secret"), [("github-token", GITHUB), ("PLAIN", PLAIN)])
def test_a_secret_in_utf_16_or_partly_coloured(name, secret):
    wide = [f"k = {secret} # n".encode(each).decode() for each in ("utf-16-le", "utf-16-be")]
    for text in (*wide, f"k = {secret[:4]}\x1b[01;31m\x1b[K{secret[4:9]}\x1b[m{secret[9:]} # n"):
        [shown] = json.loads(masked_json(json.dumps([text]).encode()))
        assert shown.replace("\0", "") == f"k = [masked:{name}] # n"


@pytest.mark.parametrize("name", ["DB_PASSWORD", "PGPASSWORD", "SMTP_PASS", "PASSWORD_PROD"])
@pytest.mark.parametrize(
    "value",
    [
        *(
            "$uperSecret2026x",
            "/k9Xw2+Lm!7Qz4Tb8",
            "Sunflowerpie",
            "hunter2",
            "48151623",
            "~/ab/c9",
        ),
        *("lantern", "my.key", "C:/x9!aaa", "Basic inst", "pa://ss-9", "{not json", "$HOUTING9"),
    ],
)
def test_a_password_is_masked_whatever_it_looks_like(name, value):
    learn_environment(None, {name: value})
    assert masked_text(f"mysql -p{value} x") == f"mysql -p[masked:{name}] x"


@pytest.mark.parametrize(
    ("env", "text", "shown"),
    [
        ({"API_TOKEN": "Sunflowerpie"}, "Sunflowerpie", "[masked:API_TOKEN]"),
        ({"APP_SECRET": "/k9Xw2+Lm!7Qz4"}, "/k9Xw2+Lm!7Qz4", "[masked:APP_SECRET]"),
        ({"MAPS_API_KEY": "$uperSecret"}, "$uperSecret", "[masked:MAPS_API_KEY]"),
        ({"DB_URL": "x://app:Sunflowerpie@db"}, "Sunflowerpie", "[masked:DB_URL]"),
        ({"DB_PASSWORD": "4711"}, "DB_PASSWORD=4711 line 4711", "[masked:DB_PASSWORD] line 4711"),
        ({"APP_PRIVATE_KEY": KEY}, f"3:{KEY_LINES[2]}", "3:[masked:APP_PRIVATE_KEY]"),
    ],
)
def test_what_the_environment_gives(env, text, shown):
    learn_environment(None, env)
    assert masked_text(text) == shown


@pytest.mark.parametrize(
    "env",
    [
        *({"DB_PASSWORD": word} for word in ("postgres", "true", "changeme", "${PW}", __file__)),
        {"DB_PASSWORD": "secret", "API_TOKEN": "testing", "TOKENIZERS_PARALLELISM": "false"},
        {"DB_PASSWORD": "django", "JWT_SECRET": "insecure", "COOKIE_TOKEN": "access_token"},
        {"POSTGRES_PASSWORD": "webshop", "POSTGRES_USER": "webshop"},
        {"DB_PASSWORD": "webshop", "PWD": "/home/me/webshop/api"},
        {"MAX_THINKING_TOKENS": "128000", "TOKEN_BUDGET": "200000", "PASSWORD_STORE": "keychain"},
        {"DB_PASSWORD_FILE": "/run/secrets/db", "GOOGLE_CREDENTIALS": "/absent/key.json"},
        {"SORT_KEY": "created", "AUTH": "github", "GIT_ASKPASS": "askpass", "OLDPWD": "/gone/dir"},
    ],
)
def test_what_is_no_secret_stays(env):
    learn_environment(None, env)
    text = " ".join(f"{name}={value}" for name, value in env.items())
    assert masked_text(text) == text


@pytest.mark.parametrize("joint", ["\n", "\r\n", "\\n", "\nkeys/a.pem:7:", "\n    12\t"])
def test_the_end_of_a_key_without_its_header(joint):
    *lines, footer = KEY.split("\n")[2:]
    shown = masked_text(joint.join(("make all", *lines, footer)))
    assert shown == joint.join(("make all", *["[masked:private-key]"] * len(lines), footer))


@pytest.mark.parametrize(
    "form", [PrivateFormat.PKCS8, PrivateFormat.TraditionalOpenSSL, PrivateFormat.OpenSSH]
)
def test_a_real_key_without_its_header_and_footer(form):
    for key in (rsa.generate_private_key(65537, 2048), ec.generate_private_key(ec.SECP256R1())):
        lines = key.private_bytes(Encoding.PEM, form, NoEncryption()).decode().split("\n")[1:3]
        assert masked_text("\n".join(lines)) == "[masked:private-key]\n[masked:private-key]"
        public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        assert masked_text(public.decode()) == public.decode()
