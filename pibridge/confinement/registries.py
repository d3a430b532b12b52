"""How the user's package managers are set up: their registries, logins, proxy and certificates.

It is read from the user's own files and checkout, never from the worker's tree.
"""

import base64
import os
import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pibridge.system import redaction

WITHHELD = "withheld"  # stands in for a login, which the proxy then supplies
_URL = re.compile(r"https?://[^\s\"'<>,|]+")
# As `key=value`, `key: value` or `key "value"`.
_SETTING = re.compile(
    r"""(?m)^[ \t-]*["']?([^\s=#;"'][^\s="']*?)["']?(?:[ \t]*=|:?[ \t])"""
    r"""[ \t]*["']?(.*?)["']?[ \t]*$"""
)
_NAMES_A_REGISTRY = re.compile(
    r"(?i)GOPROXY|(PIP|UV|PDM|PIPENV|POETRY|NPM_CONFIG|YARN|BUN_CONFIG|COREPACK|CARGO|RUSTUP"
    r"|CONDA|MAMBA|BUNDLE|COMPOSER|NUGET|HEX|PUB)_(?!PUBLISH).*(INDEX|REGISTRY|LINKS|MIRROR"
    r"|SERVER|CHANNEL|URL).*"
)
_PROXY = re.compile(r"(?i)((pip|npm_config|yarn|cargo)_)?(https?[_-]?)?proxy")
_CERTIFICATES = re.compile(
    r"(?i)SSL_CERT_FILE|\w+_CA_BUNDLE|NODE_EXTRA_CA_CERTS|(\w+_)?(cert|cafile|cainfo|ssl_verify)"
    r"|(https)?caFilePath"
)
_OF_A_MANIFEST = re.compile(
    r"(?m)^[ \t]*(?:(?:-[if]|--[\w-]*(?:index-url|find-links))[ =]+|source\W+)(https?:[^\s\"']+)"
)


@dataclass
class PackageSetup:
    registries: dict[str, str | None] = field(default_factory=dict)  # URL: its Authorization
    proxy: str | None = None
    certificates: list[str] = field(default_factory=list)
    client_certificate: dict[str, str] = field(default_factory=dict)  # `certfile` and `keyfile`
    unverified: set[str] = field(default_factory=set)  # hosts, or "*"
    files: list[Path] = field(default_factory=list)  # that a worker needs, and may hold a login
    variables: dict[str, str] = field(default_factory=dict)  # the worker's, without the logins
    secrets: list[tuple[str, str]] = field(default_factory=list)

    def add(self, url: str, authorization: str | None = None) -> None:
        if login := redaction.URL_LOGIN.search(url):
            authorization = self.basic(unquote(login[1]), unquote(login[2] or ""))
        url = redaction.URL_LOGIN.sub("", url)
        self.registries[url] = authorization or self.registries.get(url)

    def basic(self, user: str, password: str) -> str:
        self.secrets.append((password or user, "registry login"))
        return f"Basic {base64.b64encode(os.fsencode(f'{user}:{password}')).decode()}"

    def token(self, token: str, scheme: str = "Bearer ") -> str:
        self.secrets.append((token, "registry login"))
        return scheme + token


def read(env: Mapping[str, str], folders: Iterable[Path]) -> PackageSetup:
    """`folders` are those of the checkout in which a package manager would look."""
    return _Reader(env, list(folders)).setup


