"""What a client can send below the routes."""

import asyncio
import contextlib
import http.client
import json
import socket
import threading

import pytest

from twogate.entrances.http.server import _serving

CALL = json.dumps({"name": "write_file", "arguments": {"path": "made", "content": "x"}})
PROBE = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"


@pytest.fixture
def connection(service):
    service.start()
    with socket.create_connection(("127.0.0.1", int(service.url.rpartition(":")[2]))) as made:
        yield made


def status_of(connection, request):
    connection.sendall(request)
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def post(*headers, body=CALL):
    return "\r\n".join(("POST /v1/calls HTTP/1.1", "host: localhost", *headers, "", body)).encode()


def status_in(stream):
    """Of the next of several responses."""
    status = int(stream.readline().split()[1])
    stream.read(int(http.client.parse_headers(stream).get("content-length", 0)))
    return status


def call(service, *headers, body=CALL):
    token = f"authorization: Bearer {service.token('bot', 'agent')}"
    return post(token, *(headers or [f"content-length: {len(body)}"]), body=body)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("is_chunked", [True, False])
def test_an_offer_of_http_2_is_passed_over(site, service, connection, is_first, is_chunked):
    request = call(
        service,
        *("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"),
        "transfer-encoding: chunked" if is_chunked else f"content-length: {len(CALL)}",
        body=f"{len(CALL):x}\r\n{CALL}\r\n0\r\n\r\n" if is_chunked else CALL,
    )
    assert is_first or status_of(connection, PROBE) == 200
    assert status_of(connection, request) == 200
    assert (site.ws / "made").exists()
    offer_of_tls = PROBE[:-2] + b"Upgrade: TLS/1.2\r\nConnection: Upgrade\r\n\r\n"
    assert status_of(connection, offer_of_tls) == 200
    assert status_of(connection, b"CONNECT localhost:1 HTTP/1.1\r\nhost: localhost\r\n\r\n") == 400


def test_a_large_head_may_come_in_pieces(service, connection):
    request = PROBE[:-2] + b"cookie: " + b"x" * 40_000 + b"\r\n\r\n"
    for at in range(0, 40_000, 10_000):
        connection.sendall(request[at : at + 10_000])
        service.get(None, "/healthz")  # by now it has read that piece
    assert status_of(connection, request[40_000:]) == 200


def test_a_client_may_wait_to_be_told_to_continue(site, service, connection):
    connection.sendall(
        call(service, "expect: 100-continue", f"content-length: {len(CALL)}", body="")
    )
    with connection.makefile("rb") as stream:
        assert status_in(stream) == 100
        connection.sendall(CALL.encode())
        assert status_in(stream) == 200
    assert (site.ws / "made").exists()


@pytest.mark.parametrize(
    "bad", [b"no request\r\n\r\n", post("transfer-encoding: chunked", body="no size\r\n")]
)
def test_a_bad_request_does_not_answer_for_those_before_it(site, service, connection, bad):
    connection.sendall(call(service) + PROBE.replace(b"healthz", b"v1/tools") + bad)
    with connection.makefile("rb") as stream:
        assert [status_in(stream), status_in(stream), stream.read()] == [200, 401, b""]
    assert (site.ws / "made").exists()


def test_requests_are_not_read_far_ahead_of_their_answers(connection):
    batch, sent = (PROBE[:-2] + b"x: " + b"x" * 1000 + b"\r\n\r\n") * 1000, []

    def send():
        with contextlib.suppress(OSError):
            while len(sent) < 32:
                sent.append(connection.sendall(batch))

    (sender := threading.Thread(target=send)).start()
    with connection.makefile("rb") as stream:
        statuses = {status_in(stream) for _ in range(1000)}
    connection.shutdown(socket.SHUT_RDWR)
    sender.join()
    assert (statuses, len(sent) < 32) == ({200}, True)


@pytest.mark.anyio
async def test_a_request_hears_that_its_client_left_though_another_waits_behind_it():
    heard = asyncio.Queue()

    async def app(scope, receive, send):
        for _ in range(2):
            heard.put_nowait((await receive())["type"])

    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with _serving(app, listener), asyncio.timeout(30):
            with socket.create_connection(listener.getsockname()) as client:
                client.sendall(PROBE * 2)
                assert await heard.get() == "http.request"
            assert await heard.get() == "http.disconnect"


@pytest.mark.parametrize("is_first", [True, False])
def test_endless_headers_are_cut_off(connection, is_first):
    assert is_first or status_of(connection, PROBE) == 200
    connection.sendall(b"GET /healthz HTTP/1.1\r\nx: ")
    sent = 0
    with contextlib.suppress(ConnectionError):
        while sent < 1 << 26:
            sent += connection.send(b"x" * 65536)
    assert sent < 1 << 26


def test_a_trailer_is_no_header(site, service, connection):
    body = f"{len(CALL):x}\r\n{CALL}\r\n0\r\nauthorization: Bearer {service.token('bot', 'agent')}"
    assert status_of(connection, post("transfer-encoding: chunked", body=f"{body}\r\n\r\n")) == 401
    assert not (site.ws / "made").exists()
