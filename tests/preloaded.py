"""Runs `pibridge` commands and runners in forks of a process that has imported them already.

Imports and the compiling of patterns are most of what a short command costs. Tests that are marked
`all_real` start the real program instead. Linux only.
"""

import gc
import importlib
import io
import marshal
import os
import pkgutil
import re
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ROOM = "x" * 200  # that a fork overwrites with its own command line and HOME
# A fork costs by its size, so commands with large libraries have a process of their own.
LARGE = {"serve": "pibridge.server", "chat": "pibridge.chat"}
NOT_SHARED = (*LARGE.values(), "pibridge.cluster", "pibridge.cli")
NOT_SHARED += ("pibridge.demo", "pibridge.workspace.provision.startup", "pibridge.installer.wizard")
NOT_SHARED += ("pibridge.installer.doctor.probe", "pibridge.installer.doctor.from_host")
LIBRARIES = ("git", "junitparser", "pathspec", "platformdirs", "tomlkit", "tomllib", "netrc")
LIBRARIES += ("rich.console", "rich.live", "rich.table", "ctypes", "encodings.idna")


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    stdin = stdout = returncode = None

    def __init__(self, address, words, cwd, env, streams):
        self._hears, says = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with says, _connected(address) as server, _in_memory() as order:
            order.write(marshal.dumps((list(map(str, words)), str(cwd), dict(env))))
            order.seek(0)
            socket.send_fds(server, [b"!"], [one.fileno() for one in (says, order, *streams)])
        self.pid = int(self._hears.recv(16))

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._hears], [], [], timeout)[0]:
            with self._hears:
                self.returncode = int(self._hears.recv(16))
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired("pibridge", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def forget(self):
        self._hears.close()


class Preloaded:
    def __init__(self, env, stack):
        self._env, self._stack, self._started = env | {"ROOM": ROOM}, stack, set()
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._starting = threading.Lock()
        self._address_for("")

    def _address_for(self, command):
        kind = command if command in LARGE else "shared"
        with self._starting:
            if kind not in self._started:
                self._started.add(kind)
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as orders:
                    orders.bind(str(self._folder / kind))
                    words = [sys.executable, "-P", __file__, str(orders.fileno()), ROOM]
                    server = subprocess.Popen(
                        words,
                        env=self._env,
                        stdin=subprocess.PIPE,
                        pass_fds=[orders.fileno()],
                        start_new_session=True,  # Linux shares out the CPUs by session
                    )
                    self._stack.enter_context(server)
        return str(self._folder / kind)

    def start(self, arguments, *, cwd, env, stdin, stdout, stderr):
        """Like `subprocess.Popen`. A stream is a file; input and output may also be pipes."""
        with ExitStack() as theirs:
            ours = [None, None]
            if stdin == subprocess.PIPE:
                stdin, ours[0] = _pipe()
                theirs.enter_context(stdin)
            if stdout == subprocess.PIPE:
                ours[1], stdout = _pipe()
                theirs.enter_context(stdout)
            address = self._address_for(arguments[0] if arguments else "")
            fork = Fork(address, ["pibridge", *arguments], cwd, env, (stdin, stdout, stderr))
        fork.stdin, fork.stdout = ours
        return fork

    def run(self, arguments, cwd, env, input, timeout):
        """Like `subprocess.run`."""
        with ExitStack() as stack:
            names = ("stdin", "stdout", "stderr")
            files = {name: stack.enter_context(_in_memory()) for name in names}
            files["stdin"].write(os.fsencode(input))
            files["stdin"].seek(0)
            status = self.start(arguments, cwd=cwd, env=env, **files).wait(timeout)
            for file in files.values():
                file.seek(0)
            output, errors = (os.fsdecode(files[name].read()) for name in names[1:])
        return subprocess.CompletedProcess(arguments, status, output, errors)


@contextmanager
def preloaded(env):
    with ExitStack() as stack:
        yield Preloaded(env, stack)


def _in_memory():
    return open(os.memfd_create("stream"), "w+b")


def _pipe():
    return tuple(map(open, os.pipe(), ("rb", "wb")))


@contextmanager
def _connected(address):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.connect(address)
        yield server


# What follows runs in the preloaded process.


class Patterns:
    """A fork tells of each pattern that it compiles. One that two have needed is kept for all."""

    def __init__(self, address):
        self._address, self._seen, self._compiled = address, set(), {}
        self._compile, re._compiler.compile = re._compiler.compile, self._get

    def _get(self, pattern, flags=0):
        if type(pattern) not in (str, bytes):
            return self._compile(pattern, flags)
        if (key := (pattern, int(flags))) in self._compiled:
            return self._compiled[key]
        if len(pattern) < 10_000:
            with suppress(OSError), _connected(self._address) as server:
                server.send(marshal.dumps(key), socket.MSG_DONTWAIT)
        return self._compile(pattern, flags)

    def hear(self, message):
        if (key := marshal.loads(message)) in self._seen and key not in self._compiled:
            with suppress(re.error, OverflowError, RecursionError):
                self._compiled[key] = self._compile(*key)
        self._seen.add(key)


def import_all(name, but=()):
    module = importlib.import_module(name)
    for found in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{name}."):
        if found.name not in but and not found.name.endswith(".__main__"):
            import_all(found.name, but)


def fork_runners_from(address):
    """A server has threads, so it would start a new Python for each runner."""
    from pibridge.system import detach, files

    def launch_detached(command, env, log):
        if command[:3] != [sys.executable, "-P", "-m"]:
            return really(command, env, log)
        with open(os.devnull) as nothing, open(log, "ab", opener=files.private_opener) as output:
            fork = Fork(address, command[3:], log.parent, env, (nothing, output, output))
        fork.forget()
        return fork.pid, True

    really, detach.launch_detached = detach.launch_detached, launch_detached


def serve(orders):
    """Until our input is closed."""
    gc.disable()
    address = Path(orders.getsockname())
    fork_runners_from(str(address.with_name("shared")))
    for package in ("pibridge", "pibridge.installer"):  # which lies apart, in a checkout
        import_all(package, but={*NOT_SHARED} - {LARGE.get(address.name)})
    for name in LIBRARIES:
        importlib.import_module(name)
    patterns, running = Patterns(str(address)), {}
    while 0 not in (ready := select.select([0, orders, *running], [], [])[0]):
        for ended in running.keys() & ready:
            pid, says = running.pop(ended)
            tell(says, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os.close(says)
            os.close(ended)
        if orders not in ready:
            continue
        message, descriptors, _, _ = socket.recv_fds(orders, 1 << 16, 5)
        if not descriptors:
            patterns.hear(message)
            continue
        says, order, *streams = descriptors
        gc.freeze()
        if not (pid := os.fork()):
            orders.close()
            run_order(order, streams, says, others=[*running, *(s for _, s in running.values())])
        running[os.pidfd_open(pid)] = pid, says
        for descriptor in (order, *streams):
            os.close(descriptor)


def tell(says, number):
    with suppress(OSError):  # nobody waits for a runner
        os.write(says, b"%d" % number)


def run_order(order, streams, says, others):
    status = 1
    try:
        gc.enable()
        with open(order, "rb") as file:
            sys.argv, cwd, env = marshal.load(file)
        take_streams(streams)
        show(CMDLINE, sys.argv)
        show(ENVIRON, [f"HOME={env['HOME']}"])  # by which a world knows its processes
        is_command = sys.argv[0] == "pibridge"
        if not is_command:
            os.setsid()
        tell(says, os.getpid())
        for descriptor in (says, *others):
            os.close(descriptor)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        if is_command:
            importlib.import_module("pibridge.cli").main()
        else:
            runpy.run_module(sys.argv[0], run_name="__main__")
        status = 0
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def take_streams(descriptors):
    """The old objects remember what kind of file they had."""
    for standard, name in enumerate(("stdin", "stdout", "stderr")):
        os.dup2(descriptors[standard], standard)
        os.close(descriptors[standard])
        file = open(standard, "wb" if standard else "rb", closefd=False)  # noqa: SIM115
        old = getattr(sys, name)
        setattr(sys, name, io.TextIOWrapper(file, old.encoding, old.errors, "\n", standard == 2))


CMDLINE, ENVIRON = slice(45, 47), slice(47, 49)  # where /proc/self/stat gives their addresses


def show(field, words):
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[field])
    text = os.fsencode("\0".join(words))[: end - start - 1]
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(text.ljust(end - start, b"\0"))


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