class _Reader:
    def __init__(self, env: Mapping[str, str], folders: list[Path]) -> None:
        self.setup, self._env, self._folders = PackageSetup(), env, folders
        self._home = Path.home()
        self._config = Path(env.get("XDG_CONFIG_HOME") or self._home / ".config")
        self._cargo = Path(env.get("CARGO_HOME") or self._home / ".cargo")
        for name, value in env.items():
            self._setting(name, value)
            if _NAMES_A_REGISTRY.fullmatch(name) and (urls := _URL.findall(value)):
                self.setup.variables[name] = redaction.URL_LOGIN.sub("", value)
                for url in urls:
                    self.setup.add(url)
        for path in filter(os.path.isfile, dict.fromkeys(self._settings_files())):
            self.setup.files.append(path)
            self._settings_file(self._expanded(path))
        self._python_projects()
        self._cargo_logins()
        self._maven()
        self._netrc()

    def _settings_files(self) -> Iterator[Path]:
        """Every address in these is a registry, or else a proxy."""
        home, config = self._home, self._config
        of_macos = home / "Library/Application Support"
        either = (".npmrc", ".yarnrc", ".yarnrc.yml", ".condarc", ".bundle/config")
        for folder in self._folders:
            own = ("uv.toml", "bunfig.toml", ".venv/pip.conf", ".cargo/config.toml", "nuget.config")
            yield from (folder / name for name in (*either, *own))
        at_home = (".bunfig.toml", ".pip/pip.conf", ".gemrc", ".nuget/NuGet/NuGet.Config")
        yield from (home / name for name in (*either, *at_home, ".gradle/init.gradle"))
        for name in ("pip/pip.conf", "uv/uv.toml", "pdm/config.toml", "pnpm/rc", "go/env"):
            yield from (top / name for top in (config, of_macos, Path("/etc"), Path("/etc/xdg")))
        yield from (self._cargo / "config.toml", self._cargo / "config")
        yield from (Path("/etc/pip.conf"), Path("/etc/npmrc"), config / "composer/config.json")
        if node := shutil.which("node", path=self._env.get("PATH")):
            yield Path(node).resolve().parent.parent / "etc/npmrc"
        named = r"(?i)(PIP|UV)_CONFIG_FILE|npm_config_(user|global)config|CONDARC|GOENV"
        yield from (Path(value) for name, value in self._env.items() if re.fullmatch(named, name))

    def _expanded(self, path: Path) -> str:
        """Without comments, and with the variables that it names. A worker gets a stand-in for
        those that are secret, since some programs refuse to start without them."""

        def value_of(found: re.Match[str]) -> str:
            value = self._env.get(found[1], "")
            if redaction.may_be_secret(found[1], value):
                self.setup.variables.setdefault(found[1], WITHHELD)
            return value

        text = re.sub(r"(?m)^[ \t]*[#;].*|xmlns\S*", "", text_of(path))
        return re.sub(r"\$\{(\w+)[^}]*\}", value_of, text)

    def _settings_file(self, text: str) -> None:
        settings, setup = dict(_SETTING.findall(text)), self.setup
        for key, value in settings.items():
            self._setting(key, value)
        proxies = {value for key, value in settings.items() if _PROXY.fullmatch(key)}
        yarns = settings.get("npmAuthToken")
        for url in _URL.findall(text):
            if url not in proxies:
                setup.add(url, setup.token(yarns) if yarns else None)
        if yarns and "npmRegistryServer" not in settings:
            setup.add("https://registry.yarnpkg.com/", setup.token(yarns))
        for place in {key.rpartition(":")[0] for key in settings if key.startswith("//")}:
            known = (url for url in setup.registries if f"{url}/".startswith(f"http:{place}"))
            scheme = "http:" if next(known, None) else "https:"
            keys = {
                k.rpartition(":")[2]: v for k, v in settings.items() if k.startswith(f"{place}:")
            }
            setup.add(scheme + place, self._npm_login(keys))

    def _npm_login(self, keys: Mapping[str, str]) -> str | None:
        if token := keys.get("_authToken"):
            return self.setup.token(token)
        if encoded := keys.get("_auth"):
            return self.setup.token(encoded, "Basic ")
        with suppress(KeyError, ValueError):
            return self.setup.basic(keys["username"], base64.b64decode(keys["_password"]).decode())
        return None

    def _setting(self, key: str, value: str) -> None:
        """Those that say how to connect, from a file or from a variable."""
        setup, name = (
            self.setup,
            re.sub(r"^(pip|uv|npm.config)-|.*:", "", key.lower().replace("_", "-")),
        )
        if _PROXY.fullmatch(key) and "://" in value and not re.fullmatch(r"(?i)https?_proxy", key):
            setup.proxy = setup.proxy or value
        elif name in ("client-cert", "ssl-client-cert", "certfile", "keyfile"):
            setup.client_certificate["keyfile" if name == "keyfile" else "certfile"] = value
        elif _CERTIFICATES.fullmatch(key) and os.path.isfile(path := os.path.expanduser(value)):
            setup.certificates.append(path)
        elif name in ("trusted-host", "insecure-host"):
            setup.unverified.update(host.partition(":")[0] for host in value.split())
        elif name in ("strict-ssl", "enablestrictssl", "ssl-verify") and value.lower() == "false":
            setup.unverified.add("*")

    def _python_projects(self) -> None:
        for folder in self._folders:
            for path in (*folder.glob("*requirements*.txt"), folder / "Gemfile"):
                for url in _OF_A_MANIFEST.findall(self._expanded(path)):
                    self.setup.add(url)
        uvs = [top / "uv.toml" for top in (*self._folders, self._config / "uv")]
        indexes = [one for path in uvs for one in _at(_toml(path, "index"), "index") or ()]
        for folder in self._folders:
            tools = _toml(folder / "pyproject.toml", r"(?s)tool\.(uv|poetry|pdm).*(index|source)")
            indexes += _at(_toml(folder / "Pipfile"), "source") or ()
            for way in (("uv", "index"), ("poetry", "source"), ("pdm", "source")):
                indexes += _at(tools, "tool", *way) or ()
            for key in ("index-url", "extra-index-url", "find-links"):
                indexes += (
                    {"url": url} for url in _URL.findall(str(_at(tools, "tool", "uv", key)))
                )
        for name in ("UV_INDEX", "UV_DEFAULT_INDEX"):
            named = re.findall(r"([\w-]+)=(http\S+)", self._env.get(name, ""))
            indexes += ({"name": name, "url": url} for name, url in named)
        for index in indexes:
            if isinstance(url := _at(index, "url"), str) and _URL.fullmatch(url):
                self.setup.add(url, self._python_login(str(_at(index, "name"))))

    def _python_login(self, index: str) -> str | None:
        for prefix in ("UV_INDEX", "POETRY_HTTP_BASIC"):
            start = f"{prefix}_{_in_a_variable(index)}"
            if password := self._env.get(f"{start}_PASSWORD"):
                self.setup.variables[f"{start}_PASSWORD"] = WITHHELD
                return self.setup.basic(self._env.get(f"{start}_USERNAME", ""), password)
        login = _at(_toml(self._config / "pypoetry/auth.toml"), "http-basic", index)
        if password := _at(login, "password"):
            return self.setup.basic(str(_at(login, "username")), str(password))
        return None

    def _cargo_logins(self) -> None:
        tops = (self._cargo, *(folder / ".cargo" for folder in self._folders))
        names = ("config", "config.toml", "credentials", "credentials.toml")
        found: dict[str, str] = {}  # as the variables that would say the same
        for registries in (_at(_toml(top / name), "registries") for top in tops for name in names):
            for name in registries if isinstance(registries, dict) else ():
                for key in ("index", "token"):
                    if value := _at(registries, name, key):
                        found[f"CARGO_REGISTRIES_{_in_a_variable(name)}_{key.upper()}"] = str(value)
        found |= {k: v for k, v in self._env.items() if k.startswith("CARGO_REGISTRIES_")}
        for name in [name.removesuffix("_INDEX") for name in found if name.endswith("_INDEX")]:
            if (token := found.get(f"{name}_TOKEN")) and (
                url := _URL.search(found[f"{name}_INDEX"])
            ):
                self.setup.add(url[0], self.setup.token(token, ""))
                self.setup.variables[f"{name}_TOKEN"] = WITHHELD

    def _maven(self) -> None:
        own = self._home / ".m2/settings.xml"
        self.setup.files += filter(os.path.isfile, [own, self._home / ".gradle/gradle.properties"])
        text = "".join(map(self._expanded, [own, *(f / "pom.xml" for f in self._folders)]))
        text = re.sub(r"(?s)<!--.*?-->|<(distributionManagement)>.*?</\1>", "", text)

        def elements(tag: str) -> Iterator[dict[str, str]]:
            bodies = (found[2] for found in re.finditer(rf"(?s)<({tag})>(.*?)</\1>", text))
            return (dict(re.findall(r"<(\w+)>\s*([^<]*?)\s*</", body)) for body in bodies)

        servers = {one.get("id"): one for one in elements("server") if "password" in one}
        for one in elements("mirror|repository|pluginRepository"):
            if _URL.fullmatch(one.get("url", "")):
                login = servers.get(one.get("id"))
                user = login and self.setup.basic(login.get("username", ""), login["password"])
                self.setup.add(one["url"], user or None)

    def _netrc(self) -> None:
        """Take logins from .netrc, for the registries that have no other."""
        path = Path(self._env.get("NETRC") or self._home / ".netrc")
        if not (lacking := [url for url, login in self.setup.registries.items() if not login]):
            return
        import netrc

        with suppress(OSError, ValueError, netrc.NetrcParseError):
            hosts = netrc.netrc(path).hosts
            for url in lacking:
                if login := hosts.get(re.split(r"[/:]", url.partition("://")[2])[0]):
                    self.setup.add(url, self.setup.basic(login[0], login[2]))


