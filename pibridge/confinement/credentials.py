"""Finding the user's credential stores, keys and histories, so that a worker does not get them.

A list of names never ends. So besides the well-known stores, each program's folder at home is
searched for a short way: for files that are named like a secret, hold one, or that only their
owner may read.
"""

import os
import re
import stat
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from pibridge.system import files, paths, redaction
from pibridge.workspace import secrets

_AT_HOME = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki"),
    *(".mozilla", ".thunderbird", ".codex", ".claude", ".claude.json", ".gemini", ".cursor"),
    *(".netrc", ".git-credentials", ".pgpass", ".my.cnf", ".pypirc", ".Xauthority", ".viminfo"),
    *(".config/gcloud", ".config/gh", ".config/rclone", ".config/sops", ".config/opencode"),
    *(".config/google-chrome", ".config/chromium", ".config/BraveSoftware", ".config/Code"),
    *(".local/share/keyrings", ".local/share/kwalletd", ".local/share/opencode"),
    *(".config/Cursor", ".config/Windsurf", ".config/VSCodium", ".config/filezilla", ".curlrc"),
    *(".subversion/auth", ".m2/settings-security.xml", ".config/helm/registry"),
)
# macOS asks the user before it lets a program look into these, so they are hidden unsearched.
_OF_MACOS = (
    *("Desktop", "Documents", "Downloads", "Movies", "Music", "Pictures", ".Trash"),
    *(f"Library/{name}" for name in ("Keychains", "Cookies", "Mail", "Messages", "Safari")),
    *("Library/Containers", "Library/Group Containers", "Library/CloudStorage"),
    *("Library/Mobile Documents", "Library/Application Support/AddressBook"),
    *(f"Library/Application Support/{name}" for name in ("Google/Chrome", "Firefox", "Code")),
)
_OF_PI = ("auth.json", "models.json", "mcp.json", "web-search.json", "sessions")
_OF_THE_SYSTEM = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private"),
    *("/etc/krb5.keytab", "/etc/kubernetes", "/etc/rancher", "/etc/letsencrypt", "/etc/wireguard"),
    *("/etc/NetworkManager/system-connections", "/run/secrets", "/run/credentials"),
    *(f"/etc/ssh/ssh_host_{kind}_key" for kind in ("rsa", "ecdsa", "ed25519")),
)
_LEAD_TO_A_STORE = re.compile(
    r"KUBECONFIG|KRB5CCNAME|XAUTHORITY|NETRC|PGPASSFILE|HISTFILE|GNUPGHOME|PASSWORD_STORE_DIR"
    r"|AWS_CONFIG_FILE|(DOCKER|CLOUDSDK|RCLONE)_CONFIG|(AZURE|GH|CLAUDE)_CONFIG_DIR|CODEX_HOME"
)
# Each entry of these is another program's folder.
_SHARED = (
    ".config",
    ".cache",
    ".local",
    ".local/share",
    ".local/state",
    ".var",
    ".var/app",
    "snap",
    "Library/Application Support",
)
_NAMED_LIKE_ONE = re.compile(
    r"(?i)(^|[._ -])(tokens?|secrets?|credentials?|creds|passwords?|passwd|o?auth|cookies|logins?"
    r"|(api|access).?keys?|keys|keyring|wallet)([._ -]|$)"
).search
_IS_A_HISTORY = re.compile(r"(?i)hist(ory|file)?(\.\w+|-\S+)?$").search
_IS_A_KEY = re.compile(r"id_(rsa|dsa|ecdsa|ed25519)[\w-]*$|.*\.(kdbx|ovpn|ppk)$").match
_IS_SETTINGS = re.compile(
    r"\.?[^.]*$|.*\.(json|ya?ml|toml|ini|conf|config|cfg|cnf|env|properties|xml|txt|local|db|sqlite)$"
).match
_MAY_HOLD_ONE = re.compile(rb"key|token|secret|pass|auth|credential|://[^/\s]*@|\A\S{20,}\s*\Z")
# These hold other people's code, in great amounts.
_NOT_SEARCHED = re.compile(
    r"node_modules|site-packages|__pycache__|\.git|\.?venv|s?bin|lib(64|exec)?|include|man|docs?"
    r"|versions|toolchains|installs|registry|pkgs?|repository|_cacache|extensions|plugins|fonts"
    r"|icons|target|vendor|(archive|simple|wheels|sdists|http)(-v\d+)?"
).fullmatch
_DEPTH, _NEAR = 4, 2
_MOST_ENTRIES, _MOST_IN_A_PROGRAMS, _MOST_IN_A_PROJECTS = 30_000, 300, 3000
_LARGEST_READ = 32_000
_FEW = 6  # of a program's files. With more, its whole folder is a store


