"""A real OpenSSH server on loopback, with an account and a home of its own."""

import contextlib
import shlex
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.harness import eventually

_ACCOUNT = 4242


@dataclass(frozen=True)
class Sshd:
    port: int
    home: Path
    """That of the account `git`. Programs in its `bin` are on the account's PATH."""
    command: str
    """An ssh that knows it as the alias `forge` too, and reads nothing of this machine's user."""
    key: Path
    known_hosts: Path


@contextlib.contextmanager
def serving(folder, keys):
    """`folder` is the server's, and `keys` gets the client's files."""
    home, key, known = folder / "git", keys / "id_ed25519", keys / "known_hosts"
    for place in (home / "bin", keys):
        place.mkdir(parents=True, exist_ok=True)
    for file in (key, folder / "host_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", file], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    known.write_text(f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
    (keys / "config").write_text(
        f"Host forge\nHostName 127.0.0.1\nPort {port}\nUser git\nHost *\nIdentitiesOnly yes\n"
        f"IdentityFile {key}\nUserKnownHostsFile {known}\nGlobalKnownHostsFile /dev/null\n"
        "KexAlgorithms curve25519-sha256\n"
    )
    (folder / "passwd").write_text(f"git:x:{_ACCOUNT}:{_ACCOUNT}::{home}:/bin/sh\n")
    program = Path(shutil.which("sshd")).resolve()
    # conda's build names its helpers by the place that it was installed in, and may be a copy.
    helpers = (program.parents[1] / f"libexec/sshd-{name}" for name in ("session", "auth"))
    (folder / "config").write_text(
        "".join(f"Sshd{each.name[5:]}Path {each}\n" for each in helpers if each.exists())
        + f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
        f"AuthorizedKeysFile {key}.pub\nStrictModes no\nAcceptEnv GIT_PROTOCOL\n"
        f"SetEnv PATH={home}/bin:/usr/bin:/bin\nPasswordAuthentication yes\n"
    )
    # As another user than root, sshd needs no account or folder of the system's.
    account = ("--unshare-user", "--uid", str(_ACCOUNT), "--gid", str(_ACCOUNT))
    mounts = ("--dev-bind", "/", "/", "--ro-bind", folder / "passwd", "/etc/passwd")
    sshd = (program, "-D", "-E", folder / "log", "-f", folder / "config")
    with subprocess.Popen(["bwrap", "--die-with-parent", *account, *mounts, *sshd]) as process:
        try:
            log = folder / "log"
            eventually(lambda: log.exists() and "listening" in log.read_text())
            yield Sshd(port, home, f"ssh -F {shlex.quote(str(keys / 'config'))}", key, known)
        finally:
            process.kill()