def without_logins(text: str) -> str:
    """A settings file that still parses, and holds no secret."""

    def withheld(found: re.Match[str]) -> str:
        key = re.split(r"[:/]", found["key"])[-1]
        is_named = re.search(r"(?i)token|secret|passw|passphrase|_auth$|ident$|[_.]key$", key)
        is_bundlers = re.fullmatch(r"BUNDLE_\w+__\w+", key) and "/" not in found["value"]
        return found["start"] + WITHHELD if is_named or is_bundlers else found[0]

    setting = r"""(?P<start>(?P<key>[\w./:@-]+)["']?(?:[ \t]*=[ \t]*|:[ \t]+|>)["']?)"""
    value = r"""(?P<value>(?<=["'])[^"'\r\n]+|[^\s"'<{\[][^\r\n<]*)"""
    text = re.sub(setting + value, withheld, redaction.URL_LOGIN.sub(_user_alone, text))
    for secret in redaction.secrets_within(text):
        text = text.replace(secret, WITHHELD)
    return re.sub(r'(?i)(password"\s+value=")[^"]*', rf"\1{WITHHELD}", text)  # NuGet's


def _user_alone(login: re.Match[str]) -> str:
    """As in ssh://git@host. A long name may be a token."""
    return login[0] if not login[2] and len(login[1]) < 20 else ""


def text_of(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    return ""


def _toml(path: Path, if_it_has: str = "") -> dict[str, Any]:
    """Its own program says what is wrong with a file that does not parse."""
    with suppress(ValueError):
        if (text := text_of(path)) and re.search(if_it_has, text):
            return tomllib.loads(text)
    return {}


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _in_a_variable(name: str) -> str:
    return re.sub(r"\W", "_", name.upper())
