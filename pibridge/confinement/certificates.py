"""TLS at the proxy, which must read a request to add a login to it and to refuse an upload.

For that it has an authority of its own, which nothing trusts but a worker's tools. The libraries
are slow to load, so the authority is kept, and is loaded only once a tool calls such a registry.
"""

import functools
import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pibridge.confinement.registries import PackageSetup
from pibridge.reach import LOOPBACK
from pibridge.system import files, paths

if TYPE_CHECKING:
    import ssl

BUNDLE, FOR_JAVA = "trusted.pem", "trusted.p12"
_OF_THE_SYSTEM = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")


class Authority:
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


def as_the_user(setup: PackageSetup, *, verifies: bool) -> "ssl.SSLContext":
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
