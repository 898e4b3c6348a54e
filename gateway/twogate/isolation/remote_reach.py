"""Says which of git's remotes a sandbox reaches by itself, with nothing added."""

import os

from twogate.config.settings import Profile
from twogate.errors import InputError
from twogate.formats.git_url import Direction, GitUrl
from twogate.isolation import egress, listeners
from twogate.isolation.inside import view
from twogate.isolation.paths import follow, within_any
from twogate.isolation.plan.layout import Layout
from twogate.isolation.plan.user_git.transports import has_own_ssh


def reaches(profile: Profile, checkout: str, url: GitUrl, direction: Direction) -> bool:
    """A push to another machine never counts: the sandbox lacks the credentials, or should."""
    if url.scheme == "file":
        folders = [*profile.write, *(profile.read if direction == "fetch" else ())]
        own = [checkout] * (profile.writes_workspace or direction == "fetch")
        return within_any(url.path, (*own, *map(os.path.realpath, folders)))
    if url.scheme == "ssh":
        return direction == "fetch" and has_own_ssh(profile)
    if not profile.host_network and is_own_port(url.host, url.port_or_usual):
        return True
    return direction == "fetch" and (profile.host_network or is_listed(profile, url))


def is_listed(profile: Profile, url: GitUrl) -> bool:
    try:
        host = egress.canonical(url.host)
    except InputError:
        return False
    is_public = all(map(egress.is_public, egress.addresses_of(host)))
    rules = [rule for rule in profile.network if is_public or rule.host != "*"]
    return egress.is_listed(rules, host, url.port_or_usual)


def is_own_port(host: str, port: int) -> bool:
    """A loopback port means a server in the sandbox, unless the host has one there."""
    is_loopback = any(address.is_loopback for address in egress.addresses_of(host))
    return is_loopback and all(port != at for _, at, _ in listeners.on_loopback())


def has_file(layout: Layout, path: str) -> bool:
    """Whether a sandbox has something at this path: the host's, or one that it made."""
    real = follow(path, layout.on_host)[0]
    kind = layout.kind_at(real)
    return kind in (*view.SHOWN, view.PRIVATE, view.SHADOW) and os.path.exists(layout.on_host(real))
