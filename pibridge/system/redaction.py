"""Telling a secret from a setting, by its name and by its looks, and masking it in text.

There are two degrees. What may be a secret is kept from a worker and out of logs, which costs
nothing if the guess is wrong. Only what surely is one is also taken out of the files that a worker
reads and writes, where a wrong guess would garble its work.
"""

import functools
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping

from pibridge.system.text import storable

SECRET_NAME = (
    r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK|MNEMONIC"
    r"|(^|[_.-])(PASS|PW|PAT|AUTH|DSN|JWT|SALT|CREDS)([_.-]|$)|[_.-]PWD$|(?<!BY)(?<!COM)PASS$"
)
# As API_KEY is, and KEY_PREFIX and PUBLIC_KEY are not.
_NAMES_THE_SECRET_ITSELF = re.compile(
    r"(?i)(?!.*(PUBLI|SORT|CACHE|PRIMARY|PARTITION|GIT_CONFIG)).*"
    r"(KEY|KEY_(ID|BASE)|TOKEN|SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|COOKIE|WEBHOOK(_URL)?"
    r"|(?<![^_.-])(PASS|PW|PAT|AUTH|JWT|SALT)|_PWD)_?\d*"
)
# These say how secrets are handled, and programs go wrong without them.
_NAMES_A_SETTING = re.compile(
    r"(?i)GIT_CONFIG_\w+|.*_(PROVIDERS?|BACKEND|TYPE|MODE|METHOD|SCHEME|ALGORITHM|ALG|FORMAT"
    r"|PREFIX|LENGTH|SIZE|ROUNDS|LIMIT|TTL|TIMEOUT|LIFETIME|EXPIRY|EXPIRES_IN|EXPIRATION)"
)
_NAMES_AN_ID = (
    r"(?i)PIBRIDGE_.*|(.*_)?(U?U?ID|SHA\d*|COMMIT|REV(ISION)?|REF|HASH|DIGEST|VERSION|TAG|BRANCH"
    r"|HOST(NAME)?|NAME|USER|PROXY)"
)
URL_LOGIN = re.compile(r"(?<=://)([^/:@\s\"']*)(?::([^/\s\"']*))?@")
_PARAMETER = re.compile(
    r"(?i)(?:passw(?:or)?d|pwd|token|secret|(?:api|access|account).?key|\bsig)=([^&;\s\"']+)"
    r"|\bauthorization[\"']?\s*[:=]\s*[\"']?(?:basic|bearer|token) +([\w.+/=~-]+)"
)
_ISSUED = re.compile(
    r"(?<![\w-])(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|npm_|pypi-|hf_|AKIA|AIza|eyJ)"
    r"(?=[\w.-]*[A-Z\d])(?![a-z_]+[_\d]*\b)[\w.-]{16,}"
)
_GENERATED = re.compile(r"(?=.*\d.*\d)(?=.*[a-z])(?=.*[A-Z])(?!/)[A-Za-z\d+/]{24,}={0,2}")
_HARMLESS = re.compile(r"(?i)|true|false|yes|no|on|off|\d{1,3}|https?://[\w.:-]+/?")

MASK = "[redacted "  # then the secret's name, and a bracket
_SHORTEST_SECRET = 8
_SHORTEST_FILE_SECRET = 6


def is_a_word(value: str) -> bool:
    """As `postgres` and `test_password` are, and no generated key is."""
    return bool(re.fullmatch(r"[A-Za-z]?[a-z]{1,11}([_-][a-z]{1,11})?", value))


def secrets_within(text: str) -> Iterator[str]:
    """Those that show by themselves: a password in a URL, or a token as services issue them."""
    for user, password in URL_LOGIN.findall(text):
        if password or len(user) >= 20:  # a token may stand in the user's place
            yield from (part for part in (password, user * (len(user) >= 20)) if part)
    yield from ("".join(groups) for groups in _PARAMETER.findall(text))
    yield from _ISSUED.findall(text)
    if re.search(r"PRIVATE KEY( BLOCK)?-----", text):
        yield from re.findall(r"[A-Za-z\d+/]{40,}={0,2}", text)


