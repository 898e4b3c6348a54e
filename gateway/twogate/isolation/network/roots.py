"""The roots that the user trusts, and how a sandbox comes to trust its own authority too."""

import contextlib
import functools
import os
import re
import ssl
import stat
from collections.abc import Callable, Iterable, Mapping

from twogate.isolation.network.java import Java
from twogate.isolation.paths import opened
from twogate.isolation.plan.layout import OWN_FILES

_BUNDLE, _JAVA_STORE = f"{OWN_FILES}/roots.crt", f"{OWN_FILES}/roots.p12"
_SYSTEM_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_GENERAL = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# Each of these overrides a setting in its program's own files.
_OF_ONE_PROGRAM = (
    *("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "npm_config_cafile", "NPM_CONFIG_CAFILE"),
    *("AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", "NIX_SSL_CERT_FILE", "DENO_CERT", "BUNDLE_SSL_CA_CERT"),
    *("CONDA_SSL_VERIFY", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE", "YARN_HTTPS_CA_FILE_PATH"),
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_LARGEST = 8 << 20


def _read(paths: Iterable[str]) -> list[bytes]:
    """Return the certificates in these files, and nothing else that they hold."""
    found: list[bytes] = []
    for path in dict.fromkeys(map(os.path.realpath, paths)):
        with contextlib.suppress(OSError), opened(path, os.O_RDONLY | os.O_NONBLOCK) as file:
            if stat.S_ISREG(os.fstat(file).st_mode):
                found += _CERTIFICATE.findall(os.read(file, _LARGEST))
    return list(dict.fromkeys(found))


class Roots:
    """The system's roots, Java's, and those that the user's variables and settings name."""

    def __init__(self, env: Mapping[str, str], is_agents: Callable[[str], bool]) -> None:
        """`is_agents` says whether the agent can write a path."""
        self._env, self._is_agents = env, is_agents
        self.more_files: list[str] = []
        """Those that the package managers' settings name."""

    @functools.cached_property
    def _system_bundle(self) -> str:
        return next(filter(os.path.isfile, _SYSTEM_BUNDLES), "")

    @property
    def _files(self) -> Iterable[str]:
        named = (self._env.get(name, "") for name in (*_GENERAL, *_OF_ONE_PROGRAM))
        return filter(os.path.isabs, (self._system_bundle, *named, *self.more_files))

    @functools.cached_property
    def _of_java(self) -> list[bytes]:
        return list(Java(self._env).roots(self._is_agents))

    def new_context(self) -> ssl.SSLContext:
        """Return a client's context that trusts them, less those that the agent can write."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["http/1.1"])
        in_files = _read(path for path in self._files if not self._is_agents(path))
        for certificate in dict.fromkeys((*in_files, *self._of_java)):
            with contextlib.suppress(ssl.SSLError):
                context.load_verify_locations(cadata=certificate.decode())
        for folder in self._env.get("SSL_CERT_DIR", "/etc/ssl/certs").split(os.pathsep):
            if os.path.isabs(folder) and not self._is_agents(folder):
                context.load_verify_locations(capath=folder)
        return context

    @functools.cached_property
    def context(self) -> ssl.SSLContext:
        """The context for onward connections, unless a route brings its own."""
        return self.new_context()

    def with_authority(
        self, authority: bytes, java: Java, *, everywhere: bool
    ) -> tuple[dict[str, bytes], dict[str, str]]:
        """Return the files and variables by which a sandbox trusts them and `authority`.

        Without `everywhere`, a program's own choice of roots stands, and Java is left alone.
        """
        certificates = [authority.strip(), *_read(self._files)]
        files = {_BUNDLE: b"\n".join((*certificates, b""))}
        if self._system_bundle:
            files[os.path.realpath(self._system_bundle)] = files[_BUNDLE]
        named = (n for n in _OF_ONE_PROGRAM if self._env.get(n, "/" * everywhere).startswith("/"))
        env = dict.fromkeys((*_GENERAL, *named), _BUNDLE)
        if everywhere:
            from twogate.isolation.network.authority import java_store

            store = java_store(dict.fromkeys((*certificates, *self._of_java)))
            of_java, options = java.trusting(_JAVA_STORE, store)
            files, env = files | of_java, env | options
        return files, env
