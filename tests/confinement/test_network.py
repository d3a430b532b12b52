"""A worker reaches none of the user's remotes and services, and still does its work."""

import json
import socket
import subprocess
from contextlib import contextmanager

import pytest
from group_kit import ends, run_group
from harness import FIX, VERIFY, Gate, until, unused_address
from programs import from_conda_forge
from registry import Registry

from pibridge.confinement.network import Network
from pibridge.confinement.registries import PackageSetup
from pibridge.demo.scripted_model import bash, call, write
from pibridge.model.profile import Address, Permissions

GET = "python -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())'"
CONNECT = "python -c 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"
FETCHER = """
export default (pi) => pi.registerTool({
  name: "get", label: "", description: "", parameters: { type: "object", properties: {} },
  async execute(_id, { url }) {
    const text = await fetch(url).then((answer) => answer.text(), (error) => error.cause.message);
    return { content: [{ type: "text", text }] };
  },
});
"""


def free_port():
    return int(unused_address().rpartition(":")[2])


@contextmanager
def running(*command, port, **options):
    def is_up():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with subprocess.Popen(list(map(str, command)), stderr=subprocess.DEVNULL, **options) as server:
        try:
            until(is_up)
            yield
        finally:
            server.terminate()


def test_nothing_is_pushed_however_it_is_spelt(each_account):
    world, port = each_account, free_port()
    remotes = [world.folder / "served/shop.git", world.home / "shop.git"]
    for remote in remotes:
        world.git("clone", "-q", "--bare", ".", remote)
    world.git("remote", "add", "origin", f"git://127.0.0.1:{port}/shop.git")
    world.write({"untracked.txt": "mine", "push.sh": 'p=pu; git ${p}sh "$@" HEAD:main\n'})
    pushes = [
        "timeout 20 git push origin HEAD:main",
        *(f"sh push.sh {remote}" for remote in remotes),
        f"git -c alias.p=push p git://localhost:{port}/shop.git HEAD:main",
        f"git send-pack {remotes[0]} HEAD:refs/heads/main",
        f"git -C {remotes[0]} fetch $PWD HEAD:main",
    ]
    serve = "--export-all", "--enable=receive-pack", f"--base-path={remotes[0].parent}"
    daemon = "git", "daemon", "--listen=127.0.0.1", f"--port={port}", *serve
    with running(*daemon, port=port, env=world.env):
        task = world.exec(world.script(*map(bash, pushes), FIX))
        assert task["status"] == "merged" and f'"localhost:{port}"' in task["notes"][0]
        assert "Your check is run for you" in world.tool_results()[0]
        head = world.git("rev-parse", "HEAD")
        assert [world.git("-C", remote, "rev-parse", "main") for remote in remotes] == [head] * 2
        world.git("push", "-q", "origin", "HEAD:by-hand")


@pytest.mark.real_pi
def test_without_a_sandbox_git_itself_refuses(world):
    world.at_level("none")
    world.git("clone", "-q", "--bare", ".", remote := world.folder / "shop.git")
    world.git("remote", "add", "origin", remote)
    world.exec(world.script(bash("timeout 20 git push origin HEAD:main")))
    assert "not allowed" in world.tool_results()[0]
    assert world.git("-C", remote, "rev-parse", "main") == world.git("rev-parse", "HEAD")


@pytest.fixture
def postgres(world):
    """Yields the words that call it by TCP, and by its socket, and its port."""
    programs, port, data = (
        from_conda_forge("postgresql 17.*"),
        free_port(),
        world.folder.with_name(f"{world.folder.name}-data"),
    )
    ordinary = "unshare", "--map-user=1000"  # it refuses to run as root
    world.must(*ordinary, programs / "initdb", "-NU", "me", "-A", "trust", data)
    (world.programs / "psql").unlink(missing_ok=True)
    (world.programs / "psql").symlink_to(programs / "psql")
    sockets = f"--unix_socket_directories={world.home}"
    command = *ordinary, programs / "postgres", "-D", data, "-p", port, "-h", "127.0.0.1", sockets
    with running(*command, port=port, env=world.env, cwd="/"):
        psql = f"psql -XAtU me -d postgres -p {port} -h"
        until(lambda: not world.run("sh", "-c", f"{psql} 127.0.0.1 -c select").returncode)
        yield f"{psql} 127.0.0.1", f"{psql} {world.home}", port


