"""Which variables a command gets."""

import socket
from dataclasses import replace

import pytest

from twogate.config.settings import Profile
from twogate.isolation.plan.environment import basic_environment, environment

RANDOM = "q7Zp2Lm9Xc4Vb8Nn1Rt6"
COMMIT = "3f786850e387550fdab836ed7e6dc881de23001b"
HARMLESS = {
    "APP_ENV": "test",
    "TOKENIZERS_PARALLELISM": "false",
    "MAX_TOKENS": "4096",
    "GIT_AUTHOR_NAME": "Pat O'Neil",
    "GIT_AUTHOR_EMAIL": "pat@example.test",
    "PWD": "/home/pat/code/Xy7aB9cD3eF1gH5j",
    "GITHUB_SHA": COMMIT,
    "BASE": COMMIT,
    "IMAGE_TAG": "v1.2.3-rc1-g1a2b3c4d",
    "IMAGE": f"registry.test:5000/app@sha256:{COMMIT}",
    "REQUEST_ID": "123e4567-e89b-12d3-a456-426614174000",
    "AUTH_MODE": "oidc",
    "AUTH_ENABLED": "true",
    "AUTH0_DOMAIN": "dev.example.test",
    "KEYCLOAK_URL": "http://localhost:8080/auth",
    "TOKEN_URL": "https://login.example.test/oauth/token",
    "SORT_KEY": "name",
    "KEYTIMEOUT": "1",
    "PASSWORD_MIN_LENGTH": "12",
    "PASSWORD_STORE_DIR": "/home/pat/.password-store",
    "SSH_KEY_PATH": "/home/pat/.ssh/id_ed25519",
    "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
    "GITHUB_TOKEN": "",
    "DATABASE_URL": "postgres://app@localhost:5432/app_test?sslmode=disable",
    "TEST_DATABASE_URL": "postgres://postgres:postgres@localhost/app",
    "REPO": "git@github.com:acme/app.git",
    "PACKAGE": "acme/app@1.2.3",
    "GOPROXY": "https://proxy.example.test,direct",
    "TRUST_PROXY": "true",
    "JAVA_TOOL_OPTIONS": "-Xmx2g -Dfile.encoding=UTF-8",
    "CFLAGS": "-O2 -march=x86-64-v3 -DNDEBUG",
    "LS_COLORS": "di=01;34:*.key=00;32:*.pem=01;31",
    "PYTHONPATH": "src:/opt/lib",
    "PYTHONHASHSEED": "12345",
    "XDG_SESSION_TYPE": "tty",
    "DOCKER_BUILDKIT": "1",
    "AWS_REGION": "eu-west-1",
    "STRIPE_PUBLIC_KEY": "pk_test_abc",
    "BASH_FUNC_greet%%": "() {  echo hi\n}",
    "lower_case": "yes",
}
SECRET = {
    "ACME_API_KEY": RANDOM,
    "DB_PASSWORD": "postgres",
    "PGPASSWORD": "abc",
    "MYSQL_PWD": "letmein",
    "DB_PW": "letmein2",
    "SECRET_KEY_BASE": COMMIT * 2,
    "ENCRYPTION_KEY": "plain words here",
    "STRIPE_KEY": "opensesame-please",
    "CARD_PIN": "4821",
    "BUNDLE_GEMS__ACME__COM": "pat:opensesame",
    "BUNDLE_GEM__FURY__IO": "opensesame2",
    "VAULT_SECRET_ID": "123e4567-e89b-12d3-a456-426614174999",
    "AWS_ACCESS_KEY_ID": "AKIA" + "IOSFODNN7EXAMPL3",
    "ACME": "Zx81Kq0Pw7Lm3Nb5Vc2Ty",
    "DD_APP": "0f1e2d3c4b5a69788796a5b4c3d2e1f0",
    "BW_SESSION": "kJ8s+Lq2Zx9/Wm4Tn7Vb1Yc5Rd3Fe6Gh0A==",
    "NOTE": "use ghp_" + "a1B2c3D4e5" * 4,
    "DATABASE_URL": "postgres://app:pw@db/app",
    "REDIS_URL": "redis://:s3cr3t@cache:6379",
    "MIRRORS": "https://a.test/simple https://pat:hunter2/x@b.test/simple",
    "REMOTE": "https://9f8e7d6c5b4a39281706f5e4d3c2b1a0@git.test/app.git",
    "HOOK_URL": "https://chat.test/api/webhooks/123/aB3dE5fG7hI9jK1lM3nO5pQ7",
    "FEED": "https://feed.test/all?api_key=abcdef123",
    "DSN": "app:hunter22@tcp(db:3306)/app",
    "CONNINFO": "host=db user=app password=hunter3",
    "MAVEN_OPTS": "-Xmx1g -Dhttp.proxyPassword=hunter4",
    "TOOL_FLAGS": "--verbose --token hunter5",
    "CURL_FLAGS": "-s -u pat:hunter6",
    "SETTINGS": '{"db": {"password": "hunter7"}}',
    "EXTRA_HEADER": "Authorization: Basic cGF0Omh1bnRlcjg=",
    "SIGNER": "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----",
}
WAYS_OUT = {
    **dict.fromkeys(("SSH_AUTH_SOCK", "XAUTHORITY", "GIT_ASKPASS", "XDG_RUNTIME_DIR"), "/run/x"),
    "DISPLAY": ":0",
    "WAYLAND_DISPLAY": "wayland-0",
    "DBUS_SESSION_BUS_ADDRESS": "unix:path=/run/user/1000/bus",
    "DOCKER_HOST": "tcp://127.0.0.1:2375",
    "TMUX": "/tmp/tmux-1000/default,1,0",
    "HTTPS_PROXY": "http://proxy.test:3128",
    "npm_config_https_proxy": "http://proxy.test:3128",
    "TWOGATE_STATE_DIR": "/state",
}
PROFILE = Profile("test")


def test_harmless_look_alikes_come_in():
    given = environment(PROFILE, HARMLESS)
    assert {name: value for name, value in HARMLESS.items() if given.get(name) != value} == {}


def test_no_secret_of_the_users_comes_in():
    assert [name for name in SECRET if name in environment(PROFILE, {name: SECRET[name]})] == []


@pytest.mark.parametrize("secret", ["orange-Tractor", "x9!kq"])
def test_a_copy_of_a_secret_stays_out(secret):
    assert "COPY" not in environment(PROFILE, {"SHOP_PASSWORD": secret, "COPY": secret})


def test_a_way_out_stays_out_unless_the_profile_grants_it(tmp_path):
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(path := str(tmp_path / "s"))
        outside = WAYS_OUT | {"ANY_AGENT": path}
        assert not environment(PROFILE, outside).keys() & outside.keys()
        wider = replace(PROFILE, sockets=(tmp_path,), env=("DISPLAY",), host_network=True)
        given = environment(wider, outside).keys() & outside.keys()
    assert given == {"ANY_AGENT", "DISPLAY", "HTTPS_PROXY", "npm_config_https_proxy"}


def test_the_short_list_has_none_of_them():
    assert not basic_environment(PROFILE, HARMLESS).keys() & HARMLESS.keys()
