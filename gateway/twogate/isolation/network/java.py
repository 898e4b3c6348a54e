"""Leads Java to a sandbox's proxy and its roots. It reads neither HTTPS_PROXY nor SSL_CERT_FILE.

JAVA_TOOL_OPTIONS would do, but each start of Java then prints it. So the installations' own
`net.properties` and `cacerts` are covered instead, where the sandbox shows the host's.
"""

import contextlib
import functools
import glob
import os
import re
import shutil
import ssl
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

_SETTINGS = ("conf/net.properties", "lib/net.properties", "jre/lib/net.properties")
_STORES = ("lib/security/cacerts", "jre/lib/security/cacerts")
_INSTALLED = ("/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*")
_OPTIONS = "JAVA_TOOL_OPTIONS"
# From 3.9 on, Maven's own HTTP client ignores Java's proxy unless it is told.
_FOR_MAVEN = ("aether.connector.http", "aether.transport.apache")
_CERTIFICATE = re.compile(rb"\x30\x82(..)(?=\x30\x82..\xa0\x03\x02\x01)", re.S)
_OF_NETWORK = re.compile(r"-D(https?\.proxy|http\.nonProxy|javax\.net\.ssl\.trustStore)")

APPENDED = (_OPTIONS, "MAVEN_OPTS", "GRADLE_OPTS")
"""What a sandbox sets in these follows the user's own options."""


class Java:
    """The installations of Java that one sandbox's commands are likely to start."""

    def __init__(
        self, env: Mapping[str, str], is_hosts: Callable[[str], bool] = lambda _: False
    ) -> None:
        """`is_hosts` says whether the sandbox shows a real path read-only, as the host has it."""
        self._env, self._is_hosts = env, is_hosts
        self._covered_port = 0

    @functools.cached_property
    def _usual(self) -> list[str]:
        program = shutil.which("java", path=self._env.get("PATH"))
        around = program and os.path.dirname(os.path.dirname(os.path.realpath(program)))
        return [home for home in (self._env.get("JAVA_HOME"), around) if home]

    @functools.cached_property
    def _homes(self) -> list[str]:
        return [*self._usual, *(home for each in _INSTALLED for home in glob.glob(each))]

    def _files(self, names: tuple[str, ...], homes: list[str]) -> list[str]:
        found = (os.path.realpath(f"{home}/{name}") for home in homes for name in names)
        # In a JDK that the agent can write, a link could lead to any file.
        name = os.path.basename(names[0])
        return [p for p in dict.fromkeys(found) if p.endswith(f"/{name}") and os.path.isfile(p)]

    def _covered(self, names: tuple[str, ...]) -> list[str]:
        return list(filter(self._is_hosts, self._files(names, self._homes)))

    def _needs_options(self, names: tuple[str, ...]) -> bool:
        """Whether a file of the usual Java cannot be covered, or is overruled by the user."""
        own = [self._files(names, [home]) for home in self._usual]
        is_covered = own and all(files and all(map(self._is_hosts, files)) for files in own)
        return not is_covered or bool(_OF_NETWORK.search(self._env.get(_OPTIONS, "")))

    def _options(self, properties: Mapping[str, str], *, everywhere: bool) -> dict[str, str]:
        words = " ".join(f"-D{key}={value}" for key, value in properties.items())
        overruled = (name for name in APPENDED if _OF_NETWORK.search(self._env.get(name, "")))
        return dict.fromkeys((*overruled, *(_OPTIONS,) * everywhere), words)

    def proxy_files(self, port: int) -> dict[str, str]:
        """Return the files that point it to a proxy on this port."""
        lines = "".join(f"\n{key}={value}" for key, value in _proxy_properties(port).items())
        files, self._covered_port = {}, port
        for path in self._covered(_SETTINGS):
            with contextlib.suppress(OSError):
                own = os.fsdecode(Path(path).read_bytes())
                files[path] = f"{own}{lines}\n"
        return files

    def proxy_variables(self, port: int) -> dict[str, str]:
        everywhere = port != self._covered_port or self._needs_options(_SETTINGS)
        found = self._options(_proxy_properties(port), everywhere=everywhere)
        for_maven = (f"-D{client}.useSystemProperties=true" for client in _FOR_MAVEN)
        return found | {"MAVEN_OPTS": " ".join((found.get("MAVEN_OPTS", ""), *for_maven)).strip()}

    def roots(self, is_agents: Callable[[str], bool]) -> Iterator[bytes]:
        """Yield in PEM what the usual Java trusts. A company's root may be there alone."""
        options = " ".join(self._env.get(name, "") for name in APPENDED)
        named = re.findall(r"-Djavax\.net\.ssl\.trustStore=(/\S+)", options)
        for path in (*self._files(_STORES, self._usual), *filter(os.path.isfile, named)):
            with contextlib.suppress(OSError):
                store = b"" if is_agents(path) else Path(path).read_bytes()
                # Both of Java's formats hold each root as plain DER.
                for found in _CERTIFICATE.finditer(store):
                    der = store[found.start() : found.end() + int.from_bytes(found[1])]
                    yield ssl.DER_cert_to_PEM_cert(der).strip().encode()

    def trusting(self, path: str, store: bytes) -> tuple[dict[str, bytes], dict[str, str]]:
        """Return the files and variables by which it trusts a store, to be put at `path`."""
        name = "javax.net.ssl.trustStore"
        properties = {name: path, f"{name}Type": "PKCS12"}
        files = dict.fromkeys((path, *self._covered(_STORES)), store)
        return files, self._options(properties, everywhere=self._needs_options(_STORES))


def _proxy_properties(port: int) -> dict[str, str]:
    place = {"Host": "127.0.0.1", "Port": str(port)}
    found = {f"{kind}.proxy{key}": place[key] for kind in ("http", "https") for key in place}
    # A script that passes options on through a shell would take the usual `|` for a pipe.
    return found | {"http.nonProxyHosts": "localhost"}


def with_options(env: Mapping[str, str], added: Mapping[str, str]) -> dict[str, str]:
    """Join two sets of variables. Java's options add up, and any other variable is replaced."""
    joined = {**env, **added}
    for name in added.keys() & env.keys() & {*APPENDED}:
        joined[name] = env[name] if added[name] in env[name] else f"{env[name]} {added[name]}"
    return joined
