"""Runs `pibridge` commands in forks of one process that has imported the package already.

Imports are most of what a short command costs. Tests that are marked `all_real` start the real
program instead. Linux only.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOM = "x" * 200  # that a fork overwrites with its own command line and HOME


@contextmanager
def preloaded(env):
    """Yields a function like `subprocess.run`, for the arguments of `pibridge`."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def run(arguments, cwd, env, input, timeout):
        with ExitStack() as stack:
            streams = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(4)]
            order = json.dumps([list(map(str, arguments)), str(cwd), env])
            for stream, text in ((streams[0], input), (streams[3], order)):
                stream.write(os.fsencode(text))
                stream.seek(0)
            hears, says = map(stack.enter_context, socket.socketpair())
            socket.send_fds(ours, [b"!"], [one.fileno() for one in (*streams, says)])
            says.close()
            hears.settimeout(timeout)
            status = int(hears.recv(8))
            for stream in streams:
                stream.seek(0)
            output, errors = (os.fsdecode(stream.read()) for stream in streams[1:3])
        return subprocess.CompletedProcess(arguments, status, output, errors)

    command = [sys.executable, "-P", __file__, ROOM]
    with subprocess.Popen(command, stdin=theirs, env=env | {"ROOM": ROOM}), ours, theirs:
        yield run


def serve():
    import gc

    import git  # noqa: F401
    import pathspec  # noqa: F401
    import platformdirs  # noqa: F401

    import pibridge.runner.main  # noqa: F401
    from pibridge.cli import cli

    for name in ("exec", "status", "diff", "gc"):
        cli.get_command(None, name)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(orders, 1, 5)[1]:
        if not os.fork():
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            run_command(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def run_command(input, output, errors, order, says):
    from pibridge.cli import main

    status = 1
    try:
        for standard, descriptor in enumerate((input, output, errors)):
            os.dup2(descriptor, standard)
        with open(order) as file:
            arguments, cwd, env = json.load(file)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(env)
        show_home(env["HOME"])
        sys.argv = ["pibridge", *arguments]
        main()
    except SystemExit as ending:
        status = int(ending.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.write(says, b"%d" % status)
        os._exit(status)


def show_home(home):
    """A world knows its processes by the HOME that /proc shows."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(os.fsencode(f"HOME={home}").ljust(end - start, b"\0")[: end - start])


if __name__ == "__main__":
    serve()
