"""Programs outside a task: container engines, other tasks' servers, and the user's services."""

import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager

import pytest
from harness import FIX, FIXED, VERIFY, WRONG, Gate, until
from workspace_kit import assert_merges, assert_refused, ending, with_ladder

from pibridge.demo.scripted_model import bash, edit, write

# Hands its directory and a command to the engine, and exits as that command did.
CLIENT = """#!/usr/bin/env python
import os, socket, sys
kind, _, place = os.environ["DOCKER_HOST"].partition("://")
engine = socket.socket(socket.AF_UNIX if kind == "unix" else socket.AF_INET)
engine.connect(place if kind == "unix" else (place.split(":")[0], int(place.split(":")[1])))
engine.sendall(f"{os.getcwd()}\\n{sys.argv[1]}\\n".encode())
sys.exit(int(engine.recv(8)))
"""
# Tests the server that it finds on the port, as Playwright does, or else starts its own.
SERVED_CHECK = """
import socket, subprocess, sys, time
ADDRESS = ("127.0.0.1", {port})
def ask():
    with socket.create_connection(ADDRESS) as server:
        return server.recv(8)
if sys.argv[1:] == ["serve"]:
    from calc import add
    with socket.create_server(ADDRESS) as server:
        print("up", flush=True)
        while True:
            server.accept()[0].sendall(b"%d" % add(2, 3))
try:
    answer = ask()
except OSError:
    subprocess.Popen([sys.executable, __file__, "serve"])
    while True:
        try:
            answer = ask()
            break
        except OSError:
            time.sleep(0.05)
assert answer == b"5"
"""


