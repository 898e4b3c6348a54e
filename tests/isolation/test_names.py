"""The real program and the real resolver library, in a network that the test makes.

Run as a script in new namespaces, this file sets that network up and then becomes the gateway.
The network is two namespaces joined by a cable, with no way out, so that any address is safe in it.
"""

import ctypes
import datetime
import http.server
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.harness import ROOT, blocks, needs, output

pytestmark = needs("unshare", "ip", "mount")

UNSHARE = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
OWN, PUBLIC, PRIVATE, LINK_LOCAL = "93.184.215.1", "93.184.215.14", "10.9.0.2", "169.254.9.2"
NAMES = {
    "public.test": PUBLIC,
    "uncertified.test": PUBLIC,
    "own.test": OWN,
    "loop.test": "127.0.0.1",
    "private.test": PRIVATE,
    "link.test": LINK_LOCAL,
}
CLONE_NEWNET, PR_SET_PDEATHSIG = 0x40000000, 1


def note(file, line):
    with open(file, "a") as notes:
        print(line, file=notes)


def serve_names(server, folder):
    """`flip.test` is public for one answer, and loopback from then on."""
    names = NAMES | {"flip.test": PUBLIC}
    while True:
        query, asker = server.recvfrom(512)
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode())
            at += 1 + size
        name, record = ".".join(labels), b""
        note(folder / "queries", name)
        if name in names and query[at + 1 : at + 3] == b"\0\1":
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(names[name])
            if name == "flip.test":
                names[name] = "127.0.0.1"
        head = bytes([0x81, 0x80 if name in names else 0x83, 0, 1, 0, bool(record), 0, 0, 0, 0])
        server.sendto(query[:2] + head + query[12 : at + 5] + record, asker)


def web_servers(folder):
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            address = self.connection.getsockname()[0]
            note(folder / "visits", address)
            _, redirect, location = self.path.partition("?to=")
            body = f"{self.headers['host']} at {address}".encode()
            self.send_response(302 if redirect else 200)
            self.send_header("location", location)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

    plain, secure = (http.server.ThreadingHTTPServer(("", port), Page) for port in (80, 443))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    return [plain, secure]


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def make_network(folder):
    libc = ctypes.CDLL(None)
    for name, text in {
        "hosts": "",
        "resolv.conf": "nameserver 127.0.0.1\nsearch .\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: dns\n",
    }.items():
        (folder / name).write_text(text)
        subprocess.run(["mount", "--bind", folder / name, f"/etc/{name}"], check=True)
    # A cache daemon would ask the machine's own resolver.
    shell("if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi; ip link set lo up")
    servers = web_servers(folder)
    near = os.open("/proc/self/ns/net", os.O_RDONLY)
    assert libc.unshare(CLONE_NEWNET) == 0
    shell(f"""
        ip link add far type veth peer name near netns /proc/{os.getpid()}/fd/{near}
        for address in {PUBLIC} {PRIVATE} {LINK_LOCAL}; do ip address add $address/24 dev far; done
        ip link set far up
    """)
    servers += web_servers(folder)
    assert libc.setns(near, CLONE_NEWNET) == 0
    shell(f"ip address add {OWN}/24 dev near; ip link set near up; ip route add default dev near")
    if os.environ.get("BINDS_ANY_ADDRESS"):
        Path("/proc/sys/net/ipv4/ip_nonlocal_bind").write_text("1")
    resolver = socket.socket(type=socket.SOCK_DGRAM)
    resolver.bind(("127.0.0.1", 53))
    if os.fork() == 0:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        os.close(1)
        for server in servers:
            threading.Thread(target=server.serve_forever).start()
        serve_names(resolver, folder)


def certify(folder, authority_file, host):
    authority, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def sign(name, subject_key, *extensions):
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("Scratch", name))
        serial = x509.random_serial_number()
        draft = x509.CertificateBuilder(
            issuer, subject, subject_key.public_key(), serial, now - day, now + day
        )
        for extension in extensions:
            draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return draft.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, *[False] * 3)
    key_id = x509.SubjectKeyIdentifier.from_public_key(authority.public_key())
    is_authority = x509.BasicConstraints(True, None)
    authority_file.write_bytes(sign("Scratch", authority, is_authority, signs_certificates, key_id))
    signed_by = x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(key_id)
    leaf = sign(host, key, x509.SubjectAlternativeName([x509.DNSName(host)]), signed_by)
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "server").write_bytes(leaf + secret)


class Network:
    def __init__(self, site, client):
        self.site, self.client, self.folder = site, client, site.folder / "network"
        self.folder.mkdir()
        certify(self.folder, site.ws / "authority.crt", "public.test")
        site.env["SSL_CERT_FILE"] = str(site.ws / "authority.crt")

    def allow(self, *hosts):
        self.site.configure({"network": hosts})
        script = ["env", f"PYTHONPATH={ROOT / 'tests'}", sys.executable, __file__, self.folder]
        self.site.process = self.site.start("call", wrapper=[*UNSHARE, *script])

    def get(self, url):
        if self.client == "fetch_url":
            return self.site.call("fetch_url", url=url)
        return self.site.sh(f"curl -fsSL --cacert authority.crt '{url}'")

    def noted(self, name):
        file = self.folder / name
        return set(file.read_text().split()) if file.exists() else set()