def find(
    env: Mapping[str, str],
    beside: Collection[Path],
    skipped: Collection[Path],
    needed: Iterable[Path],
) -> list[Path]:
    """Files and folders, with links resolved. `beside` are more folders to search, and `needed`
    the places of programs, whose folders are never hidden whole."""
    home, search = Path.home().resolve(), _Search(skipped)
    known = [
        *(top / name for top in {home, _accounts_home()} for name in _AT_HOME),
        *_named_by(env),
    ]
    known += [*(paths.pi_agent_dir() / name for name in _OF_PI), paths.config_file()]
    known += [Path(name) for name in _OF_THE_SYSTEM if os.access(name, os.R_OK)]
    if sys.platform == "darwin":
        unsearched = [home / name for name in _OF_MACOS]
        known += [
            folder for folder in unsearched if not any(b.is_relative_to(folder) for b in beside)
        ]
        search.skipped.add(str(home / "Library"))
    stores = {Path(os.path.realpath(path)) for path in known if os.path.exists(path)}
    search.skipped.update(map(str, stores))
    in_use = {folder for path in needed for folder in (path, *path.parents)}
    others = [(str(folder), False) for folder in beside if folder != home]
    for folder, is_a_programs in dict(search.folders_at(home, env) + others).items():
        found = search.below(folder, is_a_programs)
        is_all_private = is_a_programs and len(found) > _FEW and Path(folder) not in in_use
        stores.update([Path(folder)] if is_all_private else map(Path, found))
    return sorted(stores.union(map(Path, search.loose)))


def _named_by(env: Mapping[str, str]) -> Iterator[Path]:
    for name, value in env.items():
        is_store = _LEAD_TO_A_STORE.fullmatch(name)
        if is_store or redaction.may_be_secret(name, value):
            for part in filter(os.path.isabs, value.removeprefix("FILE:").split(os.pathsep)):
                is_program = os.access(part, os.X_OK) and not os.path.isdir(part)
                if (is_store and Path(part) != Path.home()) or (
                    os.path.isfile(part) and not is_program
                ):
                    yield Path(part)


def _accounts_home() -> Path:
    """The account's home folder, where ssh looks. It can differ from HOME."""
    if sys.platform != "win32":
        import pwd

        with suppress(KeyError):
            return Path(pwd.getpwuid(os.getuid()).pw_dir)
    return Path.home()


