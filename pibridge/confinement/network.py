"""Which places a worker's tools may reach, and the ways there from their private network.

TLS can end at the proxy, which must read a request to add a login to it and to refuse an upload.
For that it has an authority of its own, which nothing trusts but a worker's tools. The libraries
are slow to load, so the authority is kept, and is loaded only once a tool calls such a registry.
"""

import fnmatch
import functools
import hashlib
import ipaddress
import os
import posixpath
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from pibridge.confinement.registries import PackageSetup
from pibridge.model.profile import EVERYTHING, LOOPBACK, Address, Permissions
from pibridge.system import files, paths
from pibridge.system.sockets import listening_ports

if TYPE_CHECKING:
    import ssl


# `downloads` are read by the proxy, which adds the user's login and lets nothing be sent.
Access = Literal["all", "downloads"]

PROXY = Address("127.0.0.1", 63128)  # above the ports that Linux hands out
_MOST_FORWARDED = 100
# Uploading to these takes a login, which a worker does not have.
PUBLIC_REGISTRIES = frozenset(
    {
        *("pypi.org", "files.pythonhosted.org", "conda.anaconda.org", "repo.anaconda.com"),
        *("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com", "nodejs.org"),
        *("jsr.io", "npm.jsr.io", "crates.io", "index.crates.io", "static.crates.io"),
        *("static.rust-lang.org", "proxy.golang.org", "sum.golang.org", "storage.googleapis.com"),
        *("repo.maven.apache.org", "repo1.maven.org", "maven.google.com", "dl.google.com"),
        *("plugins.gradle.org", "plugins-artifacts.gradle.org", "services.gradle.org"),
        *("rubygems.org", "index.rubygems.org", "api.nuget.org", "repo.packagist.org"),
        *("repo.hex.pm", "pub.dev", "hackage.haskell.org", "cloud.r-project.org", "www.cpan.org"),
    }
)

BUNDLE, FOR_JAVA = "trusted.pem", "trusted.p12"
_OF_THE_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)


class Network:
    def __init__(self, reach: Permissions, setup: PackageSetup) -> None:
        self.is_private = EVERYTHING not in reach.network
        self._places = reach.places
        self._logins: dict[Address, dict[str, str]] = {}  # of each registry, by path
        self._secure: set[Address] = set()
        for url, login in setup.registries.items():
            if address := address_of(url):
                logins = self._logins.setdefault(address, {})
                logins.update({urlsplit(url).path: login} if login else {})
                self._secure.update([address] * url.startswith("https:"))

    def also_open(self, address: Address) -> None:
        self._places.append(address)

    def access(self, address: Address) -> Access | None:
        if not self.is_private:
            return "all"
        if self._logins.get(address):
            return "downloads"
        if self.is_opened(address) or (address.host in PUBLIC_REGISTRIES and address.port == 443):
            return "all"
        is_registry = address in self._logins or address.host in PUBLIC_REGISTRIES
        return "downloads" if is_registry else None

    def is_opened(self, address: Address) -> bool:
        """Whether the user's settings allow it. A bare * stands for the public internet."""
        return not self.is_private or any(
            _is_public(address.host) if host == "*" else fnmatch.fnmatchcase(address.host, host)
            for host, port in self._places
            if port in (None, address.port)
        )

    def login(self, address: Address, path: str) -> str | None:
        """A registry's files need not lie below its index, so the nearest one counts."""
        logins = self._logins.get(address, {})
        nearest = sorted(logins, key=lambda one: len(posixpath.commonpath([one or "/", path])))
        return logins[nearest[-1]] if nearest else None

    @property
    def reads_tls(self) -> bool:
        """Whether the proxy must stand in for a registry that is spoken to in TLS."""
        return self.is_private and any(self.access(one) == "downloads" for one in self._secure)

    def forwarded(self) -> dict[str, Address]:
        """Where to listen in the private network, for programs that use no proxy: a database's
        client, or any program that calls the loopback. Other hosts get an address there."""
        wanted = [address for address in self._logins if address.is_loopback]
        for host, port in self._places:
            if port and "*" not in host:
                wanted.append(Address(host, port))
            elif host == LOOPBACK:
                wanted += (Address(host, port) for port in sorted(listening_ports()))
        found: dict[str, Address] = {}
        names = list(dict.fromkeys(address.host for address in wanted))
        for address in wanted[:_MOST_FORWARDED]:
            if address.host == LOOPBACK:
                found |= {f"{inside}:{address.port}": address for inside in ("127.0.0.1", "::1")}
            elif address.is_loopback:
                found[str(address)] = address
            else:
                found[f"127.63.0.{names.index(address.host) + 1}:{address.port}"] = address
        return found