@pytest.fixture(scope="module")
def namespaces():
    cable = ["ip", "link", "add", "far", "type", "veth", "peer", "name", "near"]
    trial = subprocess.run([*UNSHARE, *cable], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"cannot make a network namespace: {trial.stderr}")


@pytest.fixture(params=["fetch_url", pytest.param("curl", marks=needs("curl", "bwrap"))])
def network(request, site, namespaces):
    return Network(site, request.param)


def assert_blocked(result, target):
    assert result["status"] == "sandbox_denied", result
    assert blocks(result) == [("network", target, "network")]


def assert_fails_by_itself(result):
    assert (result["status"], blocks(result)) == ("tool_error", []), result


@pytest.mark.slow
def test_an_unlisted_name_is_never_queried(network):
    network.allow("public.test")
    assert output(network.get("http://public.test/")) == f"public.test at {PUBLIC}"
    assert_blocked(network.get("http://secret.public.test/"), "secret.public.test:80")
    assert_blocked(network.get("https://uncertified.test/"), "uncertified.test:443")
    assert_blocked(network.get("http://public.test/?to=http://loop.test/"), "loop.test:80")
    assert network.noted("queries") == {"public.test"}


def test_a_name_that_leads_inwards_is_refused_until_its_address_is_listed(network):
    inward = {name: address for name, address in NAMES.items() if address != PUBLIC}
    network.allow("*", *inward)
    for name, address in inward.items():
        assert_blocked(network.get(f"http://{name}/"), f"{address}:80")
    assert network.noted("visits") == set()
    network.allow(*inward, *(f"{address}:80" for address in inward.values()))
    for name, address in inward.items():
        assert output(network.get(f"http://{name}/")) == f"{name} at {address}"


def test_a_machine_that_binds_any_address_still_knows_its_own(network):
    network.site.env["BINDS_ANY_ADDRESS"] = "1"
    network.allow("*")
    assert output(network.get("http://public.test/")) == f"public.test at {PUBLIC}"
    assert_blocked(network.get("http://own.test/"), f"{OWN}:80")


def test_a_name_cannot_change_between_the_check_and_the_connection(network):
    network.allow("flip.test")
    assert output(network.get("http://flip.test/")) == f"flip.test at {PUBLIC}"
    assert_blocked(network.get("http://flip.test/"), "127.0.0.1:80")
    assert network.noted("visits") == {PUBLIC}


def test_the_certificate_is_checked_by_name(network):
    network.allow("*.test:443")
    assert output(network.get("https://public.test/")) == f"public.test at {PUBLIC}"
    assert network.get("https://public.test./")["status"] == "ok"
    wrong = network.get("https://public.test/?to=https://uncertified.test/")
    assert_fails_by_itself(wrong)
    assert "certificate" in output(wrong)


def test_a_listed_host_that_is_missing_or_down_is_no_block(network):
    network.allow("*.test")
    assert_fails_by_itself(network.get("http://missing.test/"))
    assert_fails_by_itself(network.get("https://public.test:81/"))


def test_another_spelling_does_not_take_an_address_past_the_policy(site, web):
    server = web(index=b"no")
    site.configure({"network": [server.address]})
    site.policy('package twogate.t\n\nallow := true\n\ndeny if input.action.host == "127.0.0.1"\n')
    assert site.call("fetch_url", url=server.url)["status"] == "permission_denied"
    for host in ("2130706433", "0x7f.1", "[::ffff:127.0.0.1]"):
        result = site.call("fetch_url", url=f"http://{host}:{server.port}/")
        assert result["status"] == "permission_denied"
    assert server.seen == []


def test_no_charset_that_a_server_names_breaks_a_fetch(site, web):
    bodies = {name: "café".encode(name) for name in ("latin1", "utf-16", "utf-16be")}
    bodies |= {name: "café".encode() for name in ("idna", "punycode", "zlib", "undefined", "none")}
    bodies["utf-16le"] = bodies["ucs-2"] = "café".encode("utf-16-le")
    types = {name: {"content-type": f"text/plain; charset={name}"} for name in bodies}
    server = web(cut=b"caf\xc3", **{name: (200, types[name], bodies[name]) for name in bodies})
    site.configure({"network": [server.address]})
    for name in bodies:
        assert output(site.call("fetch_url", url=f"{server.url}/{name}")) == "café", name
    assert output(site.call("fetch_url", url=f"{server.url}/cut")) == "caf\ufffd"


if __name__ == "__main__":
    assert Path("/proc/self/uid_map").read_text().split()[2] == "1", "only in new namespaces"
    make_network(Path(sys.argv[1]))
    del os.environ["PYTHONPATH"]
    os.execv(sys.argv[2], sys.argv[2:])
