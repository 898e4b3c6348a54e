"""System-call numbers, and where each traced call keeps its paths."""

# name: (x86-64, aarch64). Newer architectures have only the `…at` forms.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None),
    "add_key": (248, 217),
    "bpf": (321, 280),
    "chdir": (80, 49),
    "chmod": (90, None),
    "chown": (92, None),
    "clone": (56, 220),
    "clone3": (435, 435),
    "connect": (42, 203),
    "creat": (85, None),
    "execve": (59, 221),
    "exit_group": (231, 94),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "file_setattr": (469, 469),
    "fork": (57, None),
    "fremovexattr": (199, 16),
    "fsconfig": (431, 431),
    "fsetxattr": (190, 7),
    "fspick": (433, 433),
    "futimesat": (261, None),
    "io_uring_setup": (425, 425),
    "ioctl": (16, 29),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446),
    "lchown": (94, None),
    "link": (86, None),
    "linkat": (265, 37),
    "lremovexattr": (198, 15),
    "lsetxattr": (189, 6),
    "lstat": (6, None),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "mount_setattr": (442, 442),
    "move_mount": (429, 429),
    "newfstatat": (262, 79),
    "open": (2, None),
    "open_tree": (428, 428),
    "openat": (257, 56),
    "openat2": (437, 437),
    "perf_event_open": (298, 241),
    "pivot_root": (155, 41),
    "prlimit64": (302, 261),
    "ptrace": (101, 117),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "removexattr": (197, 14),
    "removexattrat": (466, 466),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "request_key": (249, 218),
    "rmdir": (84, None),
    "sched_getaffinity": (204, 123),
    "sched_setaffinity": (203, 122),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendto": (44, 206),
    "setns": (308, 268),
    "setrlimit": (160, 164),
    "setxattr": (188, 5),
    "setxattrat": (463, 463),
    "socket": (41, 198),
    "stat": (4, None),
    "statx": (332, 291),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "tkill": (200, 130),
    "truncate": (76, 45),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
    "utime": (132, None),
    "utimensat": (280, 88),
    "utimes": (235, None),
    "vfork": (58, None),
}
AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}


def numbers(machine: str) -> dict[str, int]:
    column = list(AUDIT_ARCH).index(machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


# These read, set or pass on the processors that a thread may use.
AFFINITY_CALLS = frozenset({"clone", "fork", "vfork", "sched_getaffinity", "sched_setaffinity"})

# A path argument: the index of its directory descriptor, if it has one, and its own index.
PathArgument = tuple[int | None, int]
_PLAIN: PathArgument = (None, 0)
_AT: PathArgument = (0, 1)

OPENS = {"open": _PLAIN, "creat": _PLAIN, "openat": _AT, "openat2": _AT}
LOOKUPS = {
    **dict.fromkeys(("access", "chdir", "execve", "lstat", "readlink", "stat"), _PLAIN),
    **dict.fromkeys(("faccessat", "faccessat2", "newfstatat", "readlinkat", "statx"), _AT),
}
# These never follow a link at the end of their path.
GLANCES = ("lstat", "readlink", "readlinkat")
LINK_SOURCES = {"link": _PLAIN, "linkat": _AT}
# These alter the file that their first argument has open.
ALTER_OPEN_FILE = frozenset({"fchmod", "fchown", "fremovexattr", "fsetxattr", "ioctl"})
_ALTER_PLAIN = (
    *("chmod", "chown", "lchown", "truncate", "utime", "utimes"),
    *("setxattr", "lsetxattr", "removexattr", "lremovexattr"),
)
# So do these, if their path is empty or null.
ALTER_AT = (
    *("fchmodat", "fchmodat2", "fchownat", "utimensat", "futimesat"),
    *("setxattrat", "removexattrat", "file_setattr"),
)
# name: what it does to each path that it changes.
CHANGES: dict[str, dict[PathArgument, str]] = {
    "mkdir": {_PLAIN: "mkdir"},
    "mkdirat": {_AT: "mkdir"},
    "mknod": {_PLAIN: "create"},
    "mknodat": {_AT: "create"},
    "symlink": {(None, 1): "create"},
    "symlinkat": {(1, 2): "create"},
    "link": {(None, 1): "create"},
    "linkat": {(2, 3): "create"},
    "rmdir": {_PLAIN: "remove"},
    "unlink": {_PLAIN: "remove"},
    "unlinkat": {_AT: "remove"},
    "rename": {_PLAIN: "remove", (None, 1): "create"},
    "renameat": {_AT: "remove", (2, 3): "create"},
    "renameat2": {_AT: "remove", (2, 3): "create"},
    **{name: {_PLAIN: "alter"} for name in _ALTER_PLAIN},
    **{name: {_AT: "alter"} for name in ALTER_AT},
}
