"""Finds the narrowest access that would lift what a sandbox was seen to block."""

import functools
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from twogate.config.settings import HostRule, Profile
from twogate.errors import InputError
from twogate.formats.git_url import is_repository, spelt
from twogate.isolation import egress, listeners
from twogate.isolation.attribution.blocks import ANY_NAME
from twogate.isolation.git import start_of
from twogate.isolation.inside.view import within
from twogate.isolation.isolator import Isolator
from twogate.isolation.named_needs import IGNORING_PROXIES, REPLACING, lists, without_repeats
from twogate.isolation.offers import narrowest_for_writing
from twogate.isolation.paths import follow, is_wide, real_home, within_any
from twogate.isolation.registries.installs import download_access
from twogate.masking import masked_text
from twogate.masking.env_files import is_env_file
from twogate.model import NO_ACCESS, Access, Blocked, Outcome, Status
from twogate.stages import Admitted

_MANIFESTS = (
    *("package.json", "pyproject.toml", "setup.py", "Cargo.toml", "go.mod", "pom.xml"),
    *("build.gradle", "build.gradle.kts", "composer.json", "Gemfile", "mix.exs", "pyvenv.cfg"),
)
_CODE = re.compile(r"\.([cm]?[jt]sx?|node|pyi?|rb|php|go|rs|java|kt|lua|p[lm]|h|hpp|proto|s?css)\Z")
_DATABASE = re.compile(r"\.(db|sqlite3?|duckdb)\Z")
_SHELLS = ("sh", "bash", "dash", "zsh")
_MOST_LEVELS, _MOST_THINGS, _MOST_OF_A_SCRIPT = 6, 20, 1 << 16


@dataclass(frozen=True)
class Lift:
    """What would lift one block. Without `access` nothing would, and `objection` may say why."""

    block: Blocked
    access: Access = NO_ACCESS
    objection: str | None = None


def has(profile: Profile, key: str, thing: str) -> bool:
    """Return whether adding a thing to a profile would change nothing."""
    match key:
        case "read" if is_env_file(thing):
            return thing in map(str, (*profile.read, *profile.write))
        case "read":
            return within_any(thing, map(str, (*profile.read, *profile.write)))
        case "write" | "sockets":
            return within_any(os.path.normpath(thing), map(str, getattr(profile, key)))
        case "hosts":
            return profile.host_network or lists(profile.network, HostRule.of(thing))
        case "requests":
            return False  # one that was refused after a yes lacked the right approver
    return (key, thing) in profile.access.items() or (key == "env" and thing in profile.env)


