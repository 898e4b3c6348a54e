"""A company's package registry and its proxy, on loopback. One package, `errands`, in each form."""

import base64
import contextlib
import hashlib
import http.server
import io
import json
import socket
import socketserver
import tarfile
import threading
import zipfile

from support.servers import package_index

POM = (
    "<project><modelVersion>4.0.0</modelVersion><groupId>acme</groupId>"
    "<artifactId>errands</artifactId><version>1.0</version><packaging>pom</packaging></project>"
)


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def _tar(files, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


def _npm(url, name):
    manifest = {"name": name, "version": "1.0.0", "bin": {"errands": "index.js"}}
    script = "#!/usr/bin/env node\nconsole.log('errands ran')\n"
    packed = _tar({"package/package.json": json.dumps(manifest), "package/index.js": script})
    file = f"/npm/{name}/-/errands-1.0.0.tgz"
    dist = {"tarball": url + file, "shasum": hashlib.sha1(packed).hexdigest()}
    listing = {"name": name, "dist-tags": {"latest": "1.0.0"}}
    listing |= {"versions": {"1.0.0": manifest | {"dist": dist}}}
    return {f"/npm/{name}": json.dumps(listing), file: packed}


def _cargo(url):
    manifest = '[package]\nname = "errands"\nversion = "1.0.0"\n'
    crate = _tar({"errands-1.0.0/Cargo.toml": manifest, "errands-1.0.0/src/lib.rs": ""})
    entry = {"name": "errands", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "/cargo/index/config.json": json.dumps({"dl": f"{url}/cargo/dl", "auth-required": True}),
        "/cargo/index/er/ra/errands": json.dumps(
            entry | {"cksum": hashlib.sha256(crate).hexdigest()}
        ),
        "/cargo/dl/errands/1.0.0/download": crate,
    }


def _go():
    packed, module = io.BytesIO(), "module acme.test/errands\n"
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("acme.test/errands@v1.0.0/go.mod", module)
        archive.writestr("acme.test/errands@v1.0.0/a.go", "package errands\n")
    files = {"list": "v1.0.0", "v1.0.0.mod": module, "v1.0.0.zip": packed.getvalue()}
    files["v1.0.0.info"] = '{"Version": "v1.0.0"}'
    return {f"/go/acme.test/errands/@v/{name}": body for name, body in files.items()}


def _conda():
    entry = {"name": "errands", "version": "1.0", "build": "0", "build_number": 0, "depends": []}
    files = {"info/index.json": json.dumps(entry), "info/files": "errands.txt", "errands.txt": "x"}
    packed = _tar(files, "w:bz2")
    entry |= {"sha256": hashlib.sha256(packed).hexdigest(), "size": len(packed)}
    return {
        "/conda/noarch/repodata.json": json.dumps({"packages": {"errands-1.0-0.tar.bz2": entry}}),
        "/conda/noarch/errands-1.0-0.tar.bz2": packed,
    }


def packages(url):
    wheel = package_index.WHEEL
    return {
        "/pypi/simple/errands/": f'<!DOCTYPE html><a href="../../files/{wheel}">{wheel}</a>',
        f"/pypi/files/{wheel}": package_index.wheel(),
        "/maven/acme/errands/1.0/errands-1.0.pom": POM,
        "/maven/acme/errands/1.0/errands-1.0.pom.sha1": hashlib.sha1(POM.encode()).hexdigest(),
        **_npm(url, "errands"),
        **_npm(url, "@acme/errands"),
        **_cargo(url),
        **_go(),
        **_conda(),
    }


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, block_on_close = True, False

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.port, self.seen = self.server_address[1], []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may hang up at any time."""

    def close(self):
        self.shutdown()
        self.server_close()


class Registry(_Server):
    """With a `token`, it answers only those who send that. `seen` has (method, path, sent it)."""

    def __init__(self, token=None, tls=None, name=None):
        self.token, self.tls, self.moved = token, tls, {}
        super().__init__(_Packages)
        self.address = name or f"127.0.0.1:{self.port}"
        self.url = f"http{'s' if tls else ''}://{self.address}"
        self.pages = packages(self.url)

    def finish_request(self, request, client_address):
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as ready:
            super().finish_request(ready, client_address)


class _Packages(http.server.BaseHTTPRequestHandler):
    def answer(self):
        server, token = self.server, self.server.token
        self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.replace("%2f", "/").replace("%2F", "/").replace("%40", "@")
        forms = (token, f"Bearer {token}", basic("pat", token))
        sent = self.headers.get("authorization", "")
        has_token = bool(token) and (sent in forms or f"/t/{token}/" in path)
        path = path.replace(f"/t/{token}/", "/")
        server.seen.append((self.command, path, has_token or bool(sent and not token)))
        body, headers = server.pages.get(path, ""), {"x-you-sent": sent}
        status = 200 if body else 404
        if token and not has_token:
            status, body, headers["www-authenticate"] = 401, "", 'Basic realm="packages"'
        elif path in server.moved:
            status, body, headers["location"] = 302, "", server.moved[path]
        body = body.encode() if isinstance(body, str) else body
        headers["content-type"] = "text/html" if path.endswith("/") else "application/json"
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *args):
        pass


class CompanyProxy(_Server):
    """Reaches only `hosts`, each a `name:port` with a port on loopback. It may want a password."""

    def __init__(self, hosts, password=None):
        self.hosts, self.login = hosts, password and basic("pat", password)
        super().__init__(_Proxying)
        self.url = f"http://{f'pat:{password}@' if password else ''}127.0.0.1:{self.port}"


class _Proxying(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        first = self.rfile.read(1)
        if first == b"\x05":
            return self._socks()
        method, target, _ = (first + self.rfile.readline()).decode().split()
        lines = list(iter(self.rfile.readline, b"\r\n"))
        place, _, path = target.removeprefix("http://").partition("/")
        place += "" if ":" in place else ":80"
        self.server.seen.append(place)
        login = f"proxy-authorization: {self.server.login}\r\n".lower().encode()
        if self.server.login and login not in map(bytes.lower, lines):
            return self.wfile.write(b"HTTP/1.0 407 Who are you\r\n\r\n")
        if place not in self.server.hosts:
            # As some real ones do, it quotes the request in its error.
            return self.wfile.write(b"HTTP/1.0 503 No such host\r\n\r\n" + b"".join(lines))
        if method == "CONNECT":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            return self._relay(place, b"")
        kept = b"".join(line for line in lines if line.lower() != login)
        return self._relay(place, f"{method} /{path} HTTP/1.1\r\n".encode() + kept + b"\r\n")

    def _socks(self):
        read = self.rfile.read
        read(read(1)[0])
        self.wfile.write(b"\x05\x02")
        user, password = read(read(2)[1]).decode(), read(read(1)[0]).decode()
        self.wfile.write(b"\x01\x00" if basic(user, password) == self.server.login else b"\x01\x01")
        place = f"{read(read(5)[4]).decode()}:{int.from_bytes(read(2))}"
        self.server.seen.append(place)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        self._relay(place, b"")

    def _relay(self, place, first):
        def copy(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        with socket.create_connection(("127.0.0.1", self.server.hosts[place])) as server:
            server.sendall(first)
            threading.Thread(target=copy, args=(self.request, server), daemon=True).start()
            copy(server, self.request)