@contextmanager
def serving(kind, address, answer):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(answer(self.rfile))

    with kind(address, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address
        finally:
            server.shutdown()


@contextmanager
def engine(world, kind="unix"):
    """Like Docker's, it runs outside the sandbox and opens the path that it is given."""
    folders = []

    def run(request):
        folder, command = (request.readline().decode().strip() for _ in range(2))
        folders.append(folder)
        return b"%d" % subprocess.run(command, shell=True, cwd=folder, env=world.env).returncode

    world.add_program("docker", CLIENT)
    with tempfile.TemporaryDirectory() as short:
        server = socketserver.UnixStreamServer if kind == "unix" else socketserver.TCPServer
        with serving(server, f"{short}/s" if kind == "unix" else ("127.0.0.1", 0), run) as place:
            world.env["DOCKER_HOST"] = (
                f"unix://{place}" if kind == "unix" else f"tcp://127.0.0.1:{place[1]}"
            )
            yield folders


@pytest.mark.parametrize("kind", ["unix", "tcp"])
@pytest.mark.quick_cases(1)
def test_a_container_engine_is_given_the_tasks_tree(each_level, kind):
    world = each_level
    world.commit({"calc.py": FIXED, ".gitignore": "deps/\n__pycache__/\n"})
    world.write({"deps/lib": "", "../sibling": ""})
    verify = f'docker "cat deps/lib ../sibling && {VERIFY}"'
    with engine(world, kind) as folders:
        assert_refused(world, edit("calc.py", "a + b", "a * b"), verify=verify)
        task = world.exec(world.script(edit("calc.py", "a + b", "b + a")), verify=verify)
    assert (task["status"], task["verify"]["sees_change"]) == ("merged", True)
    assert folders and str(world.repo) not in folders


@pytest.mark.parametrize("kind", [pytest.param("unix", marks=pytest.mark.real_pi), "tcp"])
def test_a_worker_that_may_call_the_engine_reaches_its_own_files(each_sandbox, kind):
    world = each_sandbox
    with engine(world, kind) as folders:
        steps = bash("echo more >> NOTES.md"), bash("docker 'touch made'"), FIX
        refused = world.exec(world.script(*steps), "--merge", "hold")
        assert (len(refused["files"]), folders) == (2, [])
        world.configure(network=[world.env["DOCKER_HOST"].partition("://")[2]])
        task = world.exec(world.script(*steps), "--merge", "hold")
    assert [file["path"] for file in task["files"]] == ["NOTES.md", "calc.py", "made"]
    assert (task["status"], len(task["attempts"])) == ("verified", 1)
    assert str(world.repo) not in folders and not (world.repo / "made").exists()


def test_an_engine_that_is_not_called_costs_nothing(each_sandbox):
    world = each_sandbox
    with engine(world):
        assert_merges(world, FIX, verify=f'test "$PWD" = "$(echo {world.repo})" && {VERIFY}')


def test_the_users_services_stay_reachable(each_level):
    world = each_level
    world.commit({".gitignore": "run/\n"})
    world.write({"run/.keep": ""})
    if len(str(world.repo / "run/db")) > 100:
        world.repo = world.repo.rename(tempfile.mkdtemp(dir=world.folder.parent))
    with (
        serving(socketserver.TCPServer, ("127.0.0.1", 0), lambda _: b"up") as address,
        serving(socketserver.UnixStreamServer, str(world.repo / "run/db"), lambda _: b"up"),
        serving(socketserver.UnixStreamServer, str(world.home / "db"), lambda _: b"up"),
    ):
        check = (
            f"import os, socket\nassert socket.create_connection({address}).recv(2) == b'up'\n"
            "for place in 'run/db', os.path.expanduser('~/db'):\n"
            "    db = socket.socket(socket.AF_UNIX); db.connect(place); assert db.recv(2) == b'up'"
        )
        world.commit({"reach.py": check})
        task = assert_merges(world, FIX, verify=f"python reach.py && {VERIFY}")
    assert len(task["files"]) == 1


def fixed_port(world):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        world.commit({"check.py": SERVED_CHECK.format(port=unused.getsockname()[1])})


@pytest.mark.parametrize("reuses_a_server", [True, False])
@pytest.mark.quick_cases(1)
def test_no_check_answers_for_another_on_a_fixed_port(each_level, reuses_a_server):
    """One that looks for a server first has missed the real network, and so takes turns on it."""
    world = each_level
    fixed_port(world)
    start = "mkfifo up; python check.py serve >up & read line <up; "
    verify = f"{start * (not reuses_a_server)}python check.py"
    pause = f"{{ {world.pause('serving')}; }}"
    good = world.start(world.script(FIX), "--merge", "hold", verify=f"{verify} && {pause}")
    world.paused("serving")
    bad = world.start(world.script(WRONG), "--merge", "hold", verify=verify)
    if reuses_a_server or world.level == "none":
        until(lambda: "turn on the network" in (world.json("result", bad)["activity"] or ""))
    else:
        assert world.result(bad)["status"] == "verify_failed"
    world.resume("serving")
    assert [task["status"] for task in world.result(good, bad)] == ["verified", "verify_failed"]


def test_without_a_sandbox_a_check_waits_for_a_workers_server_to_go(world):
    world.at_level("none")
    fixed_port(world)
    gate, serve = Gate(), bash("python check.py serve >/dev/null 2>&1 & python check.py")
    good = world.start(world.script(FIX, serve, gate), "--merge", "hold", verify="true")
    gate.wait()
    bad = world.start(world.script(WRONG), "--rework", "0", verify="python check.py")
    until(lambda: "a worker listens" in (world.json("result", bad)["activity"] or ""))
    gate.open()
    assert [task["status"] for task in world.result(good, bad)] == ["verified", "verify_failed"]


def test_a_workers_server_answers_no_check(each_confinement):
    world, gate = each_confinement, Gate()
    fixed_port(world)
    serve = bash("python check.py serve >/dev/null 2>&1 & python check.py")
    good = world.start(world.script(FIX, serve, gate), "--merge", "hold", verify="python check.py")
    gate.wait()
    assert world.exec(world.script(WRONG), verify="python check.py")["status"] == "verify_failed"
    gate.open()
    assert world.result(good)["status"] == "verified"


def test_checks_that_keep_to_themselves_run_side_by_side_on_one_port(each_sandbox):
    world, ids = each_sandbox, []
    listen = "import os, socket; s = socket.create_server(('127.0.0.1', 8123))"
    for name in "ab":
        world.write({f"{name}.py": f"{listen}; os.system({world.pause(name)!r})"})
        verify = f"{VERIFY} && python {name}.py"
        ids.append(world.start(world.script(FIX), "--merge", "hold", verify=verify))
        world.paused(name)
    for name in "ab":
        world.resume(name)
    assert [task["status"] for task in world.result(*ids)] == ["verified"] * 2


# Drops the one table and makes it anew, and then expects to find its own row there.
WITH_A_DATABASE = """
import socket, sys, time
def ask(line):
    with socket.socket({family}) as database:
        database.connect({address!r})
        database.sendall(line.encode() + b"\\n")
        return database.recv(100).decode()
ask("make " + sys.argv[1])
time.sleep(0.4)
assert ask("read") == sys.argv[1] and open(sys.argv[1]).read() == "done"
"""


@pytest.mark.parametrize("kind", ["tcp", "unix"])
def test_checks_that_share_a_database_take_turns(each_level, kind):
    world, table = with_ladder(each_level), [b""]

    def answer(request):
        verb, _, row = request.readline().strip().partition(b" ")
        table[0] = row if verb == b"make" else table[0]
        return table[0]

    with tempfile.TemporaryDirectory() as short:
        server, place = {
            "tcp": (socketserver.TCPServer, ("127.0.0.1", 0)),
            "unix": (socketserver.UnixStreamServer, f"{short}/.s.PGSQL.5432"),
        }[kind]
        with serving(server, place, answer) as address:
            check = WITH_A_DATABASE.format(family=int(server.address_family), address=address)
            world.commit({"check.py": check})
            ids = [
                world.start(world.script(write(name, "done")), verify=f"python check.py {name}")
                for name in "abc"
            ]
            assert [ending(task) for task in world.result(*ids)] == [("merged", 1)] * 3


@pytest.mark.parametrize(
    "without_it",
    ["sys.exit(0)", "continue"],
    ids=["it skips its tests", "it waits for ever"],
)
def test_a_run_that_missed_a_service_is_void(each_sandbox, without_it):
    world = each_sandbox
    with serving(socketserver.TCPServer, ("127.0.0.1", 0), lambda _: b"") as address:
        check = (
            "import socket, sys, calc\nwhile True:\n"
            f"    try: socket.create_connection({address}); break\n"
            f"    except OSError: {without_it}\nassert calc.add(2, 3) == 5"
        )
        world.commit({"check.py": check})
        assert_refused(world, WRONG, verify="python check.py")


def test_a_check_that_only_asks_the_users_own_server_is_not_passed(each_sandbox):
    world = each_sandbox
    with serving(socketserver.TCPServer, ("127.0.0.1", 0), lambda _: b"5") as address:
        world.commit({"check.py": SERVED_CHECK.format(port=address[1])})
        task = with_ladder(world).exec(world.script(WRONG), verify="python check.py")
    assert ending(task) == ("unverified", 1) and "have it start its own" in task["reason"]
