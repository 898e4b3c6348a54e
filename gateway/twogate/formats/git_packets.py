"""The start of a push and the answer that rejects it, as gitprotocol-pack(5) lays them out."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from twogate.errors import GatewayError

FLUSH = b"0000"
_LONGEST_PACKET, _LONGEST_START, _MOST_REFS = 65520, 8 << 20, 20_000
_NAME = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
# Strict, so that no server can read a line in another way.
_UPDATE = re.compile(rb"(%b) (%b) (refs/[^\0- \x7f~^:?*\[\\]+)(?:\0([ -~]*))?\n?" % (_NAME, _NAME))
_SHALLOW = re.compile(rb"shallow %b\n?" % _NAME)
_NOT_IN_A_REF = re.compile(rb"//|/\.|\.\.|/$")


@dataclass(frozen=True)
class RefUpdate:
    """A ref that is to move. The remote refuses unless `old` is what it has."""

    old: str
    new: str
    raw_ref: bytes

    @property
    def ref(self) -> str:
        """As text that can be shown. No ref has a backslash, so no two look alike."""
        text = self.raw_ref.decode(errors="backslashreplace")
        return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

    @property
    def creates(self) -> bool:
        return not self.old.strip("0")

    @property
    def deletes(self) -> bool:
        return not self.new.strip("0")


@dataclass(frozen=True)
class Push:
    """All that git sends before the pack. With no `updates`, there is nothing to push."""

    updates: tuple[RefUpdate, ...]
    capabilities: frozenset[str]
    options: tuple[str, ...]
    sent: bytes
    """The bytes that were read, which the remote must get first."""

    def rejection(self, reason: str) -> bytes:
        """Return the answer by which git shows each ref as rejected."""
        if not self.capabilities & {"report-status", "report-status-v2"}:
            return b""
        why = " ".join(reason.split())[:1000].encode(errors="replace")
        lines = (b"ng %b %b\n" % (update.raw_ref, why) for update in self.updates)
        packets = [packet(b"unpack ok\n"), *map(packet, lines), FLUSH]
        if "side-band-64k" in self.capabilities:
            packets = [*(packet(b"\1" + each) for each in packets), FLUSH]
        return b"".join(packets)


def packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


async def read_push(read_exactly: Callable[[int], Awaitable[bytes]]) -> Push:
    """Read a push up to its pack. Raises GatewayError if its refs are not certain."""
    sent = bytearray()

    async def section() -> list[bytes]:
        lines = []
        while (head := await read_exactly(4)) != FLUSH:
            size = int(head, 16) if re.fullmatch(rb"[0-9a-f]{4}", head) else 0
            if not 4 < size <= _LONGEST_PACKET or len(sent) > _LONGEST_START:
                raise GatewayError("the push is malformed, or its list of refs is too long")
            lines.append(await read_exactly(size - 4))
            sent.extend(head + lines[-1])
        sent.extend(FLUSH)
        return lines

    updates, capabilities = [], set[str]()
    for line in await section():
        if line.startswith(b"push-cert"):
            raise GatewayError("a signed push cannot be made from the sandbox; ask the user")
        if _SHALLOW.fullmatch(line):
            continue
        found = _UPDATE.fullmatch(line)
        if not found or len(found[3]) > 4096 or _NOT_IN_A_REF.search(found[3]):
            raise GatewayError("the push names a ref that cannot be made out")
        updates.append(RefUpdate(found[1].decode(), found[2].decode(), found[3]))
        capabilities.update((found[4] or b"").decode().split())
    if len(updates) > _MOST_REFS:
        raise GatewayError(f"the push has more than {_MOST_REFS:,} refs; split it")
    lines = await section() if "push-options" in capabilities else []
    options = tuple(line.decode(errors="replace").removesuffix("\n") for line in lines)
    return Push(tuple(updates), frozenset(capabilities), options, bytes(sent))
