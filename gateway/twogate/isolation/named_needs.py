"""Finds the files and hosts that a call's own actions name, and that its sandbox would refuse."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from twogate.config.settings import HostRule, Profile
from twogate.errors import InputError
from twogate.formats.git_url import parse_git_url, spelt
from twogate.isolation import egress, listeners
from twogate.isolation.inside import view
from twogate.isolation.offers import Offers, narrowest_for_writing
from twogate.isolation.paths import WritableFolders, follow, within_any
from twogate.isolation.plan.layout import Layout
from twogate.model import NO_ACCESS, Access, Action, Blocked

# These write a file by putting a new one in its place.
REPLACING = frozenset(("sed", "perl", "mv", "install", "ln", "rsync", "gzip", "gunzip", "xz"))
IGNORING_PROXIES = frozenset(
    {"ssh", "scp", "sftp", "nc", "ncat", "netcat", "telnet", "ping", "dig", "nslookup", "host"}
    | {"psql", "pg_dump", "mysql", "mysqldump", "redis-cli", "mongosh"}
)
_MOST_WORDS = 200


@dataclass(frozen=True)
class Need:
    """A thing to add to a profile, and the block that the call would meet without it."""

    key: str
    thing: str
    block: Blocked


class NamedNeeds:
    """Compares one call's actions with its sandbox. `profile` has what is added already."""

    def __init__(
        self, actions: Sequence[Action], profile: Profile, layout: Layout, writable: WritableFolders
    ) -> None:
        self._profile, self._layout, self._writable = profile, layout, writable
        self._commands = [action.facts for action in actions if action.kind == "exec"]
        self._programs = {os.path.basename(facts["program"]) for facts in self._commands}

    def offer(self, actions: Sequence[Action], offers: Offers) -> tuple[Access, Blocked | None]:
        """Return the access that these actions need, or the block that no yes could lift."""
        needed: list[tuple[str, str]] = []
        for need in dict.fromkeys(filter(None, map(self._of, actions))):
            is_host = need.key == "hosts"
            why = offers.objection(
                need.key, need.thing if is_host else os.path.normpath(need.thing)
            )
            if why or (is_host and not self._can_use_proxy(need.thing)):
                # A search of `/` or of home still goes through all that the sandbox has of it.
                if not (need.key == "read" and os.path.isdir(need.thing)):
                    return NO_ACCESS, need.block
            else:
                names = () if is_host else self._names_for(need.block.target)
                needed += ((need.key, thing) for thing in (need.thing, *names))
        return without_repeats(Access.of(needed)), None

    def _can_use_proxy(self, target: str) -> bool:
        is_mirrored = any(one.is_loopback for one in egress.addresses_of(HostRule.of(target).host))
        return is_mirrored or IGNORING_PROXIES.isdisjoint(self._programs)

    def _of(self, action: Action) -> Need | None:
        match action.kind:
            case "read":
                return self._for_reading(action.facts["path"])
            case "write":
                return self._for_writing(action)
            case "connect":
                return self._for_connecting(action.facts["host"], action.facts["port"])
        return None

    def _for_reading(self, path: str) -> Need | None:
        granted = map(str, (*self._profile.read, *self._profile.write))
        if self._has(path) or within_any(path, granted) or not os.access(path, os.R_OK):
            return None
        if self._is_only_a_remote(path):
            return None
        return Need("read", path, Blocked("fs_read", path, "read", "gateway"))

    def _is_only_a_remote(self, path: str) -> bool:
        """Whether it is a repository that git fetches from, and that no other command names."""
        if spelt(path) not in self._profile.access.fetch:
            return False
        others = (facts for facts in self._commands if spelt(path) not in facts.get("fetches", ()))
        words = ((facts["cwd"], word) for facts in others for word in facts["argv"][1:_MOST_WORDS])
        return all(spelt(word, cwd) != spelt(path) for cwd, word in words)

    def _for_writing(self, action: Action) -> Need | None:
        path, facts = action.facts["path"], action.facts
        is_replaced = os.path.isfile(path) and not REPLACING.isdisjoint(self._programs)
        place = narrowest_for_writing(path, is_entry=bool(facts.get("removes")) or is_replaced)
        if facts.get("removes") and not os.path.lexists(path):
            return None
        if self._can_write(path, place) or not os.access(place, os.W_OK):
            return None
        if facts.get("checkout") and not os.path.lexists(path):
            place = f"{path}/"  # git takes an empty folder, so the ones beside it can stay closed
        return Need("write", place, Blocked("fs_write", path, "write", "gateway"))

    def _has(self, path: str) -> bool:
        """Whether the sandbox has this path, be it the host's, its own, or a secret's mask."""
        if (kind := self._layout.kind_at(path)) != view.PRIVATE or path in self._layout.mounts:
            return kind != view.ABSENT
        place = self._layout.private_place(path)
        return place is None or os.path.lexists(os.path.join(place[0], *place[1]))

    def _can_write(self, path: str, place: str) -> bool:
        kind = self._layout.kind_at(path)
        if kind == view.PRIVATE:
            return self._has(place) or self._layout.kind_at(place) != view.PRIVATE
        # A protected file or a secret in an open folder is the policy's to refuse.
        kinds = (kind, self._layout.kind_at(place)) if kind != view.READ else ()
        is_open = any(each not in (view.ABSENT, view.READ) for each in kinds)
        return is_open or within_any(path, map(os.path.normpath, self._profile.access.write))

    def _for_connecting(self, named: str, port: int) -> Need | None:
        profile = self._profile
        try:
            host = egress.canonical(named)
        except InputError:
            return None
        addresses = egress.addresses_of(host)
        is_public = all(map(egress.is_public, addresses))
        # `fetch_url` reaches every public host unless the profile lists some.
        rules = profile.network or (() if self._commands else egress.ANY_PUBLIC_HOST)
        rules = tuple(rule for rule in rules if is_public or rule.host != "*")
        if (
            (profile.host_network and self._commands)
            or egress.is_listed(rules, host, port)
            or lists(rules, HostRule(host, port))
            or self._is_only_a_remotes(host, port)
            or (self._commands and _is_the_sandboxs_own(addresses, port, profile))
        ):
            return None
        target = str(HostRule(host, port))
        return Need("hosts", target, Blocked("network", target, "network", "gateway"))

    def _is_only_a_remotes(self, host: str, port: int) -> bool:
        """Whether git names it as a remote. `insteadOf` may have led git to another host."""

        def names_it(facts: Mapping[str, Any]) -> bool:
            urls = filter(None, map(parse_git_url, facts["argv"][1:_MOST_WORDS]))
            return any((url.host, url.port_or_usual) == (host, port) for url in urls)

        naming = list(filter(names_it, self._commands))
        return bool(naming) and all("needs_access" in facts for facts in naming)

    def _names_for(self, path: str) -> Iterator[str]:
        """Yield the names by which commands reach a path through links that the sandbox lacks."""
        for facts in self._commands:
            for word in facts["argv"][1:_MOST_WORDS]:
                named = os.path.abspath(os.path.join(facts["cwd"] or "/", word))
                real, links = follow(named) if "\0" not in named else ("", {})
                is_lacking = real == path and not all(map(self._has, links))
                if is_lacking and not self._writable.planted_link(links):
                    yield named


def lists(rules: Sequence[HostRule], wanted: HostRule) -> bool:
    """Return whether these rules reach a host, under this or another name for its address."""
    addresses = egress.addresses_of(wanted.host)
    if all(map(egress.is_public, addresses)):
        return egress.is_listed(rules, wanted.host, wanted.port or 443)
    fitting = (rule for rule in rules if rule.port in (None, wanted.port))
    return any(addresses[0] in egress.addresses_of(rule.host) for rule in fitting)


def without_repeats(access: Access) -> Access:
    """Leave out each path that a folder in the list already opens."""
    writable, readable = set(access.write), {*access.read, *access.write}
    return replace(
        access,
        read=tuple(
            path
            for path in access.read
            if path not in writable and not view.covering(readable, os.path.dirname(path))
        ),
        write=tuple(x for x in access.write if not view.covering(writable, os.path.dirname(x))),
    )


def _is_the_sandboxs_own(addresses: Sequence[egress.Address], port: int, profile: Profile) -> bool:
    """A command that names a loopback port means its own server, unless the host has one there."""
    if not any(address.is_loopback for address in addresses):
        return False
    return port in profile.listen or all(at != port for _, at, _ in listeners.on_loopback())
