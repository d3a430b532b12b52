"""One connection from the tools' private network, to the proxy or to a forwarded port."""

import base64
import functools
import http.client
import re
import socket
import threading
import urllib.request
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

from pibridge.confinement.network import (
    CertificateAuthority,
    Network,
    address_of,
    users_tls_context,
)
from pibridge.confinement.registries import PackageSetup
from pibridge.model.profile import LOOPBACK, Address

_CONNECT_SECONDS, _SILENT_SECONDS = 30, 300
_MOST_REDIRECTS, _LARGEST_QUERY = 5, 10_000_000
_TLS_HANDSHAKE = b"\x16"
# Questions that come as a POST: a fetch from a registry that is kept in git, and npm's audit.
_ONLY_ASKS = re.compile(r"[^?]*(/git-upload-pack|/-/npm/v1/security/[\w/]+)")
_NOT_PASSED_ON = re.compile(
    r"(?i)connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|host"
    r"|(set-)?cookie|authorization"
)


class Proxy:
    def __init__(
        self,
        network: Network,
        setup: PackageSetup,
        env: Mapping[str, str],
        authority: CertificateAuthority | None,
        refuse: Callable[[Address, bool], str],
    ) -> None:
        """`refuse` is told whether an upload was refused, and returns the words for the worker."""
        self.network, self.authority, self.refuse, self._setup = network, authority, refuse, setup
        # Names in lower case come last, and so win.
        named = (name for name in sorted(env) if name.lower().endswith("_proxy"))
        self._proxies = {name.lower().removesuffix("_proxy"): env[name] for name in named}
        self._tls = functools.cache(lambda verifies: users_tls_context(setup, verifies=verifies))

    def serve(self, client: socket.socket, forwarded: Address | None) -> None:
        with client, suppress(OSError, ValueError, http.client.HTTPException):
            if not forwarded:
                _Handler(client, self, None)
            elif self.network.access(forwarded) == "all":
                _splice(client, self.connect(forwarded, None))
            else:
                self.stand_in_for(forwarded, client)

    def stand_in_for(self, registry: Address, client: socket.socket) -> None:
        if client.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE or not self.authority:
            _Handler(client, self, f"http://{registry}")
            return
        context = self.authority.context_for(registry.host)
        with context.wrap_socket(client, server_side=True) as secure:
            _Handler(secure, self, f"https://{registry}")

    def users_proxy(self, address: Address, scheme: str) -> str | None:
        """The one through which the user's own programs would go there."""
        if address.host == LOOPBACK or urllib.request.proxy_bypass_environment(  # type: ignore[attr-defined]
            str(address), self._proxies
        ):
            return None
        found = self._proxies.get(scheme) or self._proxies.get("all") or self._setup.proxy
        return found if not found or "://" in found else f"http://{found}"

    def connect(self, address: Address, through: str | None) -> socket.socket:
        if not through:
            connection = socket.create_connection(address, _CONNECT_SECONDS)
        else:
            import python_socks.sync

            login, place = urlsplit(through), address_of(through)
            kind = python_socks.ProxyType.__members__.get(login.scheme.upper().rstrip("HA"))
            if not kind or not place:
                raise OSError(f"pibridge cannot use a proxy of the kind {login.scheme}://")
            user, password = (unquote(part or "") for part in (login.username, login.password))
            proxy = python_socks.sync.Proxy(kind, *place, user, password, rdns=True)
            try:
                connection = proxy.connect(*address, _CONNECT_SECONDS)
            except python_socks.ProxyError as error:
                raise OSError(f"the user's proxy said: {error}") from None
        connection.settimeout(None)
        return connection

    def open(self, url: str) -> tuple[socket.socket, dict[str, str] | None]:
        """A connection for requests to this URL's host. If it is to the user's proxy, which takes
        whole URLs, then also the headers for that."""
        scheme, address = urlsplit(url).scheme, _address(url)
        through = self.users_proxy(address, scheme)
        if scheme == "http" and through and (login := urlsplit(through)).scheme == "http":
            secret = unquote(f"{login.username}:{login.password or ''}").encode()
            headers = {"Proxy-Authorization": f"Basic {base64.b64encode(secret).decode()}"}
            return self.connect(_address(through), None), headers if login.username else {}
        connection = self.connect(address, through)
        if scheme == "https":
            verifies = self._setup.unverified.isdisjoint({"*", urlsplit(url).hostname})
            name = urlsplit(url).hostname
            return self._tls(verifies).wrap_socket(connection, server_hostname=name), None
        return connection, None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    rbufsize = 0  # what follows the headers may have to be passed on as it is
    disable_nagle_algorithm = True

    def __init__(self, client: socket.socket, proxy: Proxy, origin: str | None) -> None:
        """With an `origin`, the client takes us for that registry, and not for a proxy."""
        self._proxy, self._origin = proxy, origin
        self._kept: dict[str, tuple[http.client.HTTPConnection, dict[str, str] | None]] = {}
        try:
            super().__init__(client, ("", 0), None)  # type: ignore[arg-type]
        finally:
            for connection, _ in self._kept.values():
                connection.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        proxy, address, self.close_connection = self._proxy, _address(f"//{self.path}"), True
        if not (access := proxy.network.access(address)):
            return self._answer(403, proxy.refuse(address, False))
        try:
            server = access == "all" and proxy.connect(address, proxy.users_proxy(address, "https"))
        except OSError as error:
            return self._answer(502, f"Cannot reach {address}: {error}")
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        _splice(self.connection, server) if server else proxy.stand_in_for(address, self.connection)

    def do_GET(self) -> None:
        proxy, url = self._proxy, self._url()
        address = _address(url)
        access = proxy.network.access(address)
        only_asks = self.command in ("GET", "HEAD") or _ONLY_ASKS.fullmatch(urlsplit(url).path)
        try:
            if access == "downloads" and only_asks:
                self._download(url)
            elif access and proxy.network.is_opened(address) and self._origin:
                self._download(url, is_the_users=False)
            elif access and proxy.network.is_opened(address):
                self._pass_on(url)
            else:
                self._answer(403, proxy.refuse(address, bool(access)))
        except (OSError, http.client.HTTPException) as error:
            self._answer(502, f"Cannot reach {address}: {error}")

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def _url(self) -> str:
        """A certificate is for the host as the client spelt it, which may be 127.0.0.1."""
        if not self._origin:
            return self.path
        spelt = f"{urlsplit(self._origin).scheme}://{self.headers['Host']}"
        is_the_same = address_of(spelt) == address_of(self._origin)
        return (spelt if is_the_same else self._origin) + "/" + self.path.removeprefix("/")

    def _pass_on(self, url: str) -> None:
        server, for_a_proxy = self._proxy.open(url)
        headers = {k: v for k, v in self.headers.items() if not k.lower().startswith("proxy-")}
        if "upgrade" not in self.headers:  # the next request may be for another host
            headers = {k: v for k, v in headers.items() if k.lower() != "connection"}
            headers["Connection"] = "close"
        lines = [f"{self.command} {_target(url, for_a_proxy)} {self.request_version}"]
        lines += (f"{name}: {value}" for name, value in (headers | (for_a_proxy or {})).items())
        server.sendall("\r\n".join([*lines, "", ""]).encode("latin-1"))
        self.close_connection = True
        _splice(self.connection, server)

    def _download(self, url: str, *, is_the_users: bool = True) -> None:
        """A registry may keep its files on another host, to which the worker could not follow."""
        network, body = self._proxy.network, self._body()
        for _ in range(_MOST_REDIRECTS):
            login = network.login(_address(url), urlsplit(url).path or "/")
            answer = self._request(
                url, body, login if is_the_users else self.headers["Authorization"]
            )
            following = urljoin(url, answer.getheader("Location", ""))
            if not 300 <= answer.status < 400 or network.access(_address(following)):
                break
            answer.read()
            url = following
        self.send_response_only(answer.status, answer.reason)
        for name, value in answer.getheaders():
            if not _NOT_PASSED_ON.fullmatch(name):
                self.send_header(name, value)
        if is_chunked := answer.length is None:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with suppress(OSError, http.client.HTTPException):
            while data := answer.read(1 << 16):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data) if is_chunked else data)
            if not answer.length:
                self.wfile.write(b"0\r\n\r\n" * is_chunked)
                return
        self.close_connection = True  # which tells the client that it did not get all of it

    def _body(self) -> bytes | None:
        if (left := int(self.headers["Content-Length"] or 0)) > _LARGEST_QUERY:
            raise OSError("the request is too large")
        parts = []
        while left and (part := self.rfile.read(left)):
            parts.append(part)
            left -= len(part)
        return b"".join(parts) or None

    def _request(self, url: str, body: bytes | None, login: str | None) -> http.client.HTTPResponse:
        parts = urlsplit(url)
        origin = f"{parts.scheme}://{parts.netloc}"
        if not (is_reused := origin in self._kept and bool(self._kept[origin][0].sock)):
            connection = http.client.HTTPConnection(*_address(url))
            connection.sock, for_a_proxy = self._proxy.open(url)
            connection.sock.settimeout(_SILENT_SECONDS)
            self._kept[origin] = connection, for_a_proxy
        connection, for_a_proxy = self._kept[origin]
        headers = {k: v for k, v in self.headers.items() if not _NOT_PASSED_ON.fullmatch(k)}
        headers |= {"Host": parts.netloc}
        headers |= {**(for_a_proxy or {}), **({"Authorization": login} if login else {})}
        try:
            connection.request(self.command, _target(url, for_a_proxy), body, headers)
            return connection.getresponse()
        except OSError:
            connection.close()
            if not is_reused:
                raise
        return self._request(url, body, login)  # the server had closed an idle connection

    def _answer(self, status: int, text: str) -> None:
        self.send_response_only(status, "Refused by pibridge" if status == 403 else None)
        self.send_header("Content-Length", str(len(body := f"{text}\n".encode())))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


def _address(url: str) -> Address:
    if not (address := address_of(url)):
        raise ValueError(url)
    return address


def _target(url: str, for_a_proxy: Mapping[str, str] | None) -> str:
    path = urlsplit(url)._replace(scheme="", netloc="").geturl() or "/"
    return path if for_a_proxy is None else url


def _splice(client: socket.socket, server: socket.socket) -> None:
    def copy(source: socket.socket, target: socket.socket) -> None:
        how = socket.SHUT_RDWR
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            how = socket.SHUT_WR  # the answer may still be on its way
        with suppress(OSError):
            target.shutdown(how)

    with server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        back = threading.Thread(target=copy, args=(server, client), daemon=True)
        back.start()
        copy(client, server)
        back.join()
