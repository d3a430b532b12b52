"""Which ignored files hold secrets, and the values in them.

A secret is told from a word of the project's that a password happens to equal. With
`POSTGRES_PASSWORD=postgres`, hiding the value would garble paths and code, and hide nothing.
"""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import GitError, GitMissing
from pibridge.git.command import Git
from pibridge.model.request import Plan
from pibridge.system import paths, redaction
from pibridge.system.redaction import is_a_word

PATTERNS = (
    *(".env*", "*.env", ".dev.vars", ".netrc", ".npmrc", ".pypirc", "*.tfvars"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "id_rsa", "id_ecdsa"),
    *("id_ed25519", "*.secret", "*.secrets", "secrets.*", "credentials", "credentials.*"),
    *("*-credentials.json", "service-account*.json", "client_secret*.json"),
    *("*.tfstate", "*.tfstate.backup"),
)
is_named_like_one = re.compile("|".join(map(fnmatch.translate, PATTERNS))).match
# Of the files that are named like one, such as .env.example and credentials.py.
is_template_or_code = re.compile(
    r"\.(example|sample|template|dist|md|rst|pyi?|[cm]?[jt]sx?|go|rs|java|kt|rb|php|cs|[ch]|cpp"
    r"|s?css|html|vue|svg)$"
).search
# Other people's packages are full of certificates and keys for their tests.
is_in_a_dependency = re.compile(r"(^|/)(node_modules|site-packages|vendor|\.git)/").search
_MOST_BYTES = 200_000
_SETTING = re.compile(
    r"""([A-Za-z_][\w.-]*)["']?[ \t]*[=:][ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(\S.*))"""
)
# Masking these would garble every report, and hide nothing.
_ORDINARY = re.compile(r"[A-Za-z]{1,12}|[\d.:]{1,15}|\w+://(localhost|127\.0\.0\.1)(:\d+)?/?")


def is_secrets_file(name: str) -> bool:
    """Whether a file that git does not ignore is a secrets file, judging by its name alone."""
    return bool(is_named_like_one(name)) and not is_template_or_code(name)


def holds_secrets(root: Path, name: str) -> bool:
    """For a file whose name fits `PATTERNS`."""
    if is_in_a_dependency(name) or not (root / name).is_file():
        return False
    return not name.endswith(".pem") or "PRIVATE KEY" in _text(root / name)


def values(root: Path, name: str) -> Iterator[tuple[str, str]]:
    """Each value that may be a secret, with the name that stands in its place."""
    for key, value in settings(_text(root / name)):
        is_named = re.search(redaction.SECRET_NAME, key, re.IGNORECASE)
        if is_named or not key or not _ORDINARY.fullmatch(value):
            yield from ((part.strip(), key or name) for part in re.split(r"\n|\\n", value))
        yield from ((secret, key or name) for secret in redaction.secrets_within(value))


def sure_values(root: Path, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Like `values`, for several files, but only the values that are certainly secrets."""
    for name in names:
        for key, value in settings(_text(root / name)):
            found = redaction.is_surely_secret(key, value) if key else [value]
            yield from ((secret, key or name) for secret in found)


def evident_values(path: Path) -> Iterator[tuple[str, str]]:
    """The values that look like keys, in a file of any kind."""
    return redaction.evident_secrets(_text(path))


def may_be_in(text: str) -> bool:
    """For code or settings of any kind. A value that is worked out or looked up is none."""
    named = (value for key, value in settings(text) if re.search(redaction.SECRET_NAME, key, re.I))
    is_set = any(re.fullmatch(r"[^\s(\[]{7,}", value) for value in named)
    return is_set or any(redaction.secrets_within(text))


def held_by(path: Path, values: Iterable[str]) -> set[str]:
    text = _text(path)
    return {value for value in values if value in text}


def settings(text: str) -> Iterator[tuple[str, str]]:
    """Keys and values, in any of the usual formats. A key's lines, or a lone token, have no key."""
    for key, *spellings in _SETTING.findall(text):
        yield key, spellings[0] or spellings[1] or re.split(r"\s+#", spellings[2])[0].strip()
    yield from re.findall(r"(?m)(?:^|\s)(password)[ \t]+([^\s=:]\S*)\s*$", text)  # as in .netrc
    yield from (("", line) for line in re.findall(r"(?m)^[\w+/.~-]{8,}={0,2}$", text))


def _text(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_MOST_BYTES)
    return ""


class ProjectVocabulary(NamedTuple):
    plan: Plan
    tree: str = "HEAD"  # never the worker's: a secret that it wrote to a file is still one

    def has(self, value: str) -> bool:
        """Whether it is in a name that the task works with, or in the project's files."""
        return not self.without([value])

    def without(self, values: Iterable[str]) -> set[str]:
        """The values that are not words of the project's."""
        others = {value for value in values if not self._is_in_a_name(value)}
        return others - self._in_files(others)

    def has_word(self, value: str) -> bool:
        """For text that is only read: a real key stays hidden there, even if it was committed."""
        return self.has(value) if is_a_word(value) else self._is_in_a_name(value)

    def _is_in_a_name(self, value: str) -> bool:
        plan = self.plan
        places = (Path(plan.root, plan.directory), paths.state_dir(), *paths.worktrees_dirs())
        names = (*map(str, places), plan.model, *plan.ladder, *plan.fallback)
        return any(value in name for name in names)

    def _in_files(self, values: Collection[str]) -> set[str]:
        """The values that occur in the project's files, other than secrets files.

        Templates such as .env.example do count, since a copy of one has the same placeholders.
        """
        # git would take each line of a value as a pattern of its own.
        if not (patterns := {os.fsencode(value) for value in values if "\n" not in value}):
            return set()
        git = Git(Path(self.plan.root)).using("grep.lineNumber=false", "grep.column=false")
        try:
            found = git.run("ls-tree", "-rz", "--name-only", self.tree).stdout
            # On standard input, since a command line can be seen by every user.
            grep = ("grep", "-zoIF", "--no-color", "-f", "-", self.tree)
            hits = git.run(*grep, input=b"\n".join(patterns), accept=(0, 1)).stdout
        except (GitError, GitMissing):
            return set()
        rows = set(re.findall(rb"([^\0/:]*)\0(.*)\n", hits))
        found += b"\0".join(hit for name, hit in rows if not is_secrets_file(os.fsdecode(name)))
        return {os.fsdecode(pattern) for pattern in patterns if pattern in found}