class _Search:
    def __init__(self, skipped: Iterable[Path]) -> None:
        self.skipped = set(map(str, skipped))
        self.loose: list[str] = []  # found at the top of the home folder, or of a shared one
        self._left = _MOST_ENTRIES
        with files.scratch() as scratch:  # to ask for the umask would change it for every thread
            (new := scratch / "new").touch()
            self._mode_tells = bool(new.stat().st_mode & 0o044)  # or all are their owner's alone

    def folders_at(self, home: Path, env: Mapping[str, str]) -> list[tuple[str, bool]]:
        """The folders to search, each with whether it is a program's. Those come first."""
        named = (env.get(f"XDG_{kind}_HOME") for kind in ("CONFIG", "DATA", "STATE", "CACHE"))
        places = [str(home), *(f"{home}/{name}" for name in _SHARED), *filter(None, named)]
        shared = dict.fromkeys(map(os.path.realpath, places))
        folders = {}
        for top in shared:
            for entry in self._entries(top):
                is_a_programs = top != str(home) or entry.name.startswith(".")
                path = os.path.realpath(entry) if entry.is_symlink() else entry.path
                if path in shared or path in self.skipped:
                    continue
                if os.path.isdir(path):
                    folders[path] = is_a_programs
                elif self._is_credential(path, entry.name, 1, is_a_programs):
                    self.loose.append(path)
        return sorted(folders.items(), key=lambda item: not item[1])

    def below(self, top: str, is_a_programs: bool) -> list[str]:
        """The nearest entries first, until this folder has had its share."""
        if _NOT_SEARCHED(os.path.basename(top)) or top in self.skipped:
            return []
        share = _MOST_IN_A_PROGRAMS if is_a_programs else _MOST_IN_A_PROJECTS
        found, folders, end = [], deque([(top, 1)]), max(self._left - share, 0)
        while folders and self._left > end:
            folder, depth = folders.popleft()
            for entry in self._entries(folder):
                if entry.path in self.skipped:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if depth < _DEPTH and not _NOT_SEARCHED(entry.name):
                        folders.append((entry.path, depth + 1))
                elif self._is_credential(entry.path, entry.name, depth, is_a_programs):
                    found.append(os.path.realpath(entry) if entry.is_symlink() else entry.path)
        return found

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        found = []
        with suppress(OSError), os.scandir(folder) as entries:
            found = [entry for entry, _ in zip(entries, range(_MOST_IN_A_PROJECTS), strict=False)]
        self._left -= len(found)
        return found

    def _is_credential(self, path: str, name: str, depth: int, is_a_programs: bool) -> bool:
        is_named = secrets.is_named_like_one(name) or _IS_A_KEY(name)
        is_near = depth <= (_NEAR if is_a_programs else 1)
        if not (is_named or is_near or (is_a_programs and _IS_SETTINGS(name))):
            return False
        if secrets.is_template_or_code(name):
            return False
        try:
            status = os.stat(path)
        except OSError:
            return False
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return stat.S_ISSOCK(status.st_mode)
        if name.endswith((".pem", ".crt")):
            return bool(re.search(rb"BEGIN [A-Z ]*(PRIVATE KEY|TOKEN)", _start_of(path)))
        is_private = self._mode_tells and not status.st_mode & 0o177
        if is_named or (is_private and "/.cache/" not in path):  # caches have temporary files
            return True
        if _NAMED_LIKE_ONE(name) or (is_a_programs and _IS_A_HISTORY(name)):
            if not is_a_programs and name.endswith((".json", ".yml", ".yaml")):
                return _holds_a_secret(_start_of(path))  # a project's tokens may be its colours
            return not status.st_mode & stat.S_IXUSR
        is_read = is_a_programs and is_near and status.st_size <= _LARGEST_READ
        return bool(is_read and _IS_SETTINGS(name)) and _holds_a_secret(_start_of(path))


def _holds_a_secret(data: bytes) -> bool:
    if b"\0" in data or not _MAY_HOLD_ONE.search(data.lower()):
        return False
    text = data.decode("utf-8-sig", "replace")
    if re.fullmatch(r"\s*(?=\S*\d)[\w+=-]{20,}\s*", text) and text.count("-") < 5:
        return True  # a token that is alone in its file
    if next(redaction.evident_secrets(text), None):
        return True
    named = (
        (key, value) for key, value in secrets.settings(text) if key.lower() not in ("", "key")
    )
    found = (secret for key, value in named for secret in redaction.is_surely_secret(key, value))
    return any(
        secret[0] not in "${[(" for secret in (*redaction.secrets_within(text), *found) if secret
    )


def _start_of(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(_LARGEST_READ)
    return b""