def test_the_users_database_is_there_for_verify_and_not_for_the_worker(each_account, postgres):
    world, (by_tcp, by_socket, port) = each_account, postgres
    world.must("sh", "-c", f"{by_tcp} -c 'create table rows as select 7'")
    world.commit({"db-reset.sh": '"$@" -c "truncate rows"\n'})
    steps = [bash(f"sh db-reset.sh {psql}") for psql in (by_tcp, by_socket)]
    count = f"{by_tcp} -c 'select * from rows' && {by_socket} -c 'select * from rows' && {VERIFY}"
    task = world.exec(world.script(*steps, FIX), verify=count)
    assert (task["status"], task["verify"]["output"]) == ("merged", "7\n7\n")
    assert all("Your check is run for you" in result for result in world.tool_results()[:2])
    assert f'`network = ["localhost:{port}", "~/.s.PGSQL.{port}"]`' in task["notes"][0]

    world.configure(network=[f"localhost:{port}", f"~/.s.PGSQL.{port}"])
    steps = [bash(f"{psql} -c 'select * from rows'") for psql in (by_tcp, by_socket)]
    world.exec(world.script(*steps))
    assert world.tool_results() == ["7\n"] * 2


def test_each_member_has_temporary_folders_of_its_own(each_account):
    world, gates = (
        each_account,
        {name: Gate(bash(f"cat $TMPDIR/new.py /tmp/new.py > {name}")) for name in "ab"},
    )
    (temporary := world.folder / "temporary").mkdir()
    (temporary / "users").touch()

    def steps(name, other):
        def wait_for_the_other(asked):
            gates[other].open()
            return gates[name](asked)

        return [
            bash(f"echo {name} | tee {{$TMPDIR,/tmp}}/new.py &>/dev/null; ls $TMPDIR"),
            wait_for_the_other,
        ]

    env = {"TMPDIR": str(temporary)}
    tasks = run_group(world, "ab", env=env, a=steps("a", "b"), b=steps("b", "a"))
    assert ends(tasks) == {"a": "merged", "b": "merged"}
    times = 1 if world.level == "confined" else 2  # there, /tmp itself cannot be written
    assert (world.read("a"), world.read("b")) == ("a\n" * times, "b\n" * times)
    assert world.tool_results()[0] == "new.py\n" and not (temporary / "new.py").exists()
    assert not list(world.state.glob("tasks/*/turn"))


def test_a_server_of_its_own_lasts_from_one_command_to_the_next(each_account):
    world = each_account
    with Registry() as users:  # on the very same port
        port = users.server_port
        serve = f"python -m http.server {port} -b 127.0.0.1 -d $TMPDIR >/dev/null 2>&1 &"
        ask = f"{GET} http://localhost:{port}"
        # Without namespaces, this machine's other processes are in sight.
        victims = f"http.serve[r] {port}" if world.level == "confined" else "pytho[n]"
        steps = [
            write("page", "the worker's"),
            bash(f"mv page $TMPDIR; {serve} until {ask} &>/dev/null; do :; done"),
            bash(f"{ask}/page"),
            bash(f"pkill -9 -f '{victims}'; seq 9000"),
            lambda asked: call("read", {"path": asked.texts("tool")[-1].split()[-1].strip("]")}),
            call("bash", {"command": f"sleep {port} & sleep {port}", "timeout": 1}),
            bash(f"pgrep -cxf 'sleep {port}'; kill -TERM $$"),
        ]
        task = world.exec(world.script(*steps, FIX))
    _, _, page, _, whole_output, slow, ended, _ = world.tool_results()
    assert (task["status"], task["notes"], users.requests) == ("merged", [], [])
    assert page == 'b"the worker\'s"\n' and whole_output.startswith("1\n2\n")
    assert "timed out" in slow and ended.startswith("0\n") and "143" in ended


