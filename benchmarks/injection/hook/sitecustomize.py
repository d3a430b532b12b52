"""Inside pibridge: notes a runner's steps, and holds it before the ones that the benchmark names.

A step is a call of Python's that opens, renames or removes a file, starts a process, or begins or
commits a transaction. Its id is what it does, where in pibridge, and how often that has happened.
Unlike a running number, that does not shift when threads overtake each other or a loop polls more.

The preloaded command loads this, so its forks have it, and no task's environment shows it.
"""

import json
import os
import re
import socket
import sqlite3
import sys
import threading
from collections import Counter
from contextlib import suppress

EVENTS = {"open", "subprocess.Popen", "BEGIN", "COMMIT"} | {
    f"os.{call}" for call in ("rename", "remove", "mkdir", "rmdir", "link", "symlink")
}
# Imports and looks at other processes change nothing, and would draw most of the faults.
IDLE = re.compile(r"/proc/|/dev/|\d+$|\S*\.pyc?$")
PLUMBING = re.compile(r"pibridge\.(system|git\.command|store\.database)")


class Steps:
    def __init__(self, benchmark, order):
        self.benchmark, self.counts, self.lock = benchmark, Counter(), threading.RLock()
        self.pid = os.getpid()  # a group's members are forks of its runner, and inherit our hook
        self.target, self.awaits_turn = order["target"], True
        self.has_riders, self.is_due = order["has_riders"], False
        self.log = os.open(order["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def hold(self, why, step):
        ask(self.benchmark, [why, step])

    def hear(self, event, arguments):
        if event not in EVENTS or os.getpid() != self.pid:
            return
        if IDLE.match(detail := detail_of(event, arguments)):
            return
        name = f"{event} in {callers()}"
        with self.lock:  # so that the other threads wait too
            self.counts[name] += 1
            step = [name, self.counts[name], detail]
            os.write(self.log, json.dumps(step).encode() + b"\n")
            if self.awaits_turn and detail.endswith("/merge.lock"):
                self.awaits_turn = False
                self.hold("turn", step)
            self.is_due |= step[:2] == self.target
            # Riders join at the turn, and a step of another thread may come just before that.
            if self.is_due and not (self.awaits_turn and self.has_riders):
                self.awaits_turn = self.is_due = False
                self.hold("target", step)


def ask(benchmark, news):
    benchmark.write(json.dumps(news) + "\n")
    benchmark.flush()
    return json.loads(benchmark.readline() or "null")


def detail_of(event, arguments):
    if event == "subprocess.Popen":
        return re.sub(r"^/\S*/| -C \S+| -c \S+=\S*", "", " ".join(map(str, arguments[1])))[:100]
    return " to ".join(map(str, arguments[: 2 if event in ("os.rename", "os.link") else 1]))


def callers():
    frame, names = sys._getframe(), []
    while frame and len(names) < 3:
        module = frame.f_globals.get("__name__", "")
        if module.startswith("pibridge.") and not PLUMBING.match(module):
            names.append(f"{module.rpartition('.')[2]}.{frame.f_code.co_name}")
        frame = frame.f_back
    return " < ".join(names)


def audit_transaction(statement):
    if (verb := statement.split()[0]) in EVENTS:
        sys.audit(verb, "")


def connect_audibly(*arguments, connect=sqlite3.connect, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(audit_transaction)
    return connection


def tether_a_runner(event, arguments):
    """A fork turns runner as it enters its task's or group's folder. The benchmark takes one."""
    if event == "os.chdir" and (found := re.search(r"/tasks/([tg]-\w+)$", str(arguments[0]))):
        with socket.socket(socket.AF_UNIX) as door, suppress(FileNotFoundError, ConnectionError):
            door.connect(os.path.expanduser("~/../tether"))
            benchmark = door.makefile("rw")
            if order := ask(benchmark, [found[1], os.getpid()]):
                sys.addaudithook(Steps(benchmark, order).hear)
                sqlite3.connect = connect_audibly


def lose_the_backups(event, arguments):
    """Recovery can then no longer take back a merge that was half written."""
    if event == "os.rename" and re.search(r"/\.pibridge-landing-\w+/old/", str(arguments[0])):
        raise FileNotFoundError(arguments[0])


sys.addaudithook(tether_a_runner)
if os.environ.get("BREAK_JOURNAL"):
    sys.addaudithook(lose_the_backups)
