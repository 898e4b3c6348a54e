"""A package manager's settings apply in a sandbox, less credentials."""

import pytest

from twogate.isolation.layers.settings_files import without_credentials

SECRET = "hunter2"
FILES = {
    ".npmrc": (
        "registry=https://u:hunter2@npm.example/\n@auth0:registry=https://scope.example/\n"
        "//npm.example/:_authToken=hunter2\n  _auth = hunter2\n; old: hunter2\nkey=hunter2\n"
        "https-proxy=http://hunter2.example\nsave-exact=true",
        ["registry=https://npm.example/", "@auth0:registry=https://scope.", "save-exact=true"],
    ),
    "pip.conf": (
        "[global]\nextra-index-url =\n  https://hunter2@a.example/simple\n"
        "  https://b.example/simple?sig=hunter2\n# hunter2\n"
        "find-links = https://c.example/hunter2Ab3dEf6hIj9k/\ntimeout = 9\n",
        ["[global]", "=\n  https://a.example/simple\n  https://b.example/simple\n", "timeout = 9"],
    ),
    "env": (
        "GOPROXY=https://me:hunter2@go.example,direct\nGOAUTH=hunter2\nGOFLAGS=-mod=mod\n",
        ["GOPROXY=https://go.example,direct", "GOFLAGS=-mod=mod"],
    ),
    ".yarnrc": (
        'registry "https://yarn.example"\n"//yarn.example/:_authToken" hunter2\n',
        ['registry "https://yarn.example"'],
    ),
    "gradle.properties": (
        "org.gradle.caching=true\nnexusPw=hunter2\norg.gradle.project.x=hunter2\n"
        "org.gradle.jvmargs=-Djavax.net.ssl.keyStorePassword=hunter2\n",
        ["org.gradle.caching=true", "nexusPw=twogate-placeholder"],
    ),
    "config.toml": (
        '[registries.keystone]\nindex = "sparse+https://me:hunter2@crates.example/"\n'
        'token = "hunter2"\n[env]\nDB = "hunter2"\n[build]\njobs = 2\n',
        ["[registries.keystone]", "sparse+https://crates.example/", "jobs = 2"],
    ),
    ".bunfig.toml": (
        '[install]\nregistry = {url = "https://bun.example", password = "hunter2"}',
        ["https://bun.example"],
    ),
    ".condarc": (
        "channels:\n- https://conda.example/t/ab-hunter2-0123456789/main\n- conda-forge\n",
        ["https://conda.example/main", "conda-forge"],
    ),
    ".yarnrc.yml": (
        "npmScopes: {acme: {npmRegistryServer: 'https://y.example', npmAuthIdent: hunter2}}",
        ["npmRegistryServer: https://y.example"],
    ),
    "settings.xml": (
        '<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- hunter2 --><servers><server>'
        "<id>a</id><password>hunter2</password></server></servers><mirrors><mirror><url>"
        "https://m.example/</url></mirror></mirrors><profiles><profile><properties><db>hunter2</db>"
        "<skipITs>true</skipITs></properties></profile></profiles></settings>",
        ["<url>https://m.example/</url>", "<skipITs>true</skipITs>"],
    ),
    "broken.toml": ('token = "hunter2', []),
}


@pytest.mark.parametrize("name", FILES)
def test_settings_stay_and_credentials_go(name):
    text, wanted = FILES[name]
    filtered = without_credentials(name, text).text
    assert SECRET not in filtered
    assert [each for each in wanted if each not in filtered] == [], filtered
