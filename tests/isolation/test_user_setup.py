"""Each package manager's way to name a registry, a login and a proxy is understood."""

import base64

import pytest

from support.servers.registries import basic
from twogate.config.load import load_settings
from twogate.isolation.layers.settings_files import without_credentials
from twogate.isolation.network.proxy_messages import Target
from twogate.isolation.paths import WritableFolders
from twogate.isolation.registries.user_setup import find_setup
from twogate.isolation.toolchains import shared_locator

HOST, SECRET = "r.example", "hunter2"
URL, BASIC, BEARER = f"https://{HOST}/a/", basic("pat", SECRET), f"Bearer {SECRET}"
IN_BASE64 = base64.b64encode(SECRET.encode()).decode()
MIRROR = f"<mirrors><mirror><id>m</id><url>{URL}</url></mirror></mirrors>"
GRADLE = f"""// was: {SECRET}
def pw = '{SECRET}'
allprojects {{ repositories {{ maven {{
    url = uri("{URL}")
    credentials {{ username 'pat'; password pw }}
}} }} }}"""
CASES = {
    "pip": (
        {".pip/pip.conf": f"[global]\nextra-index-url =\n  https://pat:{SECRET}@{HOST}/a"},
        BASIC,
    ),
    "netrc": (
        {"PIP_FIND_LINKS": URL, ".netrc": f"machine {HOST} login pat password {SECRET}"},
        BASIC,
    ),
    "netrc's default": ({"GOPROXY": f"{URL},direct", ".netrc": "default login a password b"}, None),
    "uv": (
        {"UV_INDEX": f"my-co={URL}", "UV_INDEX_MY_CO_USERNAME": "pat"}
        | {"UV_INDEX_MY_CO_PASSWORD": SECRET},
        BASIC,
    ),
    "poetry": (
        {
            ".config/pypoetry/config.toml": f'repositories.co.url = "{URL}"',
            ".config/pypoetry/auth.toml": f'[http-basic.co]\nusername="pat"\npassword="{SECRET}"',
        },
        BASIC,
    ),
    "npm's host": ({".npmrc": f"@co:registry={URL}\n//{HOST}/:_authToken={SECRET}"}, BEARER),
    "npm's login alone": (
        {".npmrc": f"//{HOST}/a/:username=pat\n//{HOST}/a/:_password={IN_BASE64}"},
        BASIC,
    ),
    "npm's other host": ({".npmrc": f"registry={URL}\n//{HOST}.net/a/:_authToken={SECRET}"}, None),
    "npm's unset variable": ({".npmrc": f"registry={URL}\n//{HOST}/a/:_authToken=${{NO}}"}, None),
    "npm's variables": ({"NPM_CONFIG_REGISTRY": URL, "npm_config__auth": BASIC[6:]}, BASIC),
    "yarn 1": ({".yarnrc": f'registry "{URL}"'}, None),
    "yarn": (
        {".yarnrc.yml": f"npmScopes:\n co:\n  npmRegistryServer: {URL}\n  npmAuthToken: {SECRET}"},
        BEARER,
    ),
    "bun": (
        {".bunfig.toml": f'[install.scopes]\nco = {{url = "{URL}", token = "$T"}}', "T": SECRET},
        BEARER,
    ),
    "cargo": (
        {"CARGO_REGISTRIES_CO_INDEX": f"sparse+{URL}", "CARGO_REGISTRIES_CO_TOKEN": SECRET},
        SECRET,
    ),
    "go": ({".config/go/env": f"GOPROXY=https://pat:{SECRET}@{HOST}/a|direct"}, BASIC),
    "maven's header": (
        {
            ".m2/settings.xml": f"<settings>{MIRROR}<servers><server><id>m</id><configuration>"
            "<httpHeaders><property><name>Private-Token</name><value>${env.T}</value></property>"
            "</httpHeaders></configuration></server></servers></settings>",
            "T": SECRET,
        },
        SECRET,
    ),
    "maven's profile": (
        {
            ".m2/settings.xml": "<settings><profiles><profile><id>p</id><repositories><repository>"
            f"<id>r</id><url>{URL}</url></repository></repositories></profile></profiles></settings>"
        },
        None,
    ),
    "gradle's script": ({".gradle/init.d/mirror.gradle": GRADLE}, BASIC),
    "gradle's properties": (
        {".gradle/gradle.properties": f"nexusUrl={URL}\nnexusUsername=pat\nnexusPassword={SECRET}"},
        BASIC,
    ),
}


@pytest.fixture
def setup_of(tmp_path, monkeypatch):
    """A name that starts with a dot is a file in home, and any other is a variable."""
    home, workspace = tmp_path / "home", tmp_path / "ws"
    workspace.mkdir()
    (workspace / "twogate.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(shared_locator(), "values", {})

    def find(given):
        for name in (name for name in given if name[0] == "."):
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(given[name])
        settings = load_settings(workspace / "twogate.yaml")
        env = {name: value for name, value in given.items() if name[0] != "."}
        return find_setup(settings, WritableFolders(settings), env)

    return find


@pytest.mark.parametrize("name", CASES)
def test_a_registry_is_found_with_its_login(setup_of, name):
    given, header = CASES[name]
    login = setup_of(given).registries[URL].login
    assert (login and login.headers[0][1]) == header


def test_a_link_local_registry_is_left_out(setup_of):
    found = setup_of({"PIP_INDEX_URL": "http://169.254.0.9/simple"})
    assert "169.254" not in str(list(found.registries))


def test_a_gradle_script_keeps_its_repository_and_loses_its_login():
    text = without_credentials("init.gradle", GRADLE).text
    assert f'uri("{URL}")' in text
    assert SECRET not in text


@pytest.mark.parametrize(
    ("given", "proxied"),
    [
        ({"https_proxy": "p.example:3128", "NO_PROXY": "10.0.0.0/8, .in.example"}, "ac"),
        ({"HTTP_PROXY": "p.example:3128"}, ""),
        ({"HTTPS_PROXY": "p.example:3128", "no_proxy": "*"}, ""),
        ({".npmrc": "https-proxy=http://p.example:3128\nnoproxy=in.example:443"}, "acd"),
        ({".npmrc": "proxy=http://p.example:3128", "GOPROXY": "https://a.in.example"}, "acd"),
        (
            {
                ".gradle/gradle.properties": "systemProp.https.proxyHost=p.example\n"
                "systemProp.https.proxyPort=3128\nsystemProp.http.nonProxyHosts=*.in.example|10.*"
            },
            "ac",
        ),
    ],
)
def test_a_proxy_serves_the_hosts_that_it_would_without_twogate(setup_of, given, proxied):
    hosts = {"a": "pypi.org", "b": "a.in.example", "c": "win.example", "d": "10.1.2.3"}
    proxies = setup_of(given).proxies
    found = {key: proxies.for_target(Target(host, 443)) for key, host in hosts.items()}
    assert "".join(key for key in found if found[key]) == proxied
    assert {(each.host, each.port) for each in found.values() if each} <= {("p.example", 3128)}
    assert proxies.for_target(Target("localhost", 443)) is None
