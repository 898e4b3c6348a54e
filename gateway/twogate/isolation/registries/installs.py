"""The access that an install needs, before it runs or once a download has been refused."""

import re
from collections.abc import Iterable

from twogate.config.settings import HostRule, Profile
from twogate.isolation import egress
from twogate.isolation.registries.registry import Registry
from twogate.isolation.toolchains import PUBLIC_REGISTRIES, TOOLCHAINS
from twogate.model import EVERY_REGISTRY, NO_ACCESS, Access, Blocked

_FAILED_DOWNLOAD = re.compile(
    "|".join(filter(None, (t.failed_download for t in TOOLCHAINS.values())))
)
_MOST_READ = 1 << 17


def _is_out_of_reach(registry: Registry, profile: Profile) -> bool:
    """A name that turns out to be private is left to the block, which spares a look-up."""
    if registry.url in profile.access.registries:
        return False
    host, port = registry.rule.host, registry.rule.port or 0
    named = [rule for rule in profile.network if rule.host != "*"]
    is_open = profile.host_network or egress.is_listed(named, host, port)
    return bool(registry.login) or not (
        is_open or all(map(egress.is_public, egress.addresses_of(host)))
    )


def install_access(profile: Profile, registries: Iterable[Registry]) -> Access:
    """Return what a profile lacks for an install."""
    if EVERY_REGISTRY in profile.access.registries:
        return NO_ACCESS  # if it needs another host, it asks at the block
    known = () if profile.reaches_registries else tuple(registries)
    if profile.reaches_public_hosts and not any(_is_out_of_reach(r, profile) for r in known):
        return NO_ACCESS
    hosts = () if profile.reaches_public_hosts else ("*",)
    return Access(hosts=hosts, registries=tuple(each.url for each in known)) - profile.access


def download_access(
    block: Blocked, output: str, profile: Profile, registries: Iterable[Registry]
) -> Access | None:
    """Return what an install lacks, if a refused connection was one's. More hosts would follow.

    None means that it was not, or that an install's access would not reach this host.
    """
    known, place = tuple(registries), HostRule.of(block.target)
    hosts = () if profile.reaches_public_hosts else ("*",)
    urls = () if profile.reaches_registries else tuple(each.url for each in known)
    access = Access(hosts=hosts, registries=urls) - profile.access
    if own := [each.url for each in known if _is_at(each, place)]:
        return access if set(own) & set(access.registries) else None
    if place.host not in PUBLIC_REGISTRIES and not _FAILED_DOWNLOAD.search(output[-_MOST_READ:]):
        return None
    # An address that only the project or the command names must be seen for itself.
    if not all(map(egress.is_public, egress.addresses_of(place.host))):
        return access | Access(hosts=(block.target,))
    # So that the line which makes it last names what is not open yet.
    if hosts and profile.reaches_registries:
        return access | Access(hosts=(block.target,))
    return access if hosts else None


def _is_at(registry: Registry, place: HostRule) -> bool:
    own = registry.rule
    is_host = own.host == place.host or egress.as_address(place.host) in egress.addresses_of(
        own.host
    )
    return is_host and place.port in (None, own.port)