def evident_secrets(text: str) -> Iterator[tuple[str, str]]:
    """Those in a text of any kind that nobody need have told us of, each with a name."""
    for value in secrets_within(text):
        # Neither `token=token_v2` in code nor a placeholder in an address is one.
        is_a_login = f"{value}@" in text and re.fullmatch(r"(?=.*\d)[^$<{(]{8,}", value)
        if is_a_login or _is_random(value) or _ISSUED.fullmatch(value):
            yield value, "secret"
    for found in re.finditer(r"[\w+/.~-]{16,}={0,2}", text):
        if _is_random(found[0]) and found[0][0] not in "/.~":
            before = text[max(found.start() - 60, 0) : found.start()]
            name = re.search(r"([\w.-]+)[^\w\n]{1,8}\Z", before)
            if name and _NAMES_THE_SECRET_ITSELF.fullmatch(name[1]):
                yield found[0], name[1]


def _is_random(text: str) -> bool:
    """Names and versions have digits too, though not scattered through one long word."""
    runs = re.findall(r"[A-Za-z\d]{12,}", text)
    return len(re.findall(r"\d[A-Za-z]", "".join(runs))) >= 2


def is_surely_secret(name: str, value: str) -> list[str]:
    """The secrets in one setting. A value that names a file is none."""
    seems_one = _NAMES_THE_SECRET_ITSELF.fullmatch(name) or _GENERATED.fullmatch(value)
    is_one = seems_one and not _HARMLESS.fullmatch(value) and not os.path.exists(value)
    return [*([value] if is_one else []), *secrets_within(value)]


def may_be_secret(name: str, value: str) -> bool:
    """Of a variable. That includes one which leads to a secret, as SSH_AUTH_SOCK does."""
    if is_surely_secret(name, value):
        return True
    if _HARMLESS.fullmatch(value) or _NAMES_A_SETTING.fullmatch(name):
        return False
    # A password may be a short word. A key or a token is not, so MAX_TOKENS=4096 is a setting.
    is_short = re.fullmatch(r"\w{1,7}", value)
    telling = re.sub(r"(?i)KEY|TOKEN", "-", name) if is_short else name
    if re.search(SECRET_NAME, telling, re.IGNORECASE):
        return not os.path.isdir(value)
    # Whatever it is called, a header or an address may carry a key. A path only has a hash.
    parts = (part for part in value.split() if "://" in part or "/" not in part)
    return not re.fullmatch(_NAMES_AN_ID, name) and any(map(_is_random, parts))


def secrets_in_variables(env: Mapping[str, str]) -> list[tuple[str, str]]:
    """The sure ones, each with its variable's name."""
    return [
        (secret, name) for name, value in env.items() for secret in is_surely_secret(name, value)
    ]


class Redactor:
    """Replaces the values of secret-looking variables, and any others given, with their names."""

    def __init__(
        self,
        more: Mapping[str, str] | None = None,
        from_files: Iterable[tuple[str, str]] = (),
        is_ordinary: Callable[[str], bool] = lambda value: False,
        env: Mapping[str, str] = os.environ,
    ) -> None:
        """`more` is by name. `from_files` holds values, each with a name that others may share.
        `is_ordinary` spares a value, and is asked only about those that turn up."""
        self._is_ordinary = functools.cache(is_ordinary)
        # A variable such as SSH_KEY_FILE names a secret without being one.
        named = [(v, k) for k, v in env.items() if may_be_secret(k, v)]
        named = [(v, k) for v, k in named if not os.path.exists(v)]
        named += [*secrets_in_variables(env), *((v, k) for k, v in (more or {}).items())]
        found = [(v, k) for v, k in named if len(v) >= _SHORTEST_SECRET]
        found += [(v, k) for v, k in from_files if len(v) >= _SHORTEST_FILE_SECRET]
        self.secrets = sorted(dict.fromkeys(found), key=lambda pair: -len(pair[0]))

    def __call__(self, text: str, only: Container[str] | None = None) -> str:
        return storable(self.masked(text, only))

    def masked(self, text: str, only: Container[str] | None = None) -> str:
        for value, name in self.secrets:
            if value in text and (only is None or value in only) and not self._is_ordinary(value):
                text = text.replace(value, f"{MASK}{name}]")
        return text
