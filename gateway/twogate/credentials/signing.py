"""Signs and verifies for git in a sandbox, with the user's own program and key.

`isolation.inside.signer` is the other end. It names the key that git wants, which is only
compared with the user's. Nothing that it sends is run, or chooses a key.
"""

import os
import re
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from twogate.credentials import signed_objects
from twogate.credentials.outside import Ended, Outside
from twogate.credentials.user_config import UserConfig, only, user_config
from twogate.errors import GatewayError
from twogate.isolation.inside.signer import NOT_THE_USERS
from twogate.isolation.plan.user_git.signing import PROGRAMS
from twogate.isolation.requests.request import DeclinedError, Request
from twogate.model import Blocked, Decision

_LARGEST = 16 << 20
# Enough to touch a security key or to answer a dialog on the desktop.
_WITHIN = 30
_PUBLIC_KEY = re.compile(r"(?:key::|(?=ssh-))(\S+ +[A-Za-z0-9+/=]+)")
# A made-up signature must not make gpg call a server, or import a key.
_OFFLINE = ("--no-auto-key-retrieve", "--no-auto-key-import", "--disable-dirmngr")


class _NotTheUsersError(Exception):
    """The sandbox is left to try by itself."""


async def serve(request: Request) -> int:
    if request.requester.call is None:
        why = "the user's key is used only for an agent's own commands"
    else:
        try:
            ended = await _answer(request)
        except _NotTheUsersError as error:
            why = str(error)
        except TimeoutError:
            raise DeclinedError(
                f"the signing program did not finish in {_WITHIN} s; it may be waiting for a "
                "passphrase, or for a touch of the key"
            ) from None
        else:
            await request.write(ended.output)
            await request.write_error(ended.errors)
            return 1 if ended.status == NOT_THE_USERS else ended.status
    await request.write_error(os.fsencode(f"twogate: {why}.\n"))
    return NOT_THE_USERS


async def _answer(request: Request) -> Ended:
    outside = Outside(request.requester)
    signer = _Signer(outside, await user_config(outside, request.cwd))
    match request.arguments:
        case ["sign", kind, wanted, *flags] if kind in PROGRAMS:
            payload = await request.read_all(_LARGEST)
            return await signer.sign(kind, wanted, payload, only_agent="-U" in flags)
        case ["verify", "openpgp" | "x509" as kind, signature]:
            return await signer.verify(kind, signature, await request.read_all(_LARGEST))
        case ["default-key"]:
            return Ended(0, f"key::{_literal(await signer.default_ssh_key())}\n".encode(), b"")
    raise DeclinedError("the request is malformed")


def _literal(key: str) -> str:
    """Return a public key that is given as text, less its comment. For a path, return ""."""
    return found[1] if (found := _PUBLIC_KEY.match(key)) else ""


