"""The certificate authority of one sandbox. Its key lives in the gateway's memory alone."""

import os
import ssl
import tempfile
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID

from twogate.isolation import egress

_PEM = serialization.Encoding.PEM
_MOST_KEPT = 64


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


class Authority:
    """Issues the certificates with which the proxy ends TLS."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"Twogate sandbox {os.urandom(4).hex()}")
        self._contexts: dict[tuple[str, ...], ssl.SSLContext] = {}
        signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.certificate = self._issue(
            self._name, self._key, x509.BasicConstraints(ca=True, path_length=0), signs_only
        )

    def _issue(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name,
            name,
            key.public_key(),
            x509.random_serial_number(),
            now - timedelta(days=1),
            now + timedelta(days=365),
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)

    def context_for(self, *hosts: str) -> ssl.SSLContext:
        """Return a server's context with a certificate for these names and addresses."""
        if hosts not in self._contexts:
            if len(self._contexts) >= _MOST_KEPT:
                self._contexts.clear()
            self._contexts[hosts] = self._new_context(hosts)
        return self._contexts[hosts]

    def _new_context(self, hosts: Iterable[str]) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = [
            x509.IPAddress(address) if (address := egress.as_address(host)) else x509.DNSName(host)
            for host in hosts
        ]
        certificate = self._issue(
            _named("Twogate proxy"),
            key,
            x509.SubjectAlternativeName(names),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        password = os.urandom(16).hex().encode()
        locked = (
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads keys from files only.
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(certificate + key.private_bytes(_PEM, *locked))
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password=password)
        return context


def java_store(certificates: Iterable[bytes]) -> bytes:
    """Return certificates in PEM as a trust store that Java opens without a password."""
    entries = []
    # Some old roots break rules that the library warns of.
    with warnings.catch_warnings(action="ignore"):
        for number, pem in enumerate(certificates):
            try:
                certificate = x509.load_pem_x509_certificate(pem)
            except (ValueError, x509.InvalidVersion):
                continue
            entries.append(pkcs12.PKCS12Certificate(certificate, b"root-%d" % number))
    return pkcs12.serialize_java_truststore(entries, serialization.NoEncryption())
