"""Signed tree heads, in the C2SP tlog-checkpoint and signed-note formats."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from twogate_audit.errors import IntegrityError

_ED25519 = b"\x01"
_VERIFIER = re.compile(r"([^\s+]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})")
SIGNATURES = r"(?P<signatures>(?:— [^\s+]+ [A-Za-z0-9+/]+=*\n)+)"
_NOTE = re.compile(
    r"(?P<text>(?P<origin>.+)\n(?P<size>0|[1-9][0-9]{0,17})\n(?P<root>[A-Za-z0-9+/]{43}=)\n(?:.+\n)*)"
    rf"\n{SIGNATURES}"
)


class Checkpoint(msgspec.Struct, frozen=True):
    """The size and root of the tree at one moment, and the signed note that states them."""

    size: int
    root: bytes
    note: str

    @staticmethod
    def claimed_size(note: str, source: str) -> int:
        """Return the size in a note whose signature has not been checked."""
        return int(_parsed(note, source)["size"])


class Verifier(msgspec.Struct, frozen=True):
    """A log's public key. Its name is the log's origin."""

    name: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str, source: str) -> "Verifier":
        if match := _VERIFIER.fullmatch(as_written(text)):
            verifier = cls(match[1], b64decode(match[3])[1:])
            if str(verifier) == match[0]:
                return verifier
        raise IntegrityError(f"{source} is not an Ed25519 verifier key (NAME+ID+KEY)")

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{b64encode(_ED25519 + self.public_key).decode()}"

    @property
    def key_id(self) -> bytes:
        return sha256(f"{self.name}\n".encode() + _ED25519 + self.public_key).digest()[:4]

    def open(self, note: str, source: str) -> Checkpoint:
        """Return the checkpoint in a note, if this key signed it. Other signers are ignored."""
        match = _parsed(note, source)
        if match["origin"] != self.name:
            raise IntegrityError(
                f"{source} is of the log {match['origin']!r}, but the key is of {self.name!r}"
            )
        self.check(match["text"], match["signatures"], source)
        return Checkpoint(int(match["size"]), b64decode(match["root"]), match[0])

    def check(self, text: str, signature_lines: str, source: str) -> None:
        """Raise `IntegrityError` unless this key signed the text."""
        try:
            signatures = self._own_signatures(signature_lines)
            key = Ed25519PublicKey.from_public_bytes(self.public_key)
            for signature in signatures:
                key.verify(signature, text.encode())
        except (InvalidSignature, ValueError) as error:
            raise IntegrityError(f"{source} has a bad signature") from error
        if not signatures:
            raise IntegrityError(f"{source} is not signed by the key {self}")

    def _own_signatures(self, lines: str) -> list[bytes]:
        signers = (line.split(" ")[1:] for line in lines.splitlines())
        named = (b64decode(signed) for name, signed in signers if name == self.name)
        return [signed[4:] for signed in named if signed[:4] == self.key_id]


class Signer:
    """A log's private key."""

    def __init__(self, name: str, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.verifier = Verifier(name, key.public_key().public_bytes_raw())

    def sign(self, size: int, root: bytes) -> Checkpoint:
        text = f"{self.verifier.name}\n{size}\n{b64encode(root).decode()}\n"
        return Checkpoint(size, root, f"{text}\n{self.signature(text)}")

    def signature(self, text: str) -> str:
        """Return this key's signature line for a note's text."""
        signed = b64encode(self.verifier.key_id + self._key.sign(text.encode())).decode()
        return f"— {self.verifier.name} {signed}\n"


def _parsed(note: str, source: str) -> re.Match[str]:
    if match := _NOTE.fullmatch(as_written(note) + "\n"):
        return match
    raise IntegrityError(f"{source} is not a signed checkpoint")


def as_written(text: str) -> str:
    """Undo what editors and mail do to a small text file."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