class _Signer:
    def __init__(self, outside: Outside, config: UserConfig) -> None:
        self._outside, self._config = outside, config

    def _program(self, kind: str) -> str:
        keys = (f"gpg.{kind}.program", *["gpg.program"] * (kind == "openpgp"))
        try:
            return self._outside.program(self._config.get(*keys) or PROGRAMS[kind])
        except GatewayError as error:
            raise _NotTheUsersError(error) from None

    async def _run(self, argv: Sequence[str], data: bytes = b"") -> Ended:
        # A program such as gitsign reads git's settings itself.
        return await self._outside.run(argv, data, within=_WITHIN, env=only(self._config.entries))

    def _scratch(self) -> "tempfile.TemporaryDirectory[str]":
        """The system's temporary folder may be one that the agent can write."""
        return tempfile.TemporaryDirectory(
            prefix="signing-", dir=self._outside.requester.spec.state
        )

    async def sign(self, kind: str, wanted: str, payload: bytes, *, only_agent: bool) -> Ended:
        if kind != (usual := self._config.get("gpg.format") or "openpgp"):
            raise _NotTheUsersError(f"the user's git signs with {usual}, and not with {kind}")
        program = self._program(kind)
        key = await (self._ssh_key(wanted) if kind == "ssh" else self._gpg_key(kind, wanted))
        await self._record(kind, _literal(key) or key, payload)
        if kind != "ssh":
            return await self._run((program, "--status-fd=2", "-bsau", key), payload)
        with self._scratch() as folder:
            (file := Path(folder, "payload")).write_bytes(payload)
            if literal := _literal(key):
                Path(key := f"{folder}/key").touch(0o600)
                Path(key).write_text(literal)
            flags = ["-U"] * bool(literal and only_agent)
            ended = await self._run(
                (program, "-Y", "sign", "-n", "git", "-f", key, *flags, str(file))
            )
            return ended._replace(output=b"" if ended.status else Path(f"{file}.sig").read_bytes())

    async def _record(self, kind: str, key: str, payload: bytes) -> None:
        if (what := signed_objects.kind_of(payload)) is None:
            raise DeclinedError("the user's key signs only a well-formed commit or tag")
        action = signed_objects.action_for(what, kind, key, payload)
        requester = self._outside.requester
        assert requester.call is not None
        if refusal := await requester.call.refusal_of([action], Decision.ALLOW):
            rule = "requests" if refusal.lifted_by else "policy"
            requester.report(Blocked("fs_read", key, rule, "gateway", lifted_by=refusal.lifted_by))
            raise DeclinedError(f"the {what} was not signed with {key}. {refusal.reason}")

    async def _ssh_key(self, wanted: str) -> str:
        key = self._config.get("user.signingkey") or await self.default_ssh_key()
        if _literal(key):
            is_wanted = _literal(key) == _literal(wanted)
        else:
            key = os.path.expanduser(key)
            if not self._outside.is_users_file(key):
                raise _NotTheUsersError(
                    f"the agent can write {key}, so the gateway does not use it"
                )
            is_wanted = os.path.isabs(wanted) and os.path.realpath(key) == os.path.realpath(wanted)
        if not is_wanted:
            raise _another_key()
        return key

    async def default_ssh_key(self) -> str:
        command = self._config.get("gpg.ssh.defaultkeycommand")
        if not (command and self._outside.is_users_command(command)):
            raise _another_key()
        ended = await self._run(shlex.split(command))
        key = ended.output.decode(errors="replace").partition("\n")[0]
        if ended.status or not _literal(key):
            raise DeclinedError(
                "gpg.ssh.defaultKeyCommand named no key; is the SSH agent unlocked?"
            )
        return key

    async def _gpg_key(self, kind: str, wanted: str) -> str:
        if not (key := self._config.get("user.signingkey")):
            ended = await self._run(("git", "var", "GIT_COMMITTER_IDENT"))
            key = "".join(os.fsdecode(ended.output).partition(">")[:2])
        if key and wanted == key:
            return key
        # `git tag -u` may spell the same key in another way.
        if key and kind == "openpgp":
            ours, theirs = await self._fingerprints(key), await self._fingerprints(wanted)
            if ours and ours == theirs:
                return key
        raise _another_key()

    async def _fingerprints(self, key: str) -> list[bytes]:
        argv = (self._program("openpgp"), "--with-colons", "--list-secret-keys", "--", key)
        return re.findall(rb"(?m)^fpr:.*", (await self._run(argv)).output)

    async def verify(self, kind: str, signature: str, payload: bytes) -> Ended:
        options = ("--keyid-format=long", *_OFFLINE) if kind == "openpgp" else ()
        with self._scratch() as folder:
            (file := Path(folder, "signature")).write_bytes(os.fsencode(signature))
            argv = (self._program(kind), *options, "--status-fd=1", "--verify", str(file), "-")
            return await self._run(argv, payload)


def _another_key() -> _NotTheUsersError:
    return _NotTheUsersError(
        "git wants another key than the user's global git config names, or the config of a "
        "repository that they made themselves, and the gateway signs with no other"
    )
