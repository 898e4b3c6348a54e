"""A server of git repositories and LFS objects on loopback, and a store that it can point to."""

import base64
import gzip
import http.server
import json
import os
import re
import ssl
import subprocess
import threading

PASSWORD, STORE_TOKEN = "pw-5f1c9e07b2d84a63", "store-8c2d41e7a95b3f06"
LOGIN = "Basic " + base64.b64encode(f"dev:{PASSWORD}".encode()).decode()


def certificate(folder, name):
    """Make a self-signed certificate for loopback. Return its file, and its key's."""
    files = folder / f"{name}.crt", folder / f"{name}.key"
    argv = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
    argv += ["-pkeyopt", "ec_paramgen_curve:P-256"]
    argv += ["-subj", f"/CN={name}", "-out", files[0], "-keyout", files[1]]
    argv += ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost,DNS:git.corp.test"]
    subprocess.run(argv, check=True, capture_output=True)
    return files


class GitServer(http.server.ThreadingHTTPServer):
    """`/public` needs no login, `/old` redirects here, and `/gone` redirects to `store`."""

    def __init__(self, root, tls=None, client=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.store, self.login = root, self, LOGIN
        self.seen, self.objects, self.locks = [], {}, []
        self.port = self.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            if client:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(client)
            self.socket = context.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client that does not trust the certificate hangs up."""

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _answer(self, status, body=b"", **headers):
        if not isinstance(body, bytes):
            body, headers["Content-Type"] = (
                json.dumps(body).encode(),
                "application/vnd.git-lfs+json",
            )
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.send_header("Set-Cookie", f"session={STORE_TOKEN}")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server, body, login = self.server, self._body(), self.headers.get("Authorization")
        server.seen.append((self.command, self.path, login))
        if found := re.fullmatch(r"/store/(\w+)(/verify)?\?signed=.*", self.path):
            return self._store(found[1], body, login)
        if found := re.fullmatch(r"/(old|gone)(/.*)", self.path):
            return self._answer(301, Location=server.store.url * (found[1] == "gone") + found[2])
        if login != server.login and not self.path.startswith("/public"):
            return self._answer(401, **{"WWW-Authenticate": 'Basic realm="git"'})
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        if "/info/lfs/" in self.path:
            return self._lfs(self.path.partition("/info/lfs/")[2], json.loads(body or "{}"))
        return self._git(body)

    do_POST = do_PUT = do_DELETE = do_GET  # noqa: N815

    def _git(self, body):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "dev",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        done = subprocess.run(["git", "http-backend"], input=body, capture_output=True, env=env)
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self._answer(int(headers.pop("Status", "200")[:3]), body, **headers)

    def _store(self, oid, body, login):
        objects = self.server.objects
        if login != f"Bearer {STORE_TOKEN}":
            return self._answer(403)
        if self.command == "PUT":
            objects[oid] = body
        if oid not in objects:
            return self._answer(404, f"no {self.path}".encode())
        return self._answer(200, objects[oid] if self.command == "GET" else b"")

    def _lfs(self, name, asked):
        locks = self.server.locks
        if name == "objects/batch":
            objects = [self._with_actions(each, asked["operation"]) for each in asked["objects"]]
            return self._answer(200, {"objects": objects})
        if name.endswith("/unlock"):
            return self._answer(200, {"lock": locks.pop()})
        if "path" in asked:
            lock = {"id": "7", "path": asked["path"], "locked_at": "2020-01-01T00:00:00Z"}
            locks.append(lock | {"owner": {"name": "dev"}})
            return self._answer(201, {"lock": locks[-1]})
        return self._answer(200, {"locks": locks, "ours": locks, "theirs": []})

    def _with_actions(self, each, operation):
        def action(ending=""):
            href = f"{self.server.store.url}/store/{each['oid']}{ending}?signed={STORE_TOKEN}"
            return {"href": href, "header": {"Authorization": f"Bearer {STORE_TOKEN}"}}

        more = {"verify": action("/verify")} if operation == "upload" else {}
        return each | {"actions": {operation: action(), **more}}
