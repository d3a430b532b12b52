"""A worker installs from the user's registries, with their login, proxy and certificates."""

import base64
import os
import socket
import socketserver
import sys
import threading
from contextlib import suppress

import pytest
import trustme
from harness import FIX
from registry import Registry

from pibridge.confinement import registries
from pibridge.demo.scripted_model import bash

TOKEN = "made-up-t0ken-123"
LOGINS = (f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode())
PIP = f"{sys.executable} -m pip install -q --disable-pip-version-check --retries 0"
PIP = f"PIP_REQUIRE_VIRTUALENV= {PIP} -t $TMPDIR/site tiny && cat $TMPDIR/site/tiny.py"
NPM = "npm install --no-fund --no-audit --silent @own/tiny && cat node_modules/@own/tiny/index.js"


class UsersProxy(socketserver.ThreadingTCPServer):
    """Takes every name for the loopback, so that only it can reach the registry."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.heads = port, []
        self.url = f"http://me:proxy-pass-1@127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, client, _):
        self.heads.append(head := client.recv(1 << 16).decode())
        with socket.create_connection(("127.0.0.1", self.port)) as server:
            if head.startswith("CONNECT"):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                method, url, rest = head.split(" ", 2)
                rest = rest.replace("\r\n", "\r\nConnection: close\r\n", 1)
                server.sendall(f"{method} /{url.split('/', 3)[3]} {rest}".encode())
            threading.Thread(target=self.copy, args=(client, server), daemon=True).start()
            self.copy(server, client)

    def copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def authority(world):
    (authority := trustme.CA()).cert_pem.write_to_path(world.home / "company.pem")
    (world.home / "company.pem").chmod(0o600)
    world.env["npm_config_update_notifier"] = "false"
    world.commit({"package.json": "{}", ".gitignore": "node_modules\n.npmrc\n"})
    return authority


def test_a_private_registry_gets_the_login_that_the_worker_never_has(each_account, authority):
    world = each_account
    with Registry(LOGINS, authority) as registry:
        place = registry.url.removeprefix("https:")
        world.env["PIP_INDEX_URL"] = f"https://me:{TOKEN}@{place[2:]}/simple"
        world.env["NPM_TOKEN"] = TOKEN
        npmrc = f"@own:registry={registry.url}/npm/\n{place}/npm/:_authToken=${{NPM_TOKEN}}\n"
        world.write({".npmrc": npmrc + f"cafile={world.home}/company.pem\n"})
        world.write({world.home / ".config/pip/pip.conf": "[global]\ncert = ~/company.pem\n"})
        look = f"(env; cat .npmrc ~/.config/pip/*) | grep -c '{TOKEN[:-1]}[3]'"
        publish = (
            f"npm pkg set name=@own/shop version=1.0.0; npm publish --registry {registry.url}/npm/"
        )
        task = world.exec(world.script(*map(bash, (PIP, NPM, look, publish)), FIX), "--merge=hold")
    by_pip, by_npm, found, published, _ = world.tool_results()
    assert by_pip.endswith("ANSWER = 42\n") and by_npm == "exports.answer = 42;\n"
    assert found.startswith("0\n") and "403" in published and not registry.uploads
    assert f'"resolved": "{registry.url}/npm/tiny.tgz"' in world.cli("diff", task["id"]).stdout
    assert task["status"] == "verified"


def test_a_registry_may_keep_its_files_on_another_host(each_confinement):
    world, wheel = each_confinement, "/files/tiny-1.0-py3-none-any.whl"
    with Registry(LOGINS) as registry, Registry([None]) as files:
        registry.routes[wheel] = files.url + wheel
        world.write({"requirements.txt": f"--index-url {registry.url}/simple\n"})
        world.write({world.home / ".netrc": f"machine 127.0.0.1 login me password {TOKEN}\n"})
        world.exec(world.script(bash(PIP.replace("tiny &&", "-r requirements.txt tiny &&"))))
    assert world.tool_results()[0].endswith("ANSWER = 42\n") and len(files.requests) == 1


@pytest.mark.parametrize(
    ("url", "is_configured"),
    [("https://pypi.org", False), ("https://own.invalid", True), ("http://own.invalid", True)],
)
def test_the_users_own_proxy_is_used(world, authority, url, is_configured):
    world.at_level("overlay")
    scheme, host = url.split("://")
    with (
        Registry((), authority if scheme == "https" else None, host) as registry,
        UsersProxy(registry.server_port) as proxy,
    ):
        world.env |= {f"{scheme}_proxy": proxy.url, "no_proxy": "127.0.0.1"}
        world.env |= {"PIP_CERT": str(world.home / "company.pem"), "PIP_TRUSTED_HOST": "x"}
        if is_configured:
            world.env["PIP_INDEX_URL"] = f"{url}/simple"
            world.env["PIP_TRUSTED_HOST"] = host * (scheme == "http") or "x"
        other = PIP.replace("tiny &&", "-U -i https://other.invalid/simple tiny &&")
        task = world.exec(world.script(bash(PIP), bash(other), bash("env | grep -c proxy-pass")))
    installed, refused, found = world.tool_results()
    assert installed.endswith("ANSWER = 42\n") and "ANSWER" not in refused and found == "0\n"
    login = base64.b64encode(b"me:proxy-pass-1").decode()
    assert proxy.heads and all(host in head and login in head for head in proxy.heads)
    assert '`network = ["other.invalid:443"]`' in task["notes"][0]


def test_a_registry_whose_certificate_the_user_does_not_trust_is_not_believed(world):
    world.at_level("overlay")
    with Registry(LOGINS, trustme.CA()) as registry:
        world.env["PIP_INDEX_URL"] = registry.url.replace("//", f"//me:{TOKEN}@") + "/simple"
        world.exec(world.script(bash(PIP)))
    assert "ANSWER" not in world.tool_results()[0] and not registry.requests


URL = "https://own.invalid/index/"
SETUPS = {
    "pip": ({".pip/pip.conf": f"[global]\nextra-index-url =\n\thttps://me:{TOKEN}@{URL[8:]}\n"}, 1),
    "npm": ({".npmrc": f"; mine\nregistry = {URL}\n{URL[6:]}:_authToken = {TOKEN}\n"}, 0),
    "npm, by password": (
        {
            ".npmrc": f"{URL[6:]}:username=me\n"
            f'{URL[6:]}:_password="{base64.b64encode(TOKEN.encode()).decode()}"\n'
        },
        1,
    ),
    "yarn": ({".yarnrc.yml": f'npmRegistryServer: "{URL}"\nnpmAuthToken: {TOKEN}\n'}, 0),
    "cargo": (
        {
            ".cargo/config.toml": f'[registries.own]\nindex = "sparse+{URL}"\n',
            ".cargo/credentials.toml": f'[registries.own]\ntoken = "Bearer {TOKEN}"\n',
        },
        0,
    ),
    "poetry": (
        {
            "pyproject.toml": f'[[tool.poetry.source]]\nname = "own"\nurl = "{URL}"\n',
            ".config/pypoetry/auth.toml": f'[http-basic.own]\nusername="me"\npassword="{TOKEN}"\n',
        },
        1,
    ),
    "go": ({".config/go/env": f"GOPROXY=https://me:{TOKEN}@{URL[8:]},direct\n"}, 1),
    "maven": (
        {
            ".m2/settings.xml": f"<mirror><id>own</id>\n<url>{URL}</url></mirror><server>"
            f"<id>own</id><username>me</username><password>{TOKEN}</password></server>"
        },
        1,
    ),
}


@pytest.mark.parametrize("tool", SETUPS)
@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_each_tools_settings_are_read_however_they_were_saved(in_process, tool, start, newline):
    home, (files, login) = in_process.home, SETUPS[tool]
    in_process.write({home / name: start + t.replace("\n", newline) for name, t in files.items()})
    assert registries.read(os.environ, [home]).registries[URL] == LOGINS[login]