def address_of(url: str) -> Address | None:
    with suppress(ValueError):
        if (parts := urlsplit(url)).hostname:
            return Address.of(
                parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
            )
    return None


def _is_public(host: str) -> bool:
    """A name that only the user's proxy can resolve is left to that proxy."""
    try:
        found = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError):
        return "." in host
    # A proxy on the user's own machine may hand out the benchmarking range for every name.
    made_up = ipaddress.ip_network("198.18.0.0/15")
    addresses = (ipaddress.ip_address(one[4][0]) for one in found)
    return all(address.is_global or address in made_up for address in addresses)


class CertificateAuthority:
    def __init__(self, setup: PackageSetup) -> None:
        """`trust` is a folder with its certificate and all that the user trusts besides."""
        users = [path.read_bytes() for path in _trusted(setup)]
        name = f"authority-{hashlib.sha256(b''.join(users)).hexdigest()[:16]}"
        self._folder = files.private_dir(paths.state_dir() / "cache") / name
        self.trust, self.context_for = self._folder / "trust", functools.cache(self._context_for)
        if not self._folder.exists():
            with files.scratch() as scratch:
                _make(draft := files.private_dir(scratch / name), users)
                with suppress(OSError):  # another task was quicker
                    draft.rename(self._folder)

    def _context_for(self, host: str) -> "ssl.SSLContext":
        import ssl

        import trustme

        own = ((self._folder / name).read_bytes() for name in ("certificate.pem", "key.pem"))
        names = [host, "127.0.0.1", "::1"] if host == LOOPBACK else [host]
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA.from_pem(*own).issue_cert(*names).configure_cert(context)
        return context


def users_tls_context(setup: PackageSetup, *, verifies: bool) -> "ssl.SSLContext":
    """TLS settings for the proxy's own connection to the real registry."""
    import ssl

    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # a company's own authority seldom passes it
    for path in _trusted(setup):
        with suppress(ssl.SSLError):
            context.load_verify_locations(path)
    if certificate := setup.client_certificate.get("certfile"):
        key = setup.client_certificate.get("keyfile")
        context.load_cert_chain(certificate, key, password="")
    if not verifies:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _make(folder: Path, users: list[bytes]) -> None:
    import trustme
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, pkcs12

    authority = trustme.CA(organization_name="pibridge")
    known: dict[x509.Certificate, None] = {}
    for text in (authority.cert_pem.bytes(), *users):
        with suppress(ValueError):
            known |= dict.fromkeys(x509.load_pem_x509_certificates(text))
    entries = [pkcs12.PKCS12Certificate(one, b"%d" % at) for at, one in enumerate(known)]
    files.private_dir(folder / "trust")
    for name, data in {
        "certificate.pem": authority.cert_pem.bytes(),
        "key.pem": authority.private_key_pem.bytes(),
        f"trust/{BUNDLE}": b"".join(one.public_bytes(Encoding.PEM) for one in known),
        f"trust/{FOR_JAVA}": pkcs12.serialize_java_truststore(entries, NoEncryption()),
    }.items():
        files.write_atomically(folder / name, data, durable=True)


def _trusted(setup: PackageSetup) -> list[Path]:
    import ssl

    named = (ssl.get_default_verify_paths().cafile, *_OF_THE_SYSTEM, *setup.certificates)
    found = (Path(name).resolve() for name in named if name and os.access(name, os.R_OK))
    return list(dict.fromkeys(found))
