"""The join file: the scheduler's address, and the one certificate that all show and trust."""

import datetime
import importlib.util
import ssl
import tomllib
from pathlib import Path

import msgspec

from pibridge.config import parsing
from pibridge.errors import UsageError
from pibridge.system import files

EVERY_ADDRESS = ("0.0.0.0", "::")
_HEADING = "# Whoever has this file can run any command on every machine of the pibridge cluster."
_VALID_DAYS = 3650


class JoinFile(msgspec.Struct, frozen=True):
    address: str
    certificate: str
    key: str


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("distributed", "cryptography"))):
        raise UsageError(
            "A cluster needs Dask. Install pibridge with its extra: pibridge[cluster]."
        )


def read_join_file(path: Path) -> JoinFile:
    try:
        join_file = msgspec.convert(tomllib.loads(files.read_settings(path)), JoinFile)
        ssl.create_default_context(cadata=join_file.certificate)
    except (ValueError, TypeError, ssl.SSLError):
        raise UsageError(
            f"{path} is no join file, or is damaged. Copy the one that `pibridge cluster start` "
            "wrote."
        ) from None
    try:
        parsing.host_and_port(join_file.address)
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None
    return join_file


def write_join_file(path: Path, join_file: JoinFile) -> None:
    lines = [_HEADING, f'address = "{join_file.address}"']
    lines += [f"{name} = '''\n{getattr(join_file, name)}'''" for name in ("certificate", "key")]
    files.write_atomically(path.resolve(), "\n".join([*lines, ""]).encode(), durable=True)


def generate_join_file(address: str) -> JoinFile:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "pibridge cluster")])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - datetime.timedelta(days=2),  # clocks differ
        not_valid_after=now + datetime.timedelta(days=_VALID_DAYS),
    ).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    return JoinFile(address, certificate.public_bytes(pem).decode(), private.decode())