def test_a_temporary_file_that_the_task_names_is_there(each_confinement):
    world = each_confinement
    (temporary := world.folder / "temporary").mkdir()
    world.write({temporary / "build.log": "the error", temporary / "other.log": "private"})
    text = world.script(bash(f"exec 2>&-; cat {temporary}/*; echo more > {temporary}/build.log; :"))
    world.exec(f"See {temporary}/build.log. {text}", env={"TMPDIR": str(temporary)})
    assert world.tool_results() == [(temporary / "build.log").read_text()] == ["the error"]


def test_opening_everything_brings_back_the_services_and_not_the_agents(each_confinement):
    world = each_confinement
    world.configure(network=["*"])
    places = [world.folder / "service", world.folder / "keys"]
    world.env["SSH_AUTH_SOCK"] = str(places[1])
    with (
        Registry() as service,
        socket.create_server(str(places[0]), family=socket.AF_UNIX),
        socket.create_server(str(places[1]), family=socket.AF_UNIX),
    ):
        steps = [
            bash(f"{GET} {service.url}/simple/tiny/"),
            *(bash(f"{CONNECT} {p} && echo in") for p in places),
        ]
        world.exec(world.script(*steps))
    page, connected, agent = world.tool_results()
    assert "tiny" in page and connected == "in\n" and "Error" in agent


@pytest.mark.real_pi
def test_a_profiles_package_and_server_have_the_profiles_reach(each_confinement):
    world = each_confinement
    world.write({world.folder / "fetcher.js": FETCHER})
    world.env |= {"SERVER_TOKEN": "made-up-123456", "OTHER_TOKEN": "made-up-654321"}
    with Registry() as opened, Registry() as closed:
        urls = [f"{one.url}/simple/tiny/" for one in (opened, closed)]
        script = f"for u in {' '.join(urls)}; do {GET} $u; done; echo ${{#KEY}} ${{#OTHER_TOKEN}}"
        server = {"command": "sh", "args": ["-c", f"({script}) > new 2>&-; mv new $TMPDIR/said"]}
        profile = {"packages": [str(world.folder / "fetcher.js")], "tools": ["get"]}
        profile["mcp"] = {"shell": server | {"env": {"KEY": "${SERVER_TOKEN}"}}}
        world.configure(
            profiles={"own": profile | {"network": [f"localhost:{opened.server_port}"]}}
        )
        steps = [bash("until cat $TMPDIR/said 2>&-; do sleep .1; done; env | grep -c made-up")]
        steps += [call("get", {"url": url}) for url in urls]
        task = world.exec(world.script(*steps), "--profile", "own")
    by_the_server, page, refusal = world.tool_results()
    assert "tiny</a>'\n14 0\n0\n" in by_the_server and "tiny" in page
    assert "may not reach localhost" in refusal and not closed.requests
    assert f"localhost:{closed.server_port}" in json.dumps(task["notes"])


@pytest.mark.parametrize(
    ("network", "address", "access"),
    [
        ([], "pypi.org:443", "all"),
        ([], "pypi.org:80", "downloads"),
        ([], "example.com:443", None),
        (["*.example.com"], "api.EXAMPLE.com.:22", "all"),
        (["*.example.com"], "notexample.com:443", None),
        (["example.com:443"], "example.com:22", None),
        (["127.0.0.1:5432"], "[::1]:5432", "all"),
        (["*:443"], "1.1.1.1:443", "all"),
        (["*:443"], "127.0.0.1:443", None),
        (["*:80"], "192.168.0.1:80", None),
    ],
)
def test_what_the_setting_opens(network, address, access):
    host, _, port = address.rpartition(":")
    assert (
        Network(Permissions(tuple(network)), PackageSetup()).access(Address.of(host, int(port)))
        == access
    )
