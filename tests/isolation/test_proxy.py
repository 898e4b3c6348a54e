"""The proxy between real sockets on loopback. The resolver is a table."""

import asyncio
import contextlib
import gc
import socket
import struct

import pytest

from support.mock_api import MockApi
from twogate.config.settings import HostRule
from twogate.isolation.network import peers
from twogate.isolation.network.onward import Onward
from twogate.isolation.network.peers import relay
from twogate.isolation.network.proxy import Proxy
from twogate.isolation.network.roots import Roots

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(60)]

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
END = b"\r\n\r\n"


class Rig:
    """A proxy, and one listed server whose side of each connection the test plays."""

    def __init__(self, stack):
        self.stack, self.accepted = stack, asyncio.Queue()
        self.refused, self.asked, self.served = [], [], []
        self.onward = Onward()
        self.on_refused = lambda refusal: self.refused.append(refusal.target)

    async def start(self):
        self.port = await self.listen(lambda *stream: self.accepted.put_nowait(self.keep(stream)))
        self.rules = [HostRule("*.ok.test"), HostRule("127.0.0.1", self.port)]
        self.host = f"a.ok.test:{self.port}"
        self.entrance = await self.listen(self.serve)

    async def listen(self, accept):
        server = await asyncio.start_server(accept, "127.0.0.1", 0)
        self.stack.callback(server.close)
        return server.sockets[0].getsockname()[1]

    def keep(self, stream):
        self.stack.callback(stream[1].close)
        return stream

    def serve(self, *stream):
        serving = Proxy(self.rules, self.on_refused, onward=self.onward).serve(stream)
        self.served.append(asyncio.create_task(serving))

    def resolve(self, host, port, *_):
        self.asked.append(host)
        if host == "gone.ok.test":
            raise socket.gaierror(socket.EAI_NONAME, "no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def connect(self, data=b"", port=None):
        stream = self.keep(await asyncio.open_connection("127.0.0.1", port or self.entrance))
        stream[1].write(data)
        return stream

    async def ask(self, data):
        reader, writer = await self.connect(data)
        writer.write_eof()
        return await reader.read()

    def head(self, *headers, method="GET", target=None, version="1.1"):
        line = f"{method} {target or f'http://{self.host}/'} HTTP/{version}"
        return "\r\n".join((line, "Host: other.test", *headers)).encode() + END

    async def through(self, data):
        """The client's reader and writer, then the server's."""
        return *await self.connect(data), *await self.accepted.get()


@pytest.fixture
async def rig(monkeypatch, capsys, caplog):
    with contextlib.ExitStack() as stack:
        rig = Rig(stack)
        monkeypatch.setattr(socket, "getaddrinfo", rig.resolve)
        await rig.start()
        yield rig
    # With both peers gone, every connection must end by itself, and quietly.
    await asyncio.gather(*(task for task in rig.served if not task.cancelled()))
    gc.collect(0)
    assert "Traceback" not in "".join(capsys.readouterr())
    assert not caplog.get_records("call")


def status(answer):
    return int(answer.split()[1])


def reset(writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


async def test_the_server_sees_the_checked_host_and_no_hop_headers(rig):
    hops = ("Proxy-Authorization: x", "Proxy-Connection: a", "Connection: X-Hop", "X-Hop: 1")
    target = f"HTTP://A.OK.test.:{rig.port}?q=/a#b"
    head = rig.head(*hops, "TE: trailers", "Upgrade: x", "X-Kept: 1", target=target)
    client, _, server, reply = await rig.through(head)
    assert (await server.readuntil(END)).decode().split("\r\n")[:-2] == [
        "GET /?q=/a HTTP/1.1",
        f"Host: {rig.host}",
        "X-Kept: 1",
        "Connection: close",
    ]
    reply.write(OK.replace(b"OK", b"OK\r\nConnection: close, A\r\nA: 1\r\nProxy-Authenticate: x"))
    assert await client.readuntil(b"hi") == OK
    assert rig.asked == ["a.ok.test"]  # once: a second answer could differ


async def test_every_request_on_a_connection_is_checked(rig):
    client, _ = await rig.connect(rig.head() * 2 + rig.head(target="http://no.test/") + rig.head())
    for _ in range(2):
        (await rig.accepted.get())[1].write(OK)
        assert await client.readuntil(b"hi") == OK
    assert status(await client.read()) == 403
    assert (rig.refused, rig.asked) == (["no.test:80"], ["a.ok.test"] * 2)
    assert rig.accepted.empty()


@pytest.mark.parametrize(
    ("method", "target"),
    [("CONNECT", "no.test:443"), ("GET", "http://NO.test.:443/"), ("GET", "https://no.test/")],
)
async def test_a_refusal_names_the_host_and_the_key(rig, method, target):
    head, body = (await rig.ask(rig.head(method=method, target=target))).split(END)
    assert head.startswith(b"HTTP/1.1 403 Forbidden: the sandbox blocked no.test:443\r\n")
    assert b"no.test:443 is not listed" in body
    assert b"`network`" in body
    assert (rig.refused, rig.asked) == (["no.test:443"], [])


async def test_a_refusal_is_reported_before_the_client_hears(rig):
    near, far = socket.socketpair()
    heard = []

    def on_refused(_):
        with pytest.raises(BlockingIOError):
            near.recv(1, socket.MSG_DONTWAIT)
        heard.append("nothing yet")

    with near:
        near.sendall(rig.head(method="HEAD"))
        near.shutdown(socket.SHUT_WR)
        await Proxy([], on_refused).serve(await asyncio.open_connection(sock=far))
        answer = near.recv(4096)
    assert (heard, status(answer), answer[-4:]) == (["nothing yet"], 403, END)


async def test_a_failing_report_lets_nothing_through(rig, capsys):
    rig.on_refused = lambda refusal: 1 / 0
    assert await rig.ask(rig.head(target="http://no.test/")) == b""
    assert "ZeroDivisionError" in "".join(capsys.readouterr())


async def test_a_refusal_reaches_a_client_that_is_still_sending(rig):
    head = rig.head("Content-Length: 9000000", method="PUT", target="http://no.test/")
    client, send = await rig.connect(head + bytes(9_000_000))
    await send.drain()
    assert status(await client.read()) == 403


@pytest.mark.parametrize(
    "host", ["a.ok.test", "localhost", "2130706433", "0x7f.1", "127.1", "[::ffff:127.0.0.1]"]
)
async def test_loopback_by_any_name_needs_its_address_listed(rig, host):
    head = rig.head(method="CONNECT", target=f"{host}:{rig.port}")
    listed, rig.rules = rig.rules, [HostRule("*")]
    assert status(await rig.ask(head)) == 403
    assert rig.refused == [f"127.0.0.1:{rig.port}"]
    assert rig.accepted.empty()
    rig.rules = listed
    client, *_ = await rig.through(head)
    assert status(await client.readline()) == 200


async def test_the_unspecified_address_is_not_loopback(rig):
    assert status(await rig.ask(rig.head(target=f"http://0.0.0.0:{rig.port}/"))) == 403
    assert rig.accepted.empty()


@pytest.mark.parametrize(
    "authority",
    [
        *("a.ok.test@no.test:1", "no.test@a.ok.test:1", "no.test\\.ok.test:1", "a\0.ok.test:1"),
        *("ü.ok.test:1", "%61.ok.test:1", "[::1%25lo]:1", "[a.ok.test]:1", "::1:1", ":1"),
        *("a.ok.test:0", "a.ok.test:65536", "a.ok.test:+1", "a.ok.test:1:1", "a..ok.test:1"),
    ],
)
async def test_a_doubtful_authority_is_a_bad_request(rig, authority):
    assert status(await rig.ask(rig.head(method="CONNECT", target=authority))) == 400
    assert status(await rig.ask(rig.head(target=f"http://{authority}/"))) == 400
    assert (rig.asked, rig.refused) == ([], [])


async def test_what_is_not_a_proxy_request_goes_nowhere(rig):
    for data, expected in [
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET http://a.ok.test/ HT", 400),
        (rig.head(target="/"), 400),
        (rig.head(target="ftp://a.ok.test/"), 400),
        (rig.head(method="CONNECT", target="a.ok.test"), 400),
        (rig.head("Content-Length: 1", method="CONNECT", target=rig.host), 400),
        (rig.head("Content-Length: 1", "Transfer-Encoding: chunked"), 400),
        (rig.head("Content-Length: 1", "Content-Length: 2"), 400),
        (rig.head("Transfer-Encoding: gzip"), 501),
        (rig.head("A: " + "a" * 300_000), 431),
    ]:
        assert status(await rig.ask(data)) == expected, data[:80]
    assert rig.accepted.empty()


async def test_the_proxy_opens_tls_for_a_client_that_sends_an_https_url_as_it_is(rig, tmp_path):
    trusted, untrusted = MockApi(tmp_path / "roots"), MockApi(tmp_path / "others")
    for api in (trusted, untrusted):
        rig.stack.callback(api.server_close)
        rig.stack.callback(api.shutdown)
    rig.onward = Onward(roots=Roots({"SSL_CERT_FILE": str(tmp_path / "roots")}, lambda _: False))

    async def post(api):
        headers = "Content-Length: 2", "Connection: close"
        head = rig.head(*headers, method="POST", target=f"{api.url}/notes")
        return await (await rig.connect(head + b"hi"))[0].read()

    assert status(await post(trusted)) == 403
    assert (rig.refused, trusted.seen) == ([trusted.address], [])
    rig.rules += [HostRule("127.0.0.1", api.server_port) for api in (trusted, untrusted)]
    assert status(await post(trusted)) == 401  # the API's own answer to a request with no token
    assert [(each.path, each.body) for each in trusted.seen] == [("/notes", b"hi")]
    answer = await post(untrusted)
    assert (status(answer), b"is not trusted" in answer, untrusted.seen) == (502, True, [])


async def test_a_stalled_head_is_ended(rig, monkeypatch):
    monkeypatch.setattr(peers, "_HEAD_WITHIN", 0.3)
    (stalled, _), (idle, _) = await rig.connect(b"GET http://a"), await rig.connect()
    assert status(await stalled.read()) == 408
    assert await idle.read() == b""


async def test_a_listed_host_that_fails_is_no_block(rig):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        port = down.getsockname()[1]
        rig.rules.append(HostRule("127.0.0.1", port))
        answer = await rig.ask(rig.head(target=f"http://a.ok.test:{port}/"))
    assert (status(answer), b"refused" in answer) == (502, True)
    answer = await rig.ask(rig.head(method="CONNECT", target="gone.ok.test:443"))
    assert (status(answer), b"does not resolve" in answer) == (502, True)
    assert rig.refused == []


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 101 Unasked\r\n\r\n"])
async def test_a_server_that_speaks_no_http_is_a_bad_gateway(rig, answer):
    client, _, _, reply = await rig.through(rig.head())
    reply.write(answer)
    reply.write_eof()
    assert status(await client.read()) == 502


async def test_bodies_stream_both_ways_at_once(rig):
    head = rig.head("Transfer-Encoding: chunked", "Expect: 100-continue", method="POST")
    client, send, server, reply = await rig.through(head)
    assert b"Expect: 100-continue" in await server.readuntil(END)
    for answer in (b"100 Continue", b"200 OK\r\nTransfer-Encoding: chunked"):
        reply.write(b"HTTP/1.1 " + answer + END)
        assert await client.readuntil(END) == b"HTTP/1.1 " + answer + END
    for writer, reader in [(send, server), (reply, client)] * 2:
        writer.write(b"2;x=y\r\nab\r\n")
        assert await reader.readexactly(7) == b"2\r\nab\r\n"
    for writer, reader in [(send, server), (reply, client)]:
        writer.write(b"0\r\nHost: no.test" + END)
        assert await reader.readuntil(END) == b"0" + END


async def test_a_body_cannot_be_made_to_pass_for_a_request(rig):
    head = rig.head("Connection: Content-Length", "Content-Length: 3", method="POST")
    *_, server, _ = await rig.through(head + b"GET")
    assert b"Content-Length: 3" in await server.readuntil(b"GET")


async def test_a_malformed_body_is_not_finished_for_the_server(rig):
    client, _, server, _ = await rig.through(rig.head("Transfer-Encoding: chunked") + b"zz\r\n")
    assert status(await client.read()) == 400
    assert (await server.read()).partition(END)[2] == b""


async def test_an_early_answer_ends_the_connection(rig):
    head = rig.head("Content-Length: 99", "Expect: 100-continue", method="PUT")
    client, _, _, reply = await rig.through(head)
    reply.write(b"HTTP/1.1 413 No\r\nContent-Length: 0" + END)
    assert status(await client.read()) == 413


async def test_a_waiting_server_learns_that_the_client_has_finished(rig):
    client, send, server, reply = await rig.through(rig.head())
    send.write_eof()
    assert (await server.read()).endswith(END)
    reply.write(OK)
    assert await client.read() == OK


async def test_a_request_sent_during_an_answer_is_kept(rig):
    client, send, server, reply = await rig.through(rig.head())
    await server.readuntil(END)
    send.write(rig.head(target="http://no.test/"))
    reply.write(OK)
    assert status((await client.read()).removeprefix(OK)) == 403


async def test_head_has_a_length_and_no_body(rig):
    client, _, _, reply = await rig.through(rig.head(method="HEAD") + rig.head())
    reply.write(OK[:-2])
    (await rig.accepted.get())[1].write(OK)
    assert await client.readuntil(b"hi") == OK[:-2] + OK


async def test_an_old_client_gets_neither_chunks_nor_interim_answers(rig):
    client, _, _, reply = await rig.through(rig.head(version="1.0"))
    reply.write(b"HTTP/1.1 103 Hints" + END + b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked")
    reply.write(END + b"2\r\nhi\r\n0" + END)
    assert await client.read() == b"HTTP/1.1 200 OK\r\nConnection: close" + END + b"hi"


async def test_an_answer_cut_short_does_not_look_whole(rig):
    client, _, _, reply = await rig.through(rig.head())
    reply.write(b"HTTP/1.0 200 OK" + END + b"hi")
    assert b"chunked" in await client.readuntil(b"hi\r\n")
    reset(reply)
    assert await client.read() == b""


async def test_an_upgrade_becomes_a_tunnel(rig):
    offer = "Connection: Upgrade\r\nUpgrade: websocket"
    client, send, server, reply = await rig.through(rig.head(offer) + b"early")
    assert offer.encode() in await server.readuntil(END)
    switch = f"HTTP/1.1 101 Switching\r\n{offer}".encode() + END + b"hello"
    reply.write(switch)
    assert await client.readuntil(b"hello") == switch
    send.write(b" late")
    send.write_eof()
    assert await server.read() == b"early late"


async def test_a_declined_upgrade_opens_no_tunnel(rig):
    head = rig.head("Connection: Upgrade", "Upgrade: h2c") + rig.head(target="http://no.test/")
    client, _, server, reply = await rig.through(head)
    reply.write(OK)
    assert status((await client.read()).removeprefix(OK)) == 403
    assert b"no.test" not in await server.read()


async def test_a_tunnel_keeps_early_bytes_and_half_closes(rig):
    head = rig.head(method="CONNECT", target=rig.host)
    client, send, server, reply = await rig.through(head + b"early")
    send.write_eof()
    assert await server.read() == b"early"
    reply.write(b"late")
    reply.close()
    assert await client.read() == b"HTTP/1.1 200 Connection established" + END + b"late"


@pytest.mark.parametrize("method", ["GET", "CONNECT"])
async def test_cancelling_closes_both_sides(rig, method):
    head = rig.head(method=method, target=rig.host if method == "CONNECT" else None)
    client, _, server, _ = await rig.through(head)
    rig.served[0].cancel()
    await asyncio.gather(client.read(), server.read(), asyncio.wait(rig.served))
    assert rig.served[0].cancelled()


async def relayed(rig):
    left, inner_left = await rig.connect(port=rig.port), await rig.accepted.get()
    right, inner_right = await rig.connect(port=rig.port), await rig.accepted.get()
    return left, right, asyncio.create_task(relay(inner_left, inner_right))


async def flood(writer):
    """Write until the other end stops taking more."""
    for megabytes in range(1, 200):
        writer.write(bytes(2**20))
        try:
            await asyncio.wait_for(writer.drain(), 0.3)
        except TimeoutError:
            return megabytes * 2**20
    pytest.fail("the data is piling up in memory")


async def test_relay_holds_back_a_fast_sender_and_loses_nothing(rig):
    left, right, relaying = await relayed(rig)
    sent = await flood(left[1])
    left[1].write_eof()
    assert len(await right[0].read()) == sent
    right[1].write(b"thanks")
    right[1].close()
    assert await left[0].read() == b"thanks"
    await relaying


async def test_relay_ends_when_one_side_breaks(rig):
    left, right, relaying = await relayed(rig)
    reset(left[1])
    await relaying
    assert await right[0].read() == b""


async def test_a_download_waits_for_a_slow_client(rig):
    client, _, _, reply = await rig.through(rig.head(version="1.0"))
    reply.write(b"HTTP/1.0 200 OK" + END)
    sent = await flood(reply)
    reply.write_eof()
    assert len((await client.read()).partition(END)[2]) == sent
