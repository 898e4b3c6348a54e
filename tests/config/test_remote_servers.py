import json

import pytest

from twogate.config.load import load_settings, written_command
from twogate.config.settings import OAuth
from twogate.errors import ConfigError

URL = "https://orders.test/mcp"


@pytest.fixture
def read(tmp_path):
    def read(entry):
        (tmp_path / "c.json").write_text(json.dumps({"mcpServers": {"s": entry}}))
        return load_settings(tmp_path / "c.json").servers["s"]

    return read


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "http", "url": URL, "headers": {"A": "b"}},
        {"type": "streamableHttp", "url": URL, "headers": {"A": "b"}, "env": {}, "args": []},
        {"httpUrl": URL, "headers": {"A": "b"}},
        {"serverUrl": URL, "headers": {"A": "b\n"}},
        {"url": URL, "http_headers": {"A": "b"}},
    ],
)
def test_each_agents_shape_means_the_same(read, entry):
    server = read(entry)
    assert (server.url, server.headers, server.is_local) == (URL, {"A": "b"}, False)
    assert server.profile == "none"


@pytest.mark.parametrize("host", ["localhost", "a.localhost.", "127.0.0.2", "[::1]", "0.0.0.0"])
def test_loopback_is_this_machine(read, host):
    assert read({"url": f"http://{host}:1/mcp"}).is_local


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"url": URL, "command": "x"}, "not one with a `url`"),
        ({"url": URL, "profile": "online"}, "not one with a `url`"),
        ({"url": URL, "httpUrl": URL}, "a URL already"),
        ({"url": URL, "type": "stdio"}, "does not go with `url`"),
        ({"url": URL, "type": "ws"}, "not supported"),
        ({"command": "x", "type": "sse"}, "does not go with `command`"),
        ({"url": URL, "oauth": {"client_secret": "hunter2"}}, "needs its `client_id`"),
        ({"url": URL, "oauth": {"client_id": "a", "client_secret": "hunter2\nb"}}, "one line"),
        ({"url": URL, "oauth": {"client_id": "a", "clientId": "b"}}, "given already"),
        ({"url": URL, "oauth": {"client_id": "a", "grant": "client_credentials"}}, "client_secret"),
        ({"url": URL, "oauth": {"issuer": "http://example.com"}}, "an https URL"),
        ({"url": URL, "oauth": {"redirect_uri": "https://example.com/a"}}, "on loopback"),
        ({"url": URL, "oauth": {"scops": ["a"]}}, "did you mean"),
        ({"url": "http://example.com/mcp", "oauth": True}, "unencrypted"),
        ({"command": "x", "oauth": True}, "with a `url`"),
        ({"url": "https://a:hunter2/"}, "http or https URL"),
        ({"url": URL, "headers": {"A": "hunter2\nB: c"}}, "one line"),
        ({"url": URL, "headers": {"Mcp-Session-Id": "a"}}, "sets this header itself"),
        ({"command": "x", "headers": {"A": "b"}}, "with a `url`"),
    ],
)
def test_a_bad_entry_names_its_fault_and_no_secret(read, entry, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        read(entry)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "entry",
    [
        {"oauth": {"client_id": "a", "client_secret": "b", "scopes": ["c", "d"]}},
        {"oauth": {"enabled": True, "clientId": "a", "clientSecret": "b", "scope": "c d"}},
        {"auth": {"CLIENT_ID": "a", "CLIENT_SECRET": "b", "scopes": ["c", "d"]}},
    ],
)
def test_each_agents_oauth_means_the_same(read, entry):
    server = read({"url": URL, "headers": {"authorization": "Bearer old"}, **entry})
    assert (server.oauth, server.headers) == (OAuth("a", "b", ("c", "d")), {})


@pytest.mark.parametrize(
    ("entry", "may"),
    [
        ({}, True),
        ({"oauth": True}, True),
        ({"oauth": False}, False),
        ({"oauth": {"enabled": False}}, False),
        ({"headers": {"Authorization": "Bearer a"}}, False),
        ({"url": "http://example.com/mcp"}, False),
        ({"oauth": {"grant": "client_credentials", "client_id": "a", "clientSecret": "b"}}, False),
    ],
)
def test_which_servers_may_get_a_persons_login(read, entry, may):
    assert read({"url": URL, **entry}).may_sign_in is may


def test_a_key_in_the_url_is_not_shown(read, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2")
    assert "hunter2" not in repr(read({"url": URL + "?${KEY}", "headers": {"A": "${KEY}"}}))
    assert written_command(tmp_path / "c.json", "s") == [URL + "?${KEY}"]
