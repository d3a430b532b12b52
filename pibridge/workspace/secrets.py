"""Which ignored files hold secrets, and the values in them."""

import fnmatch
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pibridge.system.text import SECRET_NAME

PATTERNS = (
    *(".env*", "*.env", ".dev.vars", ".netrc", ".npmrc", ".pypirc", "*.tfvars"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "id_rsa", "id_ecdsa"),
    *("id_ed25519", "*.secret", "*.secrets", "secrets.*", "credentials", "credentials.*"),
    *("*-credentials.json", "service-account*.json", "client_secret*.json"),
)
is_named_like_one = re.compile("|".join(map(fnmatch.translate, PATTERNS))).match
# Other people's packages are full of certificates and keys for their tests.
_IN_A_DEPENDENCY = re.compile(r"(^|/)(node_modules|site-packages|vendor|\.git)/")
_MOST_BYTES = 200_000
_SETTING = re.compile(
    r"""([A-Za-z_][\w.-]*)["']?[ \t]*[=:][ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S.*))"""
)
# Masking these would garble every report, and hide nothing.
_ORDINARY = re.compile(r"[A-Za-z]{1,12}|[\d.:]{1,15}|\w+://(localhost|127\.0\.0\.1)(:\d+)?/?")


def holds_secrets(root: Path, name: str) -> bool:
    """For a file whose name fits `PATTERNS`."""
    if _IN_A_DEPENDENCY.search(name) or not (root / name).is_file():
        return False
    return not name.endswith(".pem") or "PRIVATE KEY" in _text(root / name)


def values(root: Path, name: str) -> Iterator[tuple[str, str]]:
    """Each value to mask, with the name that stands in its place."""
    text = _text(root / name)
    for key, *spellings in _SETTING.findall(text):
        value = spellings[0] or spellings[1] or re.split(r"\s+#", spellings[2])[0].strip()
        if re.search(SECRET_NAME, key, re.IGNORECASE) or not _ORDINARY.fullmatch(value):
            yield from ((part.strip(), key) for part in re.split(r"\n|\\n", value))
        yield from ((password, key) for password in re.findall(r"://[^/:@]*:([^/@]+)@", value))
    # The lines of a key, or a token that is alone in its file.
    yield from ((line, name) for line in re.findall(r"(?m)^[\w+/.~-]{8,}={0,2}$", text))


def _text(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MOST_BYTES)
    return ""
