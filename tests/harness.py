"""A scratch machine for one test: a HOME, a repository, Pi, and a scripted model."""

import json
import os
import pkgutil
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import plain_workspace
import psutil
import pytest
import tomlkit
from preloaded import CONSTANTS

from pibridge.demo.scripted_model import ScriptedModel, edit, provider, say, write_agent_dir
from pibridge.model.run import RUNNER
from pibridge.system.processes import having

PIBRIDGE = str(Path(sys.executable).with_name("pibridge"))
BUGGY = "def add(a, b):\n    return a - b\n"
FIXED = "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
VERIFY = "python -c 'import test_calc; test_calc.test_add()'"
FIX = edit("calc.py", "a - b", "a + b")
WRONG = edit("calc.py", "a - b", "a * b")
LADDER = ["mock/weak", "mock/mid", "mock/strong"]
# Bubblewrap as it was before 0.11.
OLD_BUBBLEWRAP = """#!/bin/sh
for word; do case $word in
  --) break;;
  --help) {real} --help | grep -v overlay; exit;;
  --*overlay*) echo "bwrap: Unknown option $word" >&2; exit 1;;
esac; done
exec {real} "$@"
"""
# And as it is on a stock Ubuntu.
REFUSED_BUBBLEWRAP = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"
# What a download needs from the real environment: where packages come from, and whom to trust.
NETWORK = r"(?i)proxy|cert|ca_bundle|^(pip|uv|npm_config)_.*(index|registry)"


def network_env():
    return {name: value for name, value in os.environ.items() if re.search(NETWORK, name)}


