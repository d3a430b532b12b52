"""Telling a secret from a setting, by its name and by its looks.

There are two degrees. What may be a secret is kept from a worker and out of logs, which costs
nothing if the guess is wrong. Only what surely is one is also taken out of the files that a worker
reads and writes, where a wrong guess would garble its work.
"""

import os
import re
from collections.abc import Iterator, Mapping

SECRET_NAME = (
    r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|WEBHOOK"
    r"|(^|[_.-])(PASS|PW|PAT|AUTH|DSN|JWT|SALT)([_.-]|$)|[_.-]PWD$"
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


def is_a_word(value: str) -> bool:
    """As `postgres` and `test_password` are, and no generated key is."""
    return bool(re.fullmatch(r"[A-Za-z]?[a-z]{1,11}([_-][a-z]{1,11})?", value))


def within(text: str) -> Iterator[str]:
    """Those that show by themselves: a password in a URL, or a token as services issue them."""
    for user, password in URL_LOGIN.findall(text):
        if password or len(user) >= 20:  # a token may stand in the user's place
            yield from (part for part in (password, user * (len(user) >= 20)) if part)
    yield from ("".join(groups) for groups in _PARAMETER.findall(text))
    yield from _ISSUED.findall(text)
    if "PRIVATE KEY" in text:
        yield from re.findall(r"[A-Za-z\d+/]{40,}={0,2}", text)


def surely(name: str, value: str) -> list[str]:
    """The secrets in one setting. A value that names a file is none."""
    seems_one = _NAMES_THE_SECRET_ITSELF.fullmatch(name) or _GENERATED.fullmatch(value)
    is_one = seems_one and not _HARMLESS.fullmatch(value) and not os.path.exists(value)
    return [*([value] if is_one else []), *within(value)]


def may_be_secret(name: str, value: str) -> bool:
    """Of a variable. That includes one which leads to a secret, as SSH_AUTH_SOCK does."""
    is_named = re.search(SECRET_NAME, name, re.IGNORECASE) and not _NAMES_A_SETTING.fullmatch(name)
    if is_named and not _HARMLESS.fullmatch(value) and not os.path.isdir(value):
        return True
    return bool(surely(name, value))


def in_variables(env: Mapping[str, str]) -> list[tuple[str, str]]:
    """The sure ones, each with its variable's name."""
    return [(secret, name) for name, value in env.items() for secret in surely(name, value)]
