"""What a command can reach, and who can reach it."""

import contextlib
import socket
import urllib.request

import pytest

from support.harness import blocks, eventually, needs, output

pytestmark = needs("bwrap", "curl")

CONNECT = (
    'python -c "import socket, sys; '
    "socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', chr(0)))\""
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def page(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        contextlib.suppress(OSError),
        opener.open(f"http://127.0.0.1:{port}/page", timeout=5) as got,
    ):
        return got.read()


@contextlib.contextmanager
def unix_server(path):
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        server.setblocking(False)
        yield server


def test_with_no_network_a_name_and_a_port_are_both_evidence(site, web):
    server = web(index=b"hello")
    by_port, by_name = site.sh(f"curl -fsS {server.url}"), site.sh("curl -fsS http://a.invalid/")
    assert by_port["status"] == by_name["status"] == "sandbox_denied"
    assert blocks(by_port) == [("network", server.address, "network")]
    assert blocks(by_name) == [("network", "a.invalid", "network")]
    assert "`twogate open --host a.invalid:80`" in by_name["message"]
    assert server.seen == []


def test_a_port_that_is_closed_on_the_host_too_is_no_block(site):
    result = site.sh(f"curl -fsS http://127.0.0.1:{free_port()}/")
    assert (result["status"], blocks(result)) == ("tool_error", [])


def test_waiting_for_a_server_of_its_own_is_no_block(site, web):
    port = web().port
    serve = f"(sleep 0.3; exec python -m http.server -b 127.0.0.1 {port}) &"
    result = site.sh(f"{serve} until curl -s localhost:{port}; do sleep 0.1; done; kill $!")
    assert (result["status"], blocks(result)) == ("ok", [])


@pytest.mark.parametrize("rule", ["127.0.0.1:{}", "localhost:{}"])
def test_an_allow_list_opens_listed_ports_alone(site, web, rule):
    listed, unlisted = web(index=b"hello"), web(index=b"no")
    site.configure({"network": [rule.format(listed.port)]})
    for way in ("curl -fsS", "curl -fsS --noproxy ''"):
        assert output(site.sh(f"{way} http://localhost:{listed.port}/")) == "hello"
        refused = site.sh(f"{way} {unlisted.url}")
        assert (refused["status"], blocks(refused)[0][1]) == ("sandbox_denied", unlisted.address)
    assert refused["isolation"]["blocked"][0]["by"] == "proxy"
    assert unlisted.seen == []


def test_a_loopback_address_with_no_port_opens_all_of_them(site, web):
    site.configure({"network": ["127.0.0.1"]})
    for _ in range(2):
        assert output(site.sh(f"curl -fsS {web(index=b'hello').url}")) == "hello"


def test_online_has_the_hosts_network(site, web):
    site.configure(profile="online")
    assert output(site.sh(f"curl -fsS {web(index=b'hello').url}")) == "hello"


def test_a_development_server_is_reached_by_the_host_and_its_session_alone(site):
    port = free_port()
    site.write("page", "served")
    site.configure({"listen": [port]})
    serving = site.process = site.start("call")
    command = f"python -m http.server -b 127.0.0.1 {port} & until [ -e stop ]; do sleep .05; done"
    command += "; kill $!; wait"
    site.send("run_shell_command", {"command": command}, session_id="mine")
    assert eventually(lambda: page(port)) == b"served"

    site.process = None
    assert output(site.sh(f"curl -fsS localhost:{port}/page", session_id="mine")) == "served"
    assert (
        site.sh(f"curl -fsS localhost:{port}/page", session_id="other")["status"]
        == "sandbox_denied"
    )

    other, site.process = site.process, serving
    site.write("stop", "")
    assert site.receive()["status"] == "ok"
    assert page(port) is None
    site.process = other
    bind = f"python -c \"import socket; socket.create_server(('127.0.0.1', {port}))\""
    assert site.sh(bind, session_id="mine")["status"] == "ok"


def test_a_port_that_the_host_is_using_is_not_published(site, web):
    taken = web(page=b"the host's")
    site.configure({"listen": [taken.port]})
    result = site.sh(f"timeout 2 python -m http.server -b 127.0.0.1 {taken.port}")
    assert f"Port {taken.port} could not be published" in result["message"]
    assert page(taken.port) == b"the host's"


@pytest.mark.parametrize("place", ["ws", "out"])
def test_a_unix_socket_needs_a_grant_even_in_a_readable_folder(site, place):
    path = site.folder / place / "s"
    site.configure({"read": [site.out]})
    with unix_server(path) as server:
        result = site.sh(f"{CONNECT} {path}")
        assert (result["status"], blocks(result)) == (
            "sandbox_denied",
            [("network", str(path), "sockets")],
        )
        with pytest.raises(BlockingIOError):
            server.accept()
        site.configure({"sockets": [path]})
        assert site.sh(f"{CONNECT} {path}")["status"] == "ok"
        server.accept()[0].close()


def test_a_commands_own_unix_sockets_work(site):
    script = (
        "import socket as s; a = s.socket(1); a.bind('own'); a.listen(); s.socket(1).connect('own')"
    )
    result = site.sh(f'python -c "{script}"')
    assert (result["status"], blocks(result)) == ("ok", [])


def test_an_abstract_socket_is_out_of_reach(site):
    name = f"twogate-test-{free_port()}"
    with unix_server(f"\0{name}") as server:
        result = site.sh(f"{CONNECT} @{name}")
        assert result["status"] == "tool_error"
        assert "ConnectionRefusedError" in output(result)
        with pytest.raises(BlockingIOError):
            server.accept()
