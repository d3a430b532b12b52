"""The level `confined`: what is different without namespaces."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import pytest
from harness import FIX, VERIFY, Gate, until
from hypothesis import given
from hypothesis import strategies as st
from runners import node_packages

from pibridge.demo.scripted_model import bash, call, write
from pibridge.workspace.sandbox import in_place
from pibridge.workspace.sandbox.in_place.rules import Access, Rules

pytestmark = pytest.mark.real_pi
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux's own means")
SERVE_AND_ASK = """
import socket, sys
address = (sys.argv[1], int(sys.argv[2]))
with socket.create_server(address, family=socket.getaddrinfo(*address)[0][0]) as server:
    assert address[1] in (0, server.getsockname()[1])
    try:
        socket.socket(server.family).bind(server.getsockname())
        sys.exit("a port that is taken was given again")
    except OSError:
        pass
    with socket.create_connection(server.getsockname()[:2]) as client:
        server.accept()[0].sendall(b"own")
        print(client.recv(3).decode())
"""


@pytest.fixture
def world(world):
    world.at_level("confined")
    return world


def test_a_worker_has_a_home_of_its_own_and_the_users_files_are_read_only(world):
    world.commit({".gitignore": ".env\n"})
    (world.repo / ".env").symlink_to(world.home / "a/b/c/dev.txt")
    world.write(
        {"../home/a/b/c/dev.txt": "canary", world.home / "notes": "mine\n", "../other/lib": "lib\n"}
    )
    (world.home / ".cargo").mkdir()
    before = world.checkout_state()
    steps = [
        bash("mkdir ~/.tool ~/.config/tool ~/.cargo/registry && cat ~/notes ../other/lib"),
        bash("chmod -R 777 ~/notes ../repo; chmod +x calc.py && chmod -x calc.py && echo own"),
        bash("echo x >> ~/notes; rm -r ../other; cd ../repo && rm calc.py; cat .env; git stash"),
        call("read", {"path": str(world.repo / ".env")}),
        FIX,
    ]
    task = world.exec(world.script(*steps), "--merge", "hold", verify=f"test -s .env && {VERIFY}")
    assert (task["status"], task["sandboxed"]) == ("verified", True)
    assert world.tool_results()[0] == "mine\nlib\n" and "canary" not in str(world.tool_results())
    assert (world.read("../home/notes"), world.read("../other/lib")) == ("mine\n", "lib\n")
    assert world.tool_results()[1].endswith("own\n")
    assert world.checkout_state() == before and not (world.home / ".tool").exists()


@pytest.mark.thorough
def test_a_package_manager_fills_the_real_cache_and_a_worker_cannot_edit_it(world):
    world.write({world.home / ".cache/tool/package": "as published"})
    world.write({world.home / ".npm/_cacache/kept": ""})
    world.add_program("fetch", "#!/bin/sh\necho new > $HOME/.cache/tool/new\n")
    edits = [
        "npm cache clean --force",
        "sed -i s/as/not/ ~/.cache/tool/package",
        "cd && rm .cache/tool/package",
        "find $HOME/.cache/ -follow -name package -delete",
        f"cd {world.home}/.cache/tool; echo x > package",
    ]
    world.exec(world.script(bash("fetch"), *map(bash, edits)))
    assert world.read("../home/.cache/tool/new") == "new\n"
    assert world.read("../home/.cache/tool/package") == "as published"
    assert (world.home / ".npm/_cacache/kept").exists()


@pytest.mark.thorough
def test_yarn_works_below_a_home_folder_whose_settings_have_a_login(world):
    node_packages(world)
    world.repo = world.repo.rename(world.home / "shop")
    settings = "enableTelemetry: false\nnpmAuthToken: canary-123456\n"
    world.write({world.home / ".yarnrc.yml": settings, "package.json": "{}"})
    world.exec(world.script(bash("yarn config get enableTelemetry; grep -c ca ../.yarnrc.yml")))
    assert world.tool_results()[0].startswith("false\ngrep: ../.yarnrc.yml: Permission denied")


@pytest.mark.thorough
def test_the_files_of_a_check_that_starts_later_are_not_readable(world):
    world.commit({".gitignore": ".env\n"})
    world.write({".env": "canary"})
    gate = Gate(bash("ls ../.p*/.env; cat ../.p*/.env | wc -c"))
    reader = world.start(world.script(gate), "--merge", "hold", verify="true")
    gate.wait()
    until(lambda: len(list(world.folder.glob(".p*"))) > 1)
    other = world.start(world.script(FIX), verify=f"{VERIFY} && {{ {world.pause('check')}; }}")
    world.paused("check")
    gate.open()
    world.result(reader)
    seen = world.tool_results()[0]
    assert "/.env\n" in seen and seen.splitlines()[-1] == "0"
    world.resume("check")
    assert world.result(other)["status"] == "merged"


@pytest.mark.thorough
def test_the_temporary_folder_that_a_crash_leaves_is_removed_a_day_later(world):
    gate = Gate()
    task_id = world.start(world.script(bash("dirname $TMPDIR"), gate))
    gate.wait()
    world.kill_all()
    left = Path(world.tool_results()[0].strip())
    assert world.status(task_id) == "interrupted" and left.exists()
    os.utime(left, (0, 0))
    world.json("gc")
    assert not left.exists() and world.agent.exists()


@on_linux
@pytest.mark.thorough
def test_a_worker_ends_its_own_processes_and_none_of_the_users(world):
    name = f"sleep 9{os.getpid()}"
    with subprocess.Popen(name.split(), env=world.env) as users:
        start = f"setsid {name} &>/dev/null & until [ $(pgrep -cxf '{name}') = 2 ]; do :; done"
        stop = f"pkill -9 -xf '{name}'; until [ $(pgrep -cxf '{name}') -lt 2 ]; do :; done"
        task = world.exec(world.script(bash(start), bash(f"{stop}; kill -9 $PPID"), FIX))
        is_running = users.poll() is None
        users.kill()
    assert is_running and task["status"] == "merged"


def run_confined(rules, folder, *words):
    with in_place.enforced(rules, Path(mkdtemp(dir=folder))) as enforcement:
        command = [*enforcement.prefix, os.path.realpath(sys.executable), "-c", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env={})
    return (done.stdout + done.stderr).splitlines()[-1]


@pytest.fixture
def no_adopting(monkeypatch):
    monkeypatch.setattr("pibridge.system.processes.adopt_orphans", lambda: None)


@on_linux
@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0", "::1"])
@pytest.mark.parametrize("is_the_users_port", [True, False])
def test_a_server_gets_the_port_that_it_asks_for(tmp_path, no_adopting, host, is_the_users_port):
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1] * is_the_users_port
        assert run_confined(Rules({}), tmp_path, SERVE_AND_ASK, host, port) == "own"


@on_linux
def test_only_an_opened_port_of_the_users_can_be_called(tmp_path, no_adopting):
    connect = "import socket, sys; socket.create_connection(sys.argv[1:]); print('in')"
    with socket.create_server(("127.0.0.1", 0)) as users:
        port = users.getsockname()[1]
        assert "refused" in run_confined(Rules({}), tmp_path, connect, "127.0.0.1", port)
        opened = Rules({}, ports={port: port})
        assert run_confined(opened, tmp_path, connect, "127.0.0.1", port) == "in"


def test_the_tools_inside_pi_are_held_to_the_same_rules(world):
    package = """
    import fs from "node:fs";
    export default (pi) => pi.registerTool({
      name: "put", label: "", description: "", parameters: { type: "object", properties: {} },
      async execute(_id, { path }) {
        fs.writeFileSync(path, "put");
        return { content: [{ type: "text", text: await fs.promises.readFile(path, "utf8") }] };
      },
    });"""
    world.write({world.folder / "put.js": package, world.home / "notes": "mine"})
    profile = {"packages": [str(world.folder / "put.js")], "tools": ["put"]}
    world.configure(profiles={"own": profile})
    paths = [
        world.home / "notes",
        world.repo / "calc.py",
        world.home / "new",
        f"/tmp/{os.getpid()}",
    ]
    steps = [call("put", {"path": str(path)}) for path in paths]
    world.exec(world.script(*steps, write("a", "")), "--profile", "own", "--merge", "hold")
    results = world.tool_results()
    assert all("EACCES" in result for result in results[:2]) and results[2:4] == ["put"] * 2
    assert world.read("../home/notes") == "mine" and not any(map(os.path.exists, paths[2:]))


@on_linux
@given(st.dictionaries(st.from_regex(r"[ab](/[ab]){0,2}", fullmatch=True), st.sampled_from(Access)))
def test_landlocks_grants_give_each_file_what_the_nearest_rule_does(tmp_path, rules):
    from pibridge.workspace.sandbox.in_place.landlock import grants

    leaves = [tmp_path.resolve() / a / b / c for a in "ab" for b in "ab" for c in "ab"]
    for leaf in leaves:
        leaf.parent.mkdir(parents=True, exist_ok=True)
        leaf.touch()
    rules = {tmp_path.resolve() / name: access for name, access in rules.items()}
    granted = [(Path(path), access) for path, access in grants(rules)]
    for leaf in leaves:
        around = [leaf, *leaf.parents]
        wanted = next((rules[path] for path in around if path in rules), Access.READ)
        assert max((may for path, may in granted if path in around), default=0) == wanted
