"""Runs `pibridge` commands and runners in forks of a process that has imported them already.

Imports, and the first touch of each page after a fork, are most of what a short command costs. So a
fork that has left nothing behind is kept for the next command. Each still has a process to itself,
which a test can stop or kill. Tests that are marked `all_real` start the real program. Linux only.
"""

import ctypes
import functools
import gc
import importlib
import io
import json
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
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import plain_workspace

ROOM = "x" * 200  # that a fork overwrites with its own command line and HOME
# A fork costs by its size, so commands with large libraries have a process of their own.
LARGE = {"serve": "pibridge.server", "chat": "pibridge.chat"}
NOT_SHARED = (*LARGE.values(), "pibridge.cluster", "pibridge.cli")
NOT_SHARED += ("pibridge.demo", "pibridge.workspace.provision.startup", "pibridge.installer.wizard")
NOT_SHARED += ("pibridge.installer.doctor.probe", "pibridge.installer.doctor.from_host")
LIBRARIES = ("git", "junitparser", "pathspec", "platformdirs", "tomlkit", "tomllib", "netrc")
LIBRARIES += ("rich.console", "rich.live", "rich.table", "encodings.idna")
CONSTANTS = "CHANGED_CONSTANTS"  # a variable, with the constants that a test has changed
IDLE = "idle fork"  # its command line
CACHE = type(functools.cache(int))
LIBC, SET_CHILD_SUBREAPER = ctypes.CDLL(None) if sys.platform == "linux" else None, 36


class Order(NamedTuple):
    words: list
    cwd: str
    env: dict
    may_reuse: bool  # not if signals are to be sent to it, which might reach the next command


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    stdin = stdout = returncode = None

    def __init__(self, address, order, streams):
        self._hears, says = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with says, _connected(address) as server, tempfile.TemporaryFile() as file:
            file.write(marshal.dumps(tuple(order)))
            file.seek(0)
            descriptors = [one.fileno() for one in (says, file, *streams)]
            socket.send_fds(server, [b"%d" % order.may_reuse], descriptors)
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
    def __init__(self, env, stack, reuses):
        self._env, self._stack, self._started = env | {"ROOM": ROOM}, stack, set()
        self._reuses = reuses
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
                    words = [sys.executable, __file__, str(orders.fileno()), "y" * self._reuses]
                    server = subprocess.Popen(
                        [*words, ROOM],
                        env=self._env,
                        stdin=subprocess.PIPE,
                        pass_fds=[orders.fileno()],
                        start_new_session=True,  # Linux shares out the CPUs by session
                    )
                    self._stack.enter_context(server)
        return str(self._folder / kind)

    def starting_runners(self):
        """For a test that calls the supervisor in its own process."""
        return runners_started_by(self._address_for(""), self._reuses)

    def start(self, arguments, *, cwd, env, stdin, stdout, stderr, may_reuse=False):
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
            order = Order(["pibridge", *map(str, arguments)], str(cwd), dict(env), may_reuse)
            fork = Fork(address, order, (stdin, stdout, stderr))
        fork.stdin, fork.stdout = ours
        return fork

    def run(self, arguments, cwd, env, input, timeout):
        """Like `subprocess.run`."""
        with ExitStack() as stack:
            names = ("stdin", "stdout", "stderr")
            files = {name: stack.enter_context(tempfile.TemporaryFile()) for name in names}
            files["stdin"].write(os.fsencode(input))
            files["stdin"].seek(0)
            fork = self.start(arguments, cwd=cwd, env=env, may_reuse=self._reuses, **files)
            status = fork.wait(timeout)
            for file in files.values():
                file.seek(0)
            output, errors = (os.fsdecode(files[name].read()) for name in names[1:])
        return subprocess.CompletedProcess(arguments, status, output, errors)


@contextmanager
def preloaded(env, *, reuses=False):
    with ExitStack() as stack:
        yield Preloaded(env, stack, reuses)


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


@contextmanager
def runners_started_by(address, may_reuse):
    """A process that does not fork would start a new Python for each runner."""
    from pibridge.runner import group_scheduler
    from pibridge.system import detach, files, processes

    really_launch, really_is = detach.launch_detached, processes.is_starting
    started = {}  # by process id

    def launch_detached(command, env, log):
        if command[:3] != [sys.executable, "-P", "-m"]:
            return really_launch(command, env, log)
        order = Order(command[3:], str(log.parent), dict(env), may_reuse)
        with open(os.devnull) as nothing, open(log, "ab", opener=files.private_opener) as output:
            fork = Fork(address, order, (nothing, output, output))
        if earlier := started.get(fork.pid):
            earlier.forget()
        started[fork.pid] = fork
        return fork.pid, True

    def is_starting(pid, launched):
        """A fork that waits for its next command stands for a process that has exited."""
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(IDLE.encode()):
                return False
        return really_is(pid, launched)

    def is_still_a_member(pid, launched):
        """A group counts its processes, and one may have gone on to another command."""
        return started[pid].poll() is None if pid in started else really_is(pid, launched)

    with (
        patch.object(detach, "launch_detached", launch_detached),
        patch.object(processes, "is_starting", is_starting),
        patch.object(group_scheduler, "processes", SimpleNamespace(is_starting=is_still_a_member)),
    ):
        try:
            yield
        finally:
            for fork in started.values():
                fork.forget()


