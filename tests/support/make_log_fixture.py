"""Makes a log with a real gateway, for later releases to open. Needs bubblewrap and PostgreSQL.

    PYTHONPATH=tests python tests/support/make_log_fixture.py tests/cases/logs/vN

Run it once for each new schema version. A log that is committed is never made again.
"""

import getpass
import json
import shutil
import socket
import sys
from pathlib import Path

from support import harness, postgres

SCRATCH = Path("/tmp/twogate-fixture")
FILES = ("log.sqlite", "checkpoint", "signing.key", "verifier.key", "fingerprint.key")
AS_NOBODY_REAL = """
import runpy
from twogate.config import folders
folders._name = lambda *_: "example"
folders.local_authentication = lambda: "os-uid:1000"
runpy.run_module("twogate", run_name="__main__")
"""
POLICY = """package twogate.fixture

allow := true

ask contains {"id": "release", "reason": "A release needs a yes."} if {
	input.tool.name == "write_file"
	input.args.path == "release.txt"
}

deny contains {"id": "ledger", "reason": "The ledger is closed."} if {
	input.tool.name == "write_file"
	input.args.path == "ledger.txt"
}
"""


def play(site: harness.Site, target: Path) -> None:
    def run(*words: str) -> str:
        done = site.twogate(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def call(session: str, call_id: str, status: str, tool: str, **arguments: str) -> None:
        result = site.call(tool, {"session_id": session, "call_id": call_id}, **arguments)
        assert result["status"] == status, result

    site.policy(POLICY)
    call("kept", "written", "ok", "write_file", path="notes.txt", content="naïve\n")
    call("kept", "denied", "permission_denied", "write_file", path="ledger.txt", content="0")
    notes = "1.0 is ready, naïve as ever\n" * 100  # long enough to be stored as a part
    call("kept", "asked", "approval_pending", "write_file", path="release.txt", content=notes)
    run("approvals", "approve", site.listing("approvals", "list")[0]["id"])
    call("kept", "approved", "ok", "write_file", path="release.txt", content=notes)
    call("gone", "erased", "ok", "write_file", path="private.txt", content="to be forgotten")
    (target / "first.key").write_text(run("audit", "checkpoint", "--verifier-key"))
    (target / "first.checkpoint").write_text(run("audit", "checkpoint"))
    run("audit", "rotate-key")
    call("kept", "command", "ok", "run_shell_command", command="cat notes.txt")
    site.stop()
    run("audit", "erase", "--session", "gone", "--reason", "On request.", "--yes")
    run("audit", "checkpoint")


def dump_from_postgres(target: Path) -> None:
    """The same log, as a backup of the database that it was moved into."""
    server = postgres.Server()
    try:
        site, url = harness.Site(server.folder, server.folder / "state"), server.url()
        shutil.copytree(target / "state", site.state)
        site.configure(state={"database": url})
        done = site.twogate("state", "move")
        assert done.returncode == 0, done.stderr
        (target / "postgres.sql").write_text(server.dump())
    finally:
        server.close()


def main(target: Path) -> None:
    harness.TWOGATE[1:] = ["-c", AS_NOBODY_REAL]
    (target / "state").mkdir(parents=True)
    SCRATCH.mkdir()
    try:
        site = harness.Site(SCRATCH, SCRATCH / "state")
        try:
            play(site, target)
        finally:
            site.stop()
        assert not (site.state / "log.sqlite-wal").exists()
        for name in FILES:
            shutil.copyfile(site.state / name, target / "state" / name)
    finally:
        shutil.rmtree(SCRATCH)
    content = (target / "state" / "log.sqlite").read_bytes()
    names = map(json.dumps, (getpass.getuser(), socket.gethostname()))
    for private in (*names, str(harness.ROOT), str(Path.home()), sys.prefix):
        assert private.encode() not in content, f"the log holds {private}"
    dump_from_postgres(target)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