class Lifter:
    """Weighs the blocks of one call."""

    def __init__(self, isolator: Isolator, admitted: Admitted, outcome: Outcome) -> None:
        self._isolator, self._outcome = isolator, outcome
        self._profile, self._workspace = isolator.profile_of(admitted), str(admitted.workspace)
        self._known = functools.cache(lambda: isolator.registries_of(admitted))
        self._actions, self._env = admitted.actions, outcome.variables or os.environ

    def lifts(self) -> list[Lift]:
        """Return one for each block that the call may have suffered from, causes first."""
        blocks = [
            block
            for block in self._outcome.isolation.blocked
            if block.circumstance not in ("held", "unasked") and not self._is_echo(block)
        ]
        found = [self._of(block) for block in blocks if block.bearing in ("cause", "suspect")]
        if not any(lift.access for lift in found):
            found += (self._of(block) for block in blocks if block.bearing == "weak")
        return [*found, *self._of_variables()]

    def _is_echo(self, block: Blocked) -> bool:
        """Whether it only repeats another look-up, as the resolver's search list makes it."""
        names = (each.target for each in self._outcome.isolation.blocked if each.rule == "network")
        return block.rule == "network" and any(block.target.startswith(f"{n}.") for n in names)

    def _of(self, block: Blocked) -> Lift:
        if block.lifted_by:
            return self._first_of(block, [block.lifted_by])
        if block.circumstance in ("above", "wide"):
            return Lift(block)
        if self._is_loading_env_file(block):
            return Lift(block, Access(read=(block.target,)))
        if source := _cloned_folder(block):
            return self._first_of(block, [Access(fetch=(source,))])
        if block.rule in ("read", "write", "sockets"):
            return self._first_of(block, self._for_path(block))
        if block.rule != "network":
            return Lift(block)
        return self._first_of(block, [*self._for_download(block), *self._for_host(block)])

    def _first_of(self, block: Blocked, choices: Iterator[Access] | Sequence[Access]) -> Lift:
        objection = None
        for access in choices:
            if objection := next(filter(None, map(self._objection, access.items())), None):
                continue
            if new := Access.of(i for i in access.items() if not has(self._profile, *i)):
                return Lift(block, new)
        return Lift(block, objection=objection)

    def _objection(self, item: tuple[str, str]) -> str | None:
        key, thing = item
        real = os.path.realpath(thing) if key in ("read", "write", "sockets") else thing
        if masked_text(thing) != thing:
            return "Its name holds a secret"
        why = self._isolator.offers.objection(key, real, self._env)
        return why and f"{real} {why}"

    def _for_path(self, block: Blocked) -> Iterator[Access]:
        real, links = follow(block.target)
        if block.circumstance in ("secret", "copied", "tracked") or block.rule == "sockets":
            places = [real]
        elif block.rule == "read":
            # What lies around a secret would be opened without it, and so would not help.
            is_secret = self._objection(("read", real))
            places = [real] if is_secret else [*self._around(real, block), real]
        else:
            places = list(_for_writing(real, block, self._workspace))
        can_link = links and not self._isolator.writable.planted_link(links)
        for place in places:
            names = [_name_for(place, block.target, real)] if can_link else []
            yield Access.of((block.rule, each) for each in (place, *filter(None, names)))

    def _around(self, path: str, block: Blocked) -> Iterator[str]:
        """Yield the folders that a program will go on to read, once it has this path."""
        if "/.git/" in path and os.path.basename("".join(block.argv[:1])) == "git":
            yield path.partition("/.git/")[0] + "/.git"
        start = PurePath(path if os.path.isdir(path) else os.path.dirname(path))
        is_installed = start.name == "bin" and os.path.isfile(path)
        is_code = bool(_CODE.search(path)) or os.path.basename(path) in _MANIFESTS
        if self._is_only_shown(path) or not (is_code or is_installed or os.path.isdir(path)):
            return
        folders = [
            folder
            for folder in map(str, (start, *start.parents)[:_MOST_LEVELS])
            if not is_wide(folder, self._workspace)
        ]
        if is_installed:
            yield from folders[1:2]
            return
        packages = (f for f in folders if any(os.path.isfile(f"{f}/{n}") for n in _MANIFESTS))
        yield from filter(None, [next(packages, None)])
        yield from folders[:1]

    def _is_only_shown(self, path: str) -> bool:
        """Whether the call names this path for a file tool, or for a program such as `cat`."""
        is_reader = True
        for action in self._actions:
            if action.kind == "exec":
                is_reader = action.facts["read_only"] or action.facts["program"] == "cp"
            elif action.kind == "read" and action.facts["path"] == path and is_reader:
                return True
        return False

    def _for_download(self, block: Blocked) -> Iterator[Access]:
        """A program that is told a host, as `curl` is, needs no other."""
        named = (action.facts["host"] for action in self._actions if action.kind == "connect")
        if HostRule.of(block.target).host not in named:
            output = "".join(each.get("text", "") for each in self._outcome.content)
            yield from filter(None, [download_access(block, output, self._profile, self._known())])

    def _for_host(self, block: Blocked) -> Iterator[Access]:
        rule, is_direct = HostRule.of(block.target), block.by == "kernel"
        try:
            host = egress.canonical(rule.host)
        except InputError:
            return
        address = egress.as_address(host)
        if address and (address.is_loopback or address.is_unspecified):
            # Only a TCP listener is mirrored inside.
            if is_direct and all(port != rule.port for _, port, _ in listeners.on_loopback()):
                return
            is_usual = address.is_unspecified or address in egress.addresses_of("localhost")
            yield Access(hosts=(str(HostRule("localhost" if is_usual else host, rule.port)),))
        elif block.target != ANY_NAME and not (is_direct and self._ignores_proxy(block)):
            named = (a.facts for a in self._actions if a.kind == "connect" and not rule.port)
            ports = [facts["port"] for facts in named if facts["host"] == host] or [rule.port]
            yield Access.of(("hosts", str(HostRule(host, port))) for port in ports)

    def _ignores_proxy(self, block: Blocked) -> bool:
        """A listed host is reached only through the proxy, so listing one would not help these."""
        program = os.path.basename("".join(block.argv[:1]))
        return bool(self._profile.network) or program in IGNORING_PROXIES

    def _is_loading_env_file(self, block: Blocked) -> bool:
        path, argv = block.target, block.argv
        if block.rule != "read" or not (is_env_file(path) and within(path, self._workspace)):
            return False
        name = re.escape(os.path.basename(path))
        if re.search(rf" --env-file(-if-exists)?[= ](\S*/)?{name}( |\Z)", " ".join(argv)):
            return True
        if os.path.basename("".join(argv[:1])) not in _SHELLS:
            return False
        scripts = (os.path.realpath(os.path.join(block.cwd, word)) for word in argv[1:4])
        own = (each for each in scripts if within(each, self._workspace) and os.path.isfile(each))
        texts = (os.fsdecode(start_of(each, _MOST_OF_A_SCRIPT) or b"") for each in own)
        sourcing = re.compile(rf"(?m)(^|[\s;&|(])(source|\.) +([^\n;&|]*/)?[\"']?{name}(?![\w.])")
        return any(map(sourcing.search, (*argv[1:], *texts)))

    def _of_variables(self) -> Iterator[Lift]:
        """A variable that was kept out since it names a socket comes in with that socket."""
        for name in self._outcome.missed if self._outcome.status is not Status.OK else ():
            path = re.sub(r"\Aunix:(//|path=)?", "", self._env.get(name, "")).partition(",")[0]
            block = Blocked("network", path, "sockets", "gateway", bearing="suspect")
            if (lift := self._of(block) if _is_socket(path) else None) and lift.access:
                yield lift