class Child:
    """A fork, as the preloaded process knows it. It is sent orders, and answers with statuses."""

    def __init__(self, work):
        self.line, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.says = None  # to whoever waits for its present order
        gc.freeze()
        if not (pid := os.fork()):
            os.closerange(3, theirs.fileno())
            os.closerange(theirs.fileno() + 1, 1 << 16)
            work(theirs)
        self.pid = pid
        theirs.close()

    def take(self, descriptors):
        """False if it has died. It answers once it shows the order's command line."""
        try:
            socket.send_fds(self.line, [b"!"], descriptors[1:])
            if not self.line.recv(16):
                return False
        except ConnectionError:
            return False
        self.says, *others = descriptors
        tell(self.says, self.pid)
        for descriptor in others:
            os.close(descriptor)
        return True

    def report(self, status):
        if self.says is not None:
            tell(self.says, status)
            os.close(self.says)
        self.says = None


def serve(orders, reuses):
    """Until our input is closed."""
    gc.disable()
    address = Path(orders.getsockname())
    for package in ("pibridge", "pibridge.installer"):  # which lies apart, in a checkout
        import_all(package, but={*NOT_SHARED} - {LARGE.get(address.name)})
    for name in LIBRARIES:
        importlib.import_module(name)
    patterns, children, idle = Patterns(str(address)), [], []

    def work(line):
        take_orders(line, str(address.with_name("shared")), reuses)

    while True:
        watched = [child.line for child in children]
        if 0 in (ready := select.select([0, orders, *watched], [], [])[0]):
            return
        for child in [one for one in children if one.line in ready]:
            with suppress(ConnectionError):  # it was killed with an order unread
                if status := child.line.recv(16):
                    child.report(int(status))
                    idle.append(child)
                    continue
            child.report(os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1]))
            children.remove(child)
            idle = [one for one in idle if one is not child]
            child.line.close()
        if orders in ready:
            message, descriptors, _, _ = socket.recv_fds(orders, 1 << 16, 5)
            if not descriptors:
                patterns.hear(message)
            elif not (idle and int(message) and idle.pop().take(descriptors)):
                children.append(child := Child(work))
                if not child.take(descriptors):
                    for descriptor in descriptors:  # whoever ordered it then fails
                        os.close(descriptor)


def tell(says, number):
    with suppress(OSError):  # nobody waits for a runner
        os.write(says, b"%d" % number)


# What follows runs in a fork.


def take_orders(line, address, reuses):
    status = 1
    try:
        gc.enable()
        while descriptors := socket.recv_fds(line, 1, 4)[1]:
            order = begin(*descriptors)
            line.send(b"!")
            with (
                runners_started_by(address, reuses),
                plain_workspace.if_asked_for(),
                changed_constants(),
            ):
                status = carry_out(order)
            if not order.may_reuse or not tidy_up():
                break
            line.send(b"%d" % status)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def begin(file, *streams):
    with open(file, "rb") as opened:
        order = Order(*marshal.load(opened))
    take_streams(streams)
    sys.argv = order.words
    os.chdir(order.cwd)
    show(CMDLINE, order.words)
    show(ENVIRON, [f"HOME={order.env['HOME']}"])  # by which a world knows its processes
    if (order.may_reuse or order.words[0] != "pibridge") and os.getsid(0) != os.getpid():
        os.setsid()
    os.environ.clear()
    os.environ.update(order.env)
    if order.may_reuse:
        gc.freeze = lambda: None  # garbage may hold a file open
        sys.modules["pibridge.runner.fork"]._can_fork = lambda: False
    return order


@contextmanager
def changed_constants():
    with ExitStack() as stack:
        for name, value in json.loads(os.environ.get(CONSTANTS, "{}")).items():
            stack.enter_context(patch(name, value))
        yield


def carry_out(order):
    try:
        if order.words[0] == "pibridge":
            importlib.import_module("pibridge.cli").main()
        else:
            runpy.run_module(order.words[0], run_name="__main__")
        return 0
    except SystemExit as ending:
        return int(ending.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        return 1
    finally:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()


def tidy_up():
    """Forget the last order. False if something of it is left, which only an exit would end."""
    from pibridge.workspace import workspace

    for cache in caches(len(sys.modules)):
        cache.cache_clear()
    workspace._tidying.clear()
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    LIBC.prctl(SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    for thread in threading.enumerate()[1:]:
        thread.join(0.02)
    if has_files_open():
        gc.collect()
    if threading.active_count() > 1 or has_files_open() or has_children():
        return False
    take_streams([os.open(os.devnull, os.O_RDWR) for _ in range(3)])
    os.chdir("/")
    show(CMDLINE, [IDLE])
    show(ENVIRON, [])
    return True


@functools.cache
def caches(modules_so_far):
    ours = [module for name, module in sys.modules.items() if name.startswith("pibridge.")]
    return {value for module in ours for value in vars(module).values() if type(value) is CACHE}


def has_files_open():
    return len(os.listdir("/proc/self/fd")) > 5  # the streams, the line, and this listing


def has_children():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        return True
    return False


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
    serve(socket.socket(fileno=int(sys.argv[1])), bool(sys.argv[2]))
