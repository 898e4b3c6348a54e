"""A small read-only FUSE file system: the folders that lead to a sandbox's mounts, and the mask.

The kernel caches every name that exists, so only a miss or an open of the mask gets here. The
server's thread opens no path and waits for nothing, since any other thread may be waiting for it.
"""

import errno
import os
import stat
import struct
import time
from collections.abc import Callable, Container, Iterable, Sequence

from . import kernel, masks
from .places import FILE, FOLDER, NOTHING

MASK_NAME, EMPTY_NAME = "mask", "empty"
"""At the top are these two, and for each stand-in a folder named by its place in their list."""

_LOOKUP, _GETATTR, _READLINK, _OPEN, _READ, _STATFS = 1, 3, 5, 14, 15, 17
_INIT, _OPENDIR, _READDIR = 26, 27, 28
_UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET
_RELEASES = (18, 29)
_VERSION, _CACHE_SYMLINKS, _PARALLEL_DIROPS = (7, 28), 1 << 23, 1 << 18
_REQUEST, _REPLY = struct.Struct("=4xIQQIII4x"), struct.Struct("=IiQ")
_ATTRIBUTES = struct.Struct("=6Q12x4I4xI4x")
_BUFFER, _BLOCK, _LONGEST_NAME = 1 << 14, 4096, 255
_CLONE_FILES = 0x400
# A name that is looked up again loses its mounts if that fails, so only a link's ever expires.
_FOREVER, _LINK_CACHED_FOR = 1 << 32, 0.1


class _Node:
    def __init__(self, number: int, mode: int, content: bytes) -> None:
        self.number, self.mode, self.content = number, mode, content
        self.children: dict[bytes, _Node] = {}


class Skeleton:
    """The tree that is served. It copies the empty stand-ins that bubblewrap has made."""

    def __init__(self, stand_ins: Sequence[str], mount_points: Container[str]) -> None:
        self.nodes: dict[int, _Node] = {}
        # The stand-in's own figures, since installers refuse to run on a disk that looks full.
        self.space = os.statvfs("/")
        top = self._node(FOLDER)
        self.mask = top.children[MASK_NAME.encode()] = self._node(FILE)
        self.mask.mode, self.mask.content = stat.S_IFREG | 0o400, masks.CONTENT
        top.children[EMPTY_NAME.encode()] = self._node(FOLDER)
        self._roots: dict[str, _Node] = {}
        for number, root in enumerate(stand_ins):
            self._roots[root] = top.children[b"%d" % number] = self._node(FOLDER)
            self._copy(root, self._roots[root], mount_points)

    def _node(self, what: str) -> _Node:
        mode = {FOLDER: stat.S_IFDIR | 0o755, FILE: stat.S_IFREG | 0o444}.get(what)
        content = b"" if mode else os.fsencode(what)
        node = _Node(len(self.nodes) + 1, mode or stat.S_IFLNK | 0o777, content)
        self.nodes[node.number] = node
        return node

    def _copy(self, folder: str, node: _Node, mount_points: Container[str]) -> None:
        for name in os.listdir(folder):
            path = os.path.join(folder, name)
            what = FOLDER if os.path.isdir(path) else FILE
            what = os.readlink(path) if os.path.islink(path) else what
            child = node.children[os.fsencode(name)] = self._node(what)
            if what == FOLDER and path not in mount_points:
                self._copy(path, child, mount_points)

    def add(self, places: Iterable[Sequence[str]]) -> None:
        """Make the names that `growth.Growth.places` lists. Raises OSError."""
        has_lost_link = False
        for root, path, what in places:
            if (node := self._roots.get(root)) is None:
                raise OSError(errno.EROFS, f"{root} is no stand-in")
            *folders, last = os.fsencode(os.path.relpath(path, root)).split(b"/")
            for name in folders:
                node = node.children.get(name) or node.children.setdefault(name, self._node(FOLDER))
                if not stat.S_ISDIR(node.mode):
                    raise OSError(errno.ENOTDIR, f"{path} lies in no folder")
            if (old := node.children.get(last)) and stat.S_ISLNK(old.mode):
                del node.children[last]
                has_lost_link = True
            if what != NOTHING:
                new = self._node(what)
                if node.children.setdefault(last, new).mode != new.mode:
                    raise OSError(errno.EEXIST, f"{path} is taken")
        if has_lost_link:
            time.sleep(2 * _LINK_CACHED_FOR)


