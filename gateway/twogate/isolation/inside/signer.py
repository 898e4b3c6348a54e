"""Stands in for git's signing program. Its first arguments are the format, and that program.

The user's key is used by the gateway. Any other, such as one that a test has made, is left to
the program itself.
"""

import os
import sys

from .request import call, run_here, write

NOT_THE_USERS = 125
"""The gateway's answer if the key or the program is not the user's own."""
_ADVICE = (
    b"twogate: Do not turn signing off. Leave the changes staged, and ask the user to unlock "
    b"their key, or to make the commit or tag.\n"
)


def _read(file: str | int) -> bytes:
    with open(file, "rb") as opened:
        return opened.read()


def _after(option: str, arguments: list[str]) -> str:
    return arguments[arguments.index(option) + 1] if option in arguments[:-1] else ""


def _run(argv: list[str], data: bytes) -> tuple[int, bytes, bytes]:
    import subprocess

    try:
        done = subprocess.run(argv, input=data, capture_output=True)
    except OSError as error:
        return 127, b"", os.fsencode(f"cannot run {argv[0]}: {error.strerror}\n")
    return done.returncode, done.stdout, done.stderr


def _tell_past_git(text: bytes) -> None:
    """git may drop what its signing program prints, so this goes to its own standard error."""
    try:
        write(os.open(f"/proc/{os.getppid()}/fd/2", os.O_WRONLY | os.O_APPEND), text)
    except OSError:
        write(2, text)


def _sign_with_ssh(argv: list[str]) -> int:
    key, file = _after("-f", argv), argv[-1]
    if os.path.basename(key).startswith(".git_signing_key_tmp"):
        key = "key::" + os.fsdecode(_read(key))
    flags = ["-U"] if "-U" in argv else []
    status, signature, errors = call("signing", ["sign", "ssh", key, *flags], _read(file))
    if status == NOT_THE_USERS:
        status, _, own_errors = _run(argv, b"")
        errors += own_errors
    elif not status:
        with open(f"{file}.sig", "wb") as opened:
            opened.write(signature)
    if status:
        _tell_past_git(errors + _ADVICE)
    # If this fails, git 2.39 makes an unsigned tag. For a missing signature it stops.
    return 0 if os.path.basename(file).startswith(".git_signing_buffer") else status


def _sign_with_gpg(kind: str, argv: list[str]) -> int:
    payload, why = _read(0), b""
    status, signature, errors = call("signing", ["sign", kind, _after("-bsau", argv)], payload)
    if status == NOT_THE_USERS:
        why, (status, signature, errors) = errors, _run(argv, payload)
    if status:
        said = (line for line in errors.splitlines(True) if not line.startswith(b"[GNUPG:]"))
        _tell_past_git(why + b"".join(said) + _ADVICE)
    else:
        write(1, signature)
        write(2, errors)
    return status


def _verify_with_gpg(kind: str, argv: list[str]) -> int:
    payload, signature = _read(0), os.fsdecode(_read(_after("--verify", argv)))
    status, output, errors = call("signing", ["verify", kind, signature], payload)
    if status == NOT_THE_USERS:
        status, output, errors = _run(argv, payload)
    write(1, output)
    write(2, errors)
    return status


def _is_on_path(name: str) -> bool:
    return any(os.access(f"{folder}/{name}", os.X_OK) for folder in os.get_exec_path())


def main() -> None:
    kind, *argv = sys.argv[1:]
    if kind == "ssh":
        if _after("-Y", argv) == "sign":
            sys.exit(_sign_with_ssh(argv))
        # Verifying needs no key, and a program such as 1Password's may be absent here.
        if not (os.access(argv[0], os.X_OK) or _is_on_path(argv[0])):
            argv[0] = "ssh-keygen"
    # The user's own keyring is never writable by default, so such a one is the command's.
    elif not os.access(os.environ.get("GNUPGHOME") or os.path.expanduser("~/.gnupg"), os.W_OK):
        if _after("-bsau", argv):
            sys.exit(_sign_with_gpg(kind, argv))
        if _after("--verify", argv):
            sys.exit(_verify_with_gpg(kind, argv))
    run_here(argv)
