"""A real scheduler and real machines on loopback, each with a home of its own."""

import json
import re
import shutil
import socket
import subprocess
import threading
from contextlib import suppress

from harness import PIBRIDGE, kill, processes_with_home, until

from pibridge.demo.scripted_model import provider, write_agent_dir

THERE = ("--where", "cluster")
PRICES = {"weak": 1, "mid": 5, "strong": 20, "free": 0}


class Host:
    """One that cannot see the user's checkout or home folder."""

    def __init__(self, cluster, name):
        world, self.name, self.process = cluster.world, name, None
        self.home = world.folder / "hosts" / name
        self.home.mkdir(parents=True)
        self.env = {k: v.replace(str(world.home), str(self.home)) for k, v in world.env.items()}
        self.state = self.home / world.state.relative_to(world.home)
        self.join_file, self.log = self.home / "cluster.join", self.home / "log"
        hidden = [word for folder in (world.repo, world.home) for word in ("--tmpfs", str(folder))]
        self._blinkers = [str(world.programs / "bwrap"), "--dev-bind", "/", "/", *hidden]

    def start(self, *arguments):
        self.arguments = arguments or self.arguments
        command = [*self._blinkers, PIBRIDGE, "cluster", *map(str, self.arguments)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.home,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Linux shares out the CPUs by session
            )

    def said(self):
        text = self.log.read_text()
        assert "Traceback" not in text, text
        return text

    def has_said(self, words):
        is_alive = self.process.poll() is None
        assert words in self.said() or is_alive, self.said()
        return words in self.said()

    def processes(self, word=None):
        return processes_with_home(self.home, word)

    def kill(self, word="cluster"):
        """Its `cluster` command; or with None, all that runs there."""
        kill(self.processes(word))
        until(lambda: not self.processes(word))
        if self.process and word in ("cluster", None):
            self.process.wait()

    def has_on_disk(self, text):
        """In a file, or in an object of one of its repositories."""
        found = (path for path in self.home.rglob("*") if path.is_file() and not path.is_symlink())
        contents = [path.read_bytes() for path in found]
        for repository in self.state.glob("cluster/projects/*/w/*"):
            dump = ["git", "cat-file", "--batch-all-objects", "--batch"]
            contents.append(subprocess.check_output(dump, cwd=repository, env=self.env))
        return any(text.encode() in content for content in contents)

    def add_program(self, name, script):
        (folder := self.home / "bin").mkdir(exist_ok=True)
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def jobs(self):
        return list(self.state.glob("tasks/j-*"))


class Wire:
    """The user's network: it counts what passes, and can be cut."""

    def __init__(self, port):
        self._port, self._open, self.is_cut = port, [], False
        self.sent = self.received = 0
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=200)
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", 0 if self.is_cut else self._port))
                except OSError:
                    near.close()
                    continue
                self._open += [near, far]
                for ends in ((near, far, "sent"), (far, near, "received")):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target, counter):
        with source, suppress(OSError):
            while data := source.recv(1 << 16):
                setattr(self, counter, getattr(self, counter) + len(data))
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_cut = True
        for end in self._open:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_cut = False

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


class Cluster:
    def __init__(self, world):
        world.require_sandbox()
        self.world, self.hosts, self.wire = world, {}, None
        self.scheduler = self.host("scheduler")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts.values():
            host.kill(None)
        if self.wire:
            self.wire.close()

    def __getitem__(self, name):
        return self.hosts[name]

    def host(self, name):
        self.hosts[name] = Host(self, name)
        return self.hosts[name]

    def start(self):
        scheduler, ours = self.scheduler, self.world.home / "cluster.join"
        scheduler.start("start", "--listen", "127.0.0.1:0", "--join-file", scheduler.join_file)
        until(lambda: scheduler.has_said("The scheduler is at"))
        self.port = int(re.search(r"127.0.0.1:(\d+)", scheduler.said())[1])
        self.wire = Wire(self.port)
        ours.touch(0o600)
        text = scheduler.join_file.read_text()
        ours.write_text(text.replace(f":{self.port}", f":{self.wire.port}"))
        self.world.configure(cluster="~/cluster.join")
        return self

    def prepare(self, name, models=PRICES, **env):
        host = self.host(name)
        host.env |= env
        offered = provider(self.world.model.url, {one: PRICES.get(one, 1) for one in models})
        write_agent_dir(host.home / ".pi" / "agent", {"mock": offered})
        shutil.copy(self.scheduler.join_file, host.join_file)
        return host

    def join(self, *names, slots=1, flags=(), **options):
        hosts = [self.hosts.get(name) or self.prepare(name, **options) for name in names]
        for host in hosts:
            host.start("join", host.join_file, "--name", host.name, "--slots", slots, *flags)
        until(lambda: all(host.has_said("Joined") for host in hosts), 120)
        return self

    def status(self):
        return json.loads(self.world.cli("cluster", "status", "--json").stdout)
