"""Programs outside a task: container engines, other tasks' servers, and the user's services."""

import itertools
import os
import socket
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager, nullcontext, suppress

import psutil
import pytest
from harness import FIX, FIXED, VERIFY, WRONG, Gate, until
from workspace_kit import assert_merges, assert_refused

from pibridge.demo.scripted_model import bash, edit
from pibridge.errors import Stalled
from pibridge.model.run import MARK
from pibridge.system import waits
from pibridge.workspace import ports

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
    world.write({"deps/lib": ""})
    verify = f'docker "cat deps/lib && {VERIFY}"'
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


@pytest.mark.parametrize("holder", ["check", "worker"])
@pytest.mark.quick_cases(1)
def test_no_task_answers_for_another_on_a_fixed_port(each_level, holder):
    world = each_level
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    world.commit({"check.py": SERVED_CHECK.format(port=port)})
    gates, hold = [Gate(), Gate()], ("--merge", "hold")
    if holder == "check":
        verify = f"python check.py && {{ {world.pause('serving')}; }}"
        good = world.start(world.script(FIX), *hold, verify=verify)
        world.paused("serving")
    else:
        serve = bash("python check.py serve >/dev/null 2>&1 & sleep 1; python check.py")
        good = world.start(world.script(FIX, serve, gates[0]), *hold, verify="python check.py")
        gates[0].wait()
    bad = world.start(world.script(WRONG), *hold, verify="python check.py")
    if holder == "worker" and world.level != "none":  # its server is in a network of its own
        assert world.result(bad)["status"] == "verify_failed"
    else:
        until(lambda: f"port {port}" in (world.json("result", bad)["activity"] or ""))
    world.resume("serving")
    gates[0].open()
    assert [task["status"] for task in world.result(good, bad)] == ["verified", "verify_failed"]


# A look back asks about the lowest ports only, where other tests' connections could crowd ours out.
# These are the first that count only if they are mentioned, and each test process has its own.
LOW_PORTS = itertools.count(
    32768 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")),
    int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")),
)


def low_server():
    for port in itertools.islice(LOW_PORTS, 100):
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", port))
    pytest.fail("no port is free")


def test_a_server_that_is_gone_between_two_looks_is_found_by_its_trace(in_process):
    in_process.state.mkdir(parents=True)
    port = None  # it is asked at once if another test has a server up
    watch = ports.PortWatch("second", is_mentioned=lambda number: number == port)
    with ports.turn("first", alone=False) as was_shared:
        assert not was_shared()
        with ports.turn("second", alone=False) as was_shared_too:
            watch.raise_if_taken(at_once=True)
            with low_server() as server:
                port = server.getsockname()[1]
                with socket.create_connection(server.getsockname()):
                    server.accept()[0].close()
            assert was_shared() and was_shared_too()
        with pytest.raises(ports.UnseenServer):
            watch.raise_if_one_was_missed(1, None)
        watch.raise_if_one_was_missed(1, own_port=str(port))
        with pytest.raises(Stalled), waits.briefly(1), ports.turn("again", alone=True):
            pass


@pytest.mark.parametrize("is_there_throughout", [False, True])
def test_a_listener_without_an_owner_explains_a_trace_only_if_it_stays(is_there_throughout):
    with low_server() as server:
        address = server.getsockname()
        watch = ports.PortWatch("own", is_mentioned=lambda number: number == address[1])
        watch.raise_if_taken(at_once=True)
        with socket.create_connection(address):
            server.accept()[0].close()
        if is_there_throughout:
            watch.raise_if_taken(at_once=True)
            watch.raise_if_one_was_missed(1, None)
            return
    watch.raise_if_taken(at_once=True)
    with pytest.raises(ports.UnseenServer):
        watch.raise_if_one_was_missed(1, None)


@pytest.mark.parametrize("history", ["unused", "used", "used while alone"])
def test_a_checks_own_server_explains_no_earlier_answer_on_its_port(history):
    with low_server() as earlier:
        address, mark = earlier.getsockname(), f"own-{earlier.getsockname()[1]}"
        if history != "unused":
            with socket.create_connection(address):
                earlier.accept()[0].close()
    watch = ports.PortWatch(mark, is_mentioned=lambda number: number == address[1])
    watch.raise_if_taken(at_once=True)
    with (
        socket.create_server(address) as server,
        subprocess.Popen(["cat"], stdin=-1, pass_fds=[server.fileno()], env={MARK: mark}) as own,
    ):
        until(psutil.Process(own.pid).environ)
        watch.raise_if_taken(at_once=True)
        with socket.create_connection(address):
            server.accept()[0].close()
    if history == "used while alone":
        watch.note_alone()
    with pytest.raises(ports.UnseenServer) if history == "used" else nullcontext():
        watch.raise_if_one_was_missed(1, None)


def test_quick_checks_that_start_together_each_get_their_own_server(each_level):
    world = each_level
    with low_server() as unused:
        world.commit({"check.py": SERVED_CHECK.format(port=unused.getsockname()[1])})
    ids = []
    for name, step in (("good", FIX), ("bad", WRONG)):
        wait = f"grep -q 'a - b' calc.py || {{ {world.pause(name)}; }}; python check.py"
        ids.append(world.start(world.script(step), "--merge", "hold", verify=wait))
        world.paused(name)
    world.resume("good")
    world.resume("bad")
    assert [task["status"] for task in world.result(*ids)] == ["verified", "verify_failed"]


def test_a_check_left_waiting_for_a_server_that_lost_its_port_is_run_again(world):
    with low_server() as unused:
        address = unused.getsockname()
    world.commit({"port.txt": str(address[1])})
    first_run = f"test -e {world.signals}/lost.reached || {{ {world.pause('lost')}; }}"
    verify = f"grep -q 'a - b' calc.py || {{ {first_run}; }}; {VERIFY}"
    waiting = world.start(world.script(FIX), "--merge", "hold", verify=verify)
    world.paused("lost")
    world.exec(world.script(WRONG))
    with socket.create_server(address) as server, socket.create_connection(address):
        server.accept()[0].close()
    until(lambda: world.status(waiting) == "verified", 40)


def test_checks_on_ports_of_their_own_run_side_by_side(world):
    ports = "(0, int(os.environ['PIBRIDGE_PORT']))"
    listen = f"import os, socket; s = [socket.create_server(('127.0.0.1', p)) for p in {ports}]"
    ids = []
    for name in "ab":
        world.write({f"{name}.py": f"{listen}; os.system({world.pause(name)!r})"})
        verify = f"{VERIFY} && python {name}.py"
        ids.append(world.start(world.script(FIX), "--merge", "hold", verify=verify))
        world.paused(name)
    for name in "ab":
        world.resume(name)
    assert [task["status"] for task in world.result(*ids)] == ["verified"] * 2