class Server:
    """Answers the kernel. `on_miss` and `may_open_mask` take the thread that is waiting."""

    def __init__(self, skeleton: Skeleton, device: int) -> None:
        self.skeleton, self._device, self._began = skeleton, device, int(time.time())
        self.on_miss: Callable[[int], None] = lambda _: None
        self.may_open_mask: Callable[[int], bool] = lambda _: False

    def take_descriptors(self) -> None:
        """Give the calling thread a table of its own. The others must then close the device.

        A thread that waits for an answer cannot be killed. This way the server's death closes the
        device, which ends that wait.
        """
        kernel.syscall("unshare", _CLONE_FILES)

    def serve(self) -> None:
        while True:
            try:
                request = os.read(self._device, _BUFFER)
                operation, unique, number, user, group, thread = _REQUEST.unpack_from(request)
                if operation in _UNANSWERED:
                    continue
                node, rest = self.skeleton.nodes[number or 1], request[_REQUEST.size :]
                answer = self._answer(operation, node, rest, (user, group), thread)
                error, body = (answer, b"") if isinstance(answer, int) else (0, answer)
                os.write(self._device, _REPLY.pack(_REPLY.size + len(body), -error, unique) + body)
            except FileNotFoundError:  # the caller has been killed
                pass

    def _answer(
        self, operation: int, node: _Node, rest: bytes, owner: tuple[int, int], thread: int
    ) -> bytes | int:
        """Return the answer, or an error number. The structures are those of linux/fuse.h."""
        if operation == _LOOKUP:
            if (child := node.children.get(rest[:-1])) is None:
                self.on_miss(thread)
                return errno.ENOENT
            is_link = stat.S_ISLNK(child.mode)
            seconds, nanoseconds = (0, int(_LINK_CACHED_FOR * 1e9)) if is_link else (_FOREVER, 0)
            entry = struct.pack("=Q8xQQI4x", child.number, seconds, _FOREVER, nanoseconds)
            return entry + self._attributes(child, owner)
        if operation == _GETATTR:
            return struct.pack("=Q8x", _FOREVER) + self._attributes(node, owner)
        if operation == _READLINK:
            return node.content
        if operation in (_OPEN, _OPENDIR):
            is_refused = node is self.skeleton.mask and not self.may_open_mask(thread)
            return errno.EACCES if is_refused else bytes(16)
        if operation in (_READ, _READDIR):
            offset, size = struct.unpack_from("=8xQI", rest)
            if operation == _READ:
                return node.content[offset : offset + size]
            return _listing(node, offset, size)
        if operation == _STATFS:
            space = self.skeleton.space
            counts = (space.f_blocks, space.f_bfree, space.f_bavail, space.f_files, space.f_ffree)
            return struct.pack("=5Q3I28x", *counts, _BLOCK, _LONGEST_NAME, space.f_frsize)
        if operation == _INIT:
            flags = _CACHE_SYMLINKS | _PARALLEL_DIROPS
            return struct.pack("=4I4xI40x", *_VERSION, _BLOCK, flags, _BLOCK)
        return b"" if operation in _RELEASES else errno.ENOSYS

    def _attributes(self, node: _Node, owner: tuple[int, int]) -> bytes:
        times = (self._began,) * 3
        size = len(node.content)
        return _ATTRIBUTES.pack(node.number, size, bool(size), *times, node.mode, 1, *owner, _BLOCK)


def _listing(folder: _Node, offset: int, size: int) -> bytes:
    entries, listing = [(b".", folder), (b"..", folder), *folder.children.copy().items()], b""
    for after, (name, node) in enumerate(entries[offset:], offset + 1):
        entry = struct.pack("=QQII", node.number, after, len(name), node.mode >> 12) + name
        entry += bytes(-len(entry) % 8)
        if len(listing) + len(entry) > size:
            break
        listing += entry
    return listing
