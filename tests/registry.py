"""A package registry on loopback, for pip, npm and Cargo. It has one package, `tiny`."""

import hashlib
import io
import json
import ssl
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WHEEL = {
    "tiny.py": "ANSWER = 42\n",
    "tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
    "tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tiny-1.0.dist-info/RECORD": "",
}
FOR_NPM = {
    "package/package.json": '{"name": "@own/tiny", "version": "1.0.0"}',
    "package/index.js": "exports.answer = 42;\n",
}
CRATE = {
    "tiny-1.0.0/Cargo.toml": '[package]\nname = "tiny"\nversion = "1.0.0"\nedition = "2021"\n',
    "tiny-1.0.0/src/lib.rs": "pub const ANSWER: u8 = 42;\n",
}


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Registry(ThreadingHTTPServer):
    """With `logins`, a request needs one of those as its Authorization. `requests` has them all.

    A route's answer is bytes, or the address to which it redirects.
    """

    def __init__(self, logins=(), authority=None, host="127.0.0.1"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.logins, self.requests = logins, []
        self.url = url = f"http{'s' * bool(authority)}://{host}:{self.server_port}"
        if authority:
            authority.issue_cert(host).configure_cert(
                tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            )
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        tarball, crate = tarred(FOR_NPM), tarred(CRATE)
        dist = {"tarball": f"{url}/npm/tiny.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
        version = {"name": "@own/tiny", "version": "1.0.0", "dist": dist}
        listed = {"name": "@own/tiny", "dist-tags": {"latest": "1.0.0"}}
        indexed = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
        settings = {"dl": f"{url}/cargo/files", "auth-required": bool(logins)}
        self.routes = {
            "/simple/tiny/": b'<a href="/files/tiny-1.0-py3-none-any.whl">tiny</a>',
            "/files/tiny-1.0-py3-none-any.whl": zipped(WHEEL),
            "/npm/@own%2ftiny": json.dumps(listed | {"versions": {"1.0.0": version}}).encode(),
            "/npm/tiny.tgz": tarball,
            "/cargo/config.json": json.dumps(settings).encode(),
            "/cargo/ti/ny/tiny": json.dumps(
                indexed | {"cksum": hashlib.sha256(crate).hexdigest()}
            ).encode(),
            "/cargo/files/tiny/1.0.0/download": crate,
        }

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def uploads(self):
        return [path for method, path in self.requests if method not in ("GET", "HEAD")]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.command, self.path))
        answer, status = self.server.routes.get(self.path.lower()), 200
        if self.server.logins and self.headers["Authorization"] not in self.server.logins:
            answer, status = b"", 401
        elif not isinstance(answer, bytes):
            status = 302 if answer else 404
        self.send_response(status)
        if status == 302:
            self.send_header("Location", answer)
        body = answer if isinstance(answer, bytes) else b""
        self.send_header("Content-Type", "text/html" if "/simple/" in self.path else "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    do_HEAD = do_POST = do_PUT = do_GET