def missing(what):
    """Skip for want of a program, except in CI, which must have it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def trail(task):
    return [f"{attempt['model']} {attempt['status']}" for attempt in task["attempts"]]


def unused_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{unused.getsockname()[1]}"


def until(condition, seconds=60):
    """Looks less often the longer a look takes, to leave the CPU to what it waits for."""
    deadline = (began := time.monotonic()) + seconds
    while not (value := condition()):
        now = time.monotonic()
        assert now < deadline, f"still not so after {seconds} s"
        time.sleep(min(0.02 + 2 * (now - began), 0.3))
        began = time.monotonic()
    return value


def processes_with_home(home, word=None):
    """With `word`, only those that have it on their command line."""
    found = []
    for process, value in having("HOME", str(home)):
        with suppress(psutil.Error):
            if value == str(home) and (word is None or word in process.cmdline()):
                found.append(process)
    return found


def is_running(process):
    """Its locks are held until its last thread has gone."""
    with suppress(psutil.Error):
        has_ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not has_ended
    return False


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    until(lambda: not any(map(is_running, processes)))


class Gate:
    """A step that keeps the model from answering until the test opens it."""

    def __init__(self, then=None):
        self.then = then or say("Done.")
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, asked):
        self.reached.set()
        self.opened.wait(120)
        return self.then

    def wait(self):
        assert self.reached.wait(90), "the worker never got this far"

    def open(self):
        self.opened.set()


class World:
    """Models: mock/weak (the default), mock/mid, mock/strong, mock/free and local-mock/tiny."""

    has_namespaces = True  # or the tests that need them are skipped, even in CI

    def __init__(self, folder, programs, compile_cache, preloaded=None):
        self.folder, self.programs, self.preloaded = folder, programs, preloaded
        self.home, self.repo = folder / "home", folder / "repo"
        self.signals = folder / "signals"
        self.agent = self.home / ".pi" / "agent"
        self.config = self.home / ".config" / "pibridge" / "config.toml"
        self.state = self.home / ".local" / "state" / "pibridge" / "state"
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{programs}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "XDG_STATE_HOME": str(self.home / ".local" / "state"),
            "XDG_DATA_HOME": str(self.home / ".local" / "share"),
            "GIT_CONFIG_NOSYSTEM": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PI_OFFLINE": "1",
            "PI_TELEMETRY": "0",
            # No port 0 is ever asked, so `setup` finds none of this machine's own model servers.
            "OLLAMA_HOST": ":0",
            "LLAMA_ARG_PORT": "0",
            "LMSTUDIO_BASE_URL": ":0",
            "NODE_COMPILE_CACHE": str(compile_cache),
        }
        self.asked, self.scripts, self.settings = [], {}, {}
        self.level = None
        self.model = ScriptedModel(self._reply)

    def __enter__(self):
        self.model.__enter__()
        self.providers = {
            "mock": provider(self.model.url, {"weak": 1, "mid": 5, "strong": 20, "free": 0}),
            "local-mock": provider(self.model.url, {"tiny": 0}),
        }
        write_agent_dir(self.agent, self.providers)
        self.repo.mkdir()
        self.signals.mkdir()
        if not self.has_namespaces:
            self.add_program("bwrap", REFUSED_BUBBLEWRAP)
        self.git("init", "-q", "-b", "main", "--template=")
        for name in ("hooks", "info"):
            (self.repo / ".git" / name).mkdir()
        self.commit({"calc.py": BUGGY, "test_calc.py": TEST, "NOTES.md": "notes\n"})
        return self

    def __exit__(self, *_):
        self.let_runners_finish()
        self.kill_all()
        self.model.__exit__()

    # The model

    def script(self, *steps, **by_model):
        """A task text that makes the model take these steps after each user message.

        A step is a reply, or a function from the request to one. `strong=[...]` gives that model
        steps of its own.
        """
        if plain_workspace.VARIABLE in self.env:  # where git would fail, and perhaps unnoticed
            assert not re.search(r"\bgit ", str([steps, by_model])), "mark it `real_workspace`"
        name = f"[script {len(self.scripts)}]"
        self.scripts[name] = {None: steps, **by_model}
        return f"Do the work {name}"

    def _reply(self, asked):
        self.asked.append(asked)
        names = re.findall(r"\[script \d+\]", "\n".join(asked.texts("user")))
        by_model = self.scripts[names[-1]] if names else {None: ()}
        steps = by_model.get(asked.model, by_model[None])
        step = steps[asked.step] if asked.step < len(steps) else say("Done.")
        return step(asked) if callable(step) else step

    def tool_results(self):
        return self.asked[-1].texts("tool")

    # The machine

    def run(self, *command, cwd=None, env=None, input="", timeout=180):
        return subprocess.run(
            [str(word) for word in command],
            cwd=cwd or self.repo,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )

    def must(self, *command, **options):
        done = self.run(*command, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.rstrip("\n")

    def git(self, *arguments, **options):
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.invalid"]
        return self.must("git", *identity, "-c", "maintenance.auto=false", *arguments, **options)

    def write(self, files):
        for name, content in files.items():
            (self.repo / name).parent.mkdir(parents=True, exist_ok=True)
            (self.repo / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )

    def read(self, name):
        return (self.repo / name).read_bytes().decode()

    def name_the_user(self):
        """The identity that `merge=commit` needs."""
        self.git("config", "user.name", "The User")
        self.git("config", "user.email", "user@example.invalid")

    def commit(self, files):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change files")

    def configure(self, **settings):
        self.settings |= settings
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.config.write_text(tomlkit.dumps(self.settings))

    def pause(self, name):
        """A shell command that waits until the test calls `resume`."""
        flag = self.signals / name
        return f"touch {flag}.reached; until [ -e {flag} ]; do sleep .05; done"

    def pause_worker(self, name):
        """The same for a worker, whose temporary folders are its own."""
        self.configure(writable=[str(self.signals)])
        return self.pause(name)

    def paused(self, name):
        until((self.signals / f"{name}.reached").exists)

    def resume(self, name):
        (self.signals / name).touch()

    def require(self, program):
        """Put a program of this machine on the world's PATH."""
        if shutil.which(program, path=self.env["PATH"]):
            return
        search = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])
        found = shutil.which(program, path=search) or missing(program)
        (self.folder / "bin").mkdir(exist_ok=True)
        (self.folder / "bin" / program).symlink_to(found)
        self.env["PATH"] += f":{self.folder / 'bin'}"

    def require_sandbox(self):
        if not self.has_namespaces:
            pytest.skip("needs namespaces")
        bwrap = self.programs / "bwrap"
        if not bwrap.exists() or self.run(bwrap, "--ro-bind", "/", "/", "true").returncode:
            missing("a sandbox")

    def without_landlock(self):
        if not self.preloaded:
            pytest.skip("only the forks of Linux can be given another constant")
        self.set_constant("pibridge.workspace.sandbox.in_place.landlock._OLDEST_VERSION", 99)

    def at_level(self, level):
        """From here on, a task that ran at any other level fails the test."""
        self.level = level
        self.env.pop(plain_workspace.VARIABLE, None)
        self.configure(sandbox="off" if level == "none" else "require")
        if level == "confined":
            self.add_program("bwrap", REFUSED_BUBBLEWRAP)
        elif level != "none":
            self.require_sandbox()
        if level == "copy":
            self.add_program("bwrap", OLD_BUBBLEWRAP.format(real=self.programs / "bwrap"))

    @contextmanager
    def with_stand_ins(self):
        """For tasks that only set the scene: replay.py in a plain workspace, in any test."""
        before = self.env
        self.env = before | ({plain_workspace.VARIABLE: "1"} if self.preloaded else {})
        try:
            yield
        finally:
            self.env = before

    def set_constant(self, constant, value):
        """Change a constant of pibridge's, unless it runs as installed. Returns its value."""
        if not self.preloaded:
            return pkgutil.resolve_name(constant)
        self.env[CONSTANTS] = json.dumps(
            json.loads(self.env.get(CONSTANTS, "{}")) | {constant: value}
        )
        return value

    def add_program(self, name, script):
        """Put a script at the front of the world's PATH."""
        (folder := self.folder / "first").mkdir(exist_ok=True)
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
        self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def processes(self, word=None):
        """The processes that this world started: nothing else has its HOME."""
        return processes_with_home(self.home, word)

    def kill_all(self):
        kill(self.processes())

    def let_runners_finish(self):
        """One that is only tidying up after its task will serve the next test, if it is spared."""
        live = "SELECT 1 FROM tasks WHERE ended_at IS NULL"
        deadline = time.monotonic() + 0.5
        with suppress(sqlite3.Error):
            if self.preloaded and self.processes(RUNNER) and not self.stored(live, timeout=0.1):
                while self.processes(RUNNER) and time.monotonic() < deadline:
                    time.sleep(0.01)

    def checkout_state(self):
        """The checkout's files, index, HEAD, stash and config, byte for byte."""
        # .git is not entered: a runner may still be removing its journal there.
        top = [path for path in self.repo.iterdir() if path.name != ".git"]
        below = [path for one in top if not one.is_symlink() for path in one.rglob("*")]
        files = {
            str(path.relative_to(self.repo)): (
                path.lstat().st_mode,
                os.readlink(path) if path.is_symlink() else path.read_bytes(),
            )
            for path in top + below
            if path.is_symlink() or path.is_file()
        }
        return files, self.git_state()

    def git_state(self):
        kept = [self.repo / ".git" / name for name in ("index", "HEAD", "config")]
        refs = self.git("for-each-ref", "refs/heads", "refs/stash", "refs/tags")
        return [path.read_bytes() if path.exists() else None for path in kept], refs

    # pibridge

    def cli(self, *arguments, cwd=None, env=None, input="", timeout=180):
        cwd, env = cwd or self.repo, self.env | (env or {})
        if self.preloaded and "PYTHONPATH" not in env:
            done = self.preloaded.run(arguments, cwd, env, input, timeout)
        else:
            done = self.run(PIBRIDGE, *arguments, cwd=cwd, env=env, input=input, timeout=timeout)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def spawn(self, *arguments, cwd=None, env=None, **streams):
        """Start a command that goes on running. It needs `stdin`, `stdout` and `stderr`."""
        cwd, env = cwd or self.repo, self.env | (env or {})
        if self.preloaded and "PYTHONPATH" not in env:
            return self.preloaded.start(arguments, cwd=cwd, env=env, **streams)
        return subprocess.Popen([PIBRIDGE, *arguments], cwd=cwd, env=env, **streams)

    def json(self, *arguments, **options):
        done = self.cli(*arguments, "--json", **options)
        assert done.stdout, done.stderr
        data = json.loads(done.stdout)
        if self.level and isinstance(data, dict):
            assert data.get("workspace") in (self.level, None), data
        return data

    def exec(self, task, *flags, verify=VERIFY, **options):
        return self.json("exec", task, *(["--verify", verify] if verify else []), *flags, **options)

    def start(self, task, *flags, **options):
        return self.exec(task, "--async", *flags, **options)["id"]

    def result(self, *ids):
        return self.json("result", *ids, "--wait", "150s")

    def status(self, task_id):
        return self.json("result", task_id)["status"]

    def stored(self, query, timeout=60):
        with closing(sqlite3.connect(self.state / "tasks.sqlite", timeout=timeout)) as store:
            return store.execute(query).fetchall()

    def kill_runner(self, task_id):
        kill([self.runner(task_id)])

    def runner(self, task_id):
        found = []
        for process in self.processes():
            with suppress(psutil.Error):
                if {RUNNER, task_id} <= set(process.cmdline()):
                    found.append(process)
        return found[0] if found else None
