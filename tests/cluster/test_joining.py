"""Making a cluster, keeping strangers out of it, and what its machines leave behind."""

import os
import shutil
import socket
import ssl
from pathlib import Path

import psutil
import pytest
from cluster_kit import THERE
from harness import FIX, Gate, until
from msgspec.structs import replace

import pibridge
from pibridge.cluster import protocol
from pibridge.cluster.join_file import generate_join_file, read_join_file, write_join_file
from pibridge.errors import GitError, UsageError
from pibridge.git.command import Git


def listening(host):
    found = (one for process in host.processes() for one in process.net_connections())
    return [one.laddr for one in found if one.status == psutil.CONN_LISTEN]


def answers(address, context):
    """Whether Dask's own handshake follows that of TLS."""
    with socket.create_connection(address, 10) as plain:
        try:
            if context:
                return bool(context.wrap_socket(plain).recv(1))
            plain.sendall(b"GET /health HTTP/1.0\r\n\r\n")
            return b"HTTP" in plain.recv(100)
        except OSError:
            return False


def showing(joined, folder):
    """A client that would trust anybody."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if joined:
        (folder / "pem").write_text(joined.certificate + joined.key)
        context.load_cert_chain(folder / "pem")
    return context


def failed_join(host, *flags):
    host.start("join", host.join_file, *flags)
    assert host.process.wait(90) == 2
    return host.said()


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_only_those_with_the_join_file_and_the_same_release_get_in(world, cluster):
    cluster.join("a", slots=3).join("b", models=["mid"])
    ours, other = read_join_file(cluster.scheduler.join_file), generate_join_file("x:1")
    assert cluster.scheduler.join_file.stat().st_mode & 0o777 == 0o600
    for host in (cluster.scheduler, cluster["a"]):
        (address,) = listening(host)
        assert address.ip == "127.0.0.1" and answers(address, showing(ours, world.folder))
        strangers = (None, showing(None, world.folder), showing(other, world.folder))
        assert not any(answers(address, context) for context in strangers)

    host = cluster.prepare("c")
    assert "Another machine is called a" in failed_join(host, "--name", "a")
    assert "Cannot listen" in failed_join(host, "--listen", f"127.0.0.1:{cluster.port}")
    assert "gigabytes" in failed_join(host, "--disk", "nan")
    write_join_file(host.join_file, replace(other, address=ours.address))
    assert "Copy the join file from the scheduler again" in failed_join(host)
    write_join_file(host.join_file, ours)
    (newer := world.folder / "newer").mkdir()
    change = "import pibridge; pibridge.__version__ = '9.9'"
    (newer / "sitecustomize.py").write_text(change)
    host.env["PYTHONPATH"] = str(newer)
    said = failed_join(host)
    assert all(part in said for part in (pibridge.__version__, "9.9", "Install the same release"))

    brief = [(one["name"], one["slots"], one["busy"]) for one in cluster.status()]
    assert brief == [("a", 3, 0), ("b", 1, 0)]
    assert "b: 1 slot, 0 busy, mock/mid" in world.cli("doctor").stdout
    write_join_file(world.home / "cluster.join", replace(other, address=ours.address))
    for arguments in (["cluster", "status"], ["exec", "x", *THERE], ["doctor"]):
        done = world.cli(*arguments)
        assert done.returncode and "does not show the certificate" in done.stdout + done.stderr


@pytest.mark.not_about_pi
@pytest.mark.thorough
def test_a_machine_keeps_within_its_disk_limit(world, cluster):
    cluster.join("a", flags=["--disk", "0.004"])
    projects = cluster["a"].state / "cluster" / "projects"
    assert world.exec(world.script(FIX), *THERE, "--merge=hold")["status"] == "verified"
    until(lambda: not cluster["a"].jobs())
    assert len(list(projects.iterdir())) == 1

    world.write({"bulk.bin": os.urandom(3_000_000)})
    gate = Gate(then=FIX)
    first = world.start(world.script(gate), *THERE, "--merge=hold")
    gate.wait()
    cluster["a"].kill()
    cluster.join("a", slots=2, flags=["--disk", "0.004"])  # which measures at once
    until(lambda: "disk full" in world.cli("cluster", "status").stdout)
    second = world.start(world.script(FIX), *THERE)
    until(lambda: "over the --disk limit" in world.json("result", second)["activity"])
    gate.open()
    assert [task["status"] for task in world.result(first, second)] == ["verified", "merged"]
    until(lambda: not list(projects.iterdir()))
    assert not list(cluster["a"].state.glob("worktrees/*/*/"))

    host, purge = cluster["a"], ("uninstall", "--purge")
    assert "Stop its `pibridge cluster join`" in world.cli(*purge, env=host.env).stderr
    until(lambda: not host.jobs())
    host.kill()
    assert world.cli(*purge, env=host.env, cwd=host.home).returncode == 0
    assert not host.state.exists()


def test_start_overwrites_no_other_file_and_names_what_is_wrong(world):
    (notes := world.folder / "notes.txt").write_text("mine")
    new = world.folder / "new.join"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = f"127.0.0.1:{taken.getsockname()[1]}"
        cases = [
            (busy, notes, "is no join file"),
            (busy, new, "Cannot listen"),
            ("x", new, "HOST:PORT"),
        ]
        for listen, file, said in cases:
            done = world.cli("cluster", "start", "--listen", listen, "--join-file", file)
            assert done.returncode == 2 and said in done.stderr
    assert notes.read_text() == "mine" and not new.exists()


def test_a_join_file_is_the_same_however_it_was_saved(tmp_path):
    write_join_file(path := tmp_path / "join", joined := generate_join_file("[::1]:8786"))
    text = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert read_join_file(path) == joined
    for length in range(0, len(text) - 4, 37):
        path.write_bytes(text[:length])
        with pytest.raises(UsageError, match="no join file"):
            read_join_file(path)


@pytest.mark.parametrize("name", [".git", "..", ".GIT"])
def test_a_tree_that_would_write_outside_the_work_is_not_taken(in_process, name):
    world, git = in_process, Git(in_process.repo)
    shutil.copytree(world.repo, forge := Path(world.folder / "forge"))
    entry = f"40000 {name}\0".encode() + bytes.fromhex(world.git("rev-parse", "HEAD^{tree}"))
    store = ("hash-object", "-w", "--stdin", "--literally", "-t", "tree")
    tree = Git(forge).text(*store, input=entry)

    with pytest.raises(GitError):
        protocol.take_pack(git, protocol.make_pack(Git(forge), [tree], []), strict=True)

    assert not git.has(tree)