def joined(lifts: Sequence[Lift], earlier: Access) -> Access:
    """Return what these would add, if anything, with the access that an earlier yes gave.

    Without that, two blocks would take turns.
    """
    new = without_repeats(Access.of(item for lift in lifts for item in lift.access.items()))
    return new and without_repeats(earlier | Access.of(list(new.items())[:_MOST_THINGS]))


def _cloned_folder(block: Blocked) -> str | None:
    """`git clone` gives up on a folder that it cannot see, before it asks the gateway."""
    if block.rule != "read" or "clone" not in block.argv:
        return None
    source = spelt(block.target)
    is_git = os.path.basename(block.argv[0]) == "git"
    is_named = is_git and source in (spelt(word, block.cwd) for word in block.argv[1:])
    return source if source and is_named and is_repository(source) else None


def _for_writing(path: str, block: Blocked, workspace: str) -> Iterator[str]:
    program = os.path.basename("".join(block.argv[:1]))
    # A database makes its journal beside itself.
    is_replaced = os.path.isfile(path) and (program in REPLACING or bool(_DATABASE.search(path)))
    is_entry = block.circumstance == "entry" or is_replaced
    place = narrowest_for_writing(path, is_entry=is_entry)
    is_new_folder = block.circumstance is None and not os.path.lexists(path)
    # The folder is made beforehand, which only a plain `mkdir` takes amiss.
    is_plain = program == "mkdir" and not any(
        re.fullmatch(r"-\w*p\w*|--parents", word) for word in block.argv
    )
    own = [f"{path}/"] if is_new_folder and not is_plain and place != real_home() else []
    # Most other programs would behave otherwise if the last level were there already.
    is_deep = os.path.dirname(path) != place
    if own and is_wide(place, workspace) and (is_deep or program in ("mkdir", "git")):
        yield os.path.join(place, os.path.relpath(path, place).partition("/")[0], "")
    yield from (place, *own)


def _name_for(place: str, named: str, real: str) -> str | None:
    """Return the way to a real place through the links that lead from `named` to `real`."""
    ways = (named, *map(str, PurePath(named).parents))
    same = next((way for way in ways if os.path.realpath(way) == os.path.normpath(place)), None)
    return same or (named if os.path.exists(real) else None)


def _is_socket(path: str) -> bool:
    return os.path.isabs(path) and os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode)
