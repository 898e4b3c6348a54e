"""A real PostgreSQL for each test process, and a fresh database in it for each test."""

import glob
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import quick
from twogate_audit.log.place import Place

PASSWORD = "scratch-pw-4f9c2e71"
_numbers = itertools.count()


def programs():
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return Path(found).resolve().parent if found else None


class Server:
    def __init__(self, primary=None):
        """With a `primary`, it is a hot standby of that server."""
        quick.leave_out("PostgreSQL")
        self.folder = Path(tempfile.mkdtemp(prefix="twogate-postgres-"))
        # PostgreSQL refuses to run as root.
        self.user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
        if self.user:
            os.chown(self.folder, 65534, 65534)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        made = ["-D", "data", "-U", "admin", "-A", "password", "--pwfile=password", "--no-sync"]
        # A collation that differs from the order of bytes, as most servers have.
        made += ["-E", "UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        made = [programs() / "initdb", *made]
        if primary:
            made = [programs() / "pg_basebackup", "-D", "data", "-d", primary.url()]
            made += ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run(made, cwd=self.folder, check=True, stdout=-3, **self.user)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._process = None
        self.start()

    def url(self, name="postgres", role="admin"):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        import psycopg

        if self._process:
            return None
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", "shared_buffers=32MB"]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                [programs() / "postgres", "-D", "data", *options],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **self.user,
            )
        while True:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                assert self._process.poll() is None, (self.folder / "log").read_text()
                time.sleep(0.02)

    def dump(self):
        """The SQL that makes its first database again."""
        argv = [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", self.url()]
        lines = subprocess.check_output(argv, text=True).splitlines(keepends=True)
        statements = (line for line in lines if not line.startswith(("--", "\\")))
        return re.sub(r"(?<=;\n)\n+", "", "".join(statements)).lstrip()

    def stop(self, *, crash=False):
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    @contextmanager
    def frozen(self):
        """It keeps its connections open, and answers none."""
        rows = run(self.url(), "SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()")
        processes = [self._process.pid, *(pid for (pid,) in rows)]
        _signal(processes, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal(processes, signal.SIGCONT)

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)


def _signal(processes, number):
    for process in processes:
        if os.path.exists(f"/proc/{process}"):
            os.kill(process, number)


def run(url, sql, *values):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else None


class Database:
    """`url` is its owner's, who is a superuser."""

    password = PASSWORD

    def __init__(self, server):
        self.server, self.name = server, f"test_{next(_numbers)}"
        self.start, self.stop, self.frozen = server.start, server.stop, server.frozen
        run(server.url(), f"CREATE DATABASE {self.name}")
        self.url = server.url(self.name)

    def run(self, sql, *values):
        return run(self.url, sql, *values)

    def role(self):
        """The name and the URL of a new role, which may do nothing but connect."""
        name = f"gateway_{next(_numbers)}"
        self.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
        return name, self.server.url(self.name, name)

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()


@pytest.fixture(scope="session")
def postgres_server():
    if programs() is None:
        pytest.skip("PostgreSQL is not installed")
    server = Server()
    yield server
    server.close()


@pytest.fixture
def postgres(postgres_server):
    yield Database(postgres_server)
    postgres_server.start()


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, private_state, tmp_path_factory, monkeypatch):
    """Each store in turn. Commands and child processes find it through TWOGATE_CONFIG."""
    if request.param == "sqlite":
        return Place(private_state)
    url = request.getfixturevalue("postgres").url
    config = tmp_path_factory.mktemp("config") / "twogate.yaml"
    config.write_text(f"state: {{database: '{url}'}}")
    monkeypatch.setenv("TWOGATE_CONFIG", str(config))
    return Place(private_state, url)


only_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("place", ["postgres"], indirect=True)
