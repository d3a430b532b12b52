"""What a release stored and promised: `python tests/promises/releases.py COMMIT` records both.

`COMMIT.json` is a home folder and a repository as that release left them, with this machine's
paths taken out. `COMMIT.txt` lists its interface. `reviewed/COMMIT.json` has tasks that were
followed up, committed and undone, with what that release reported of them. None is ever edited.
"""

import io
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from group_kit import run_group  # noqa: E402
from harness import FIX, PIBRIDGE, WRONG, World, until  # noqa: E402
from merge_faults import FAULT, KILL  # noqa: E402
from programs import link_programs, provide_pi  # noqa: E402
from review_kit import LINES, adds, follow_up, line, task  # noqa: E402

from pibridge.demo.scripted_model import bash, say, write  # noqa: E402

USERS_FILES = {
    ".codex/config.toml": '# mine\r\nmodel = "m"\r\n',
    ".config/zed/settings.json": '{\n\t// mine\n\t"theme": "One",\n}\n',
}
STORE = "home/.local/state/pibridge/state/tasks.sqlite"
KEPT = (
    *("repo/[!.]*", "repo/.git/pibridge/.*/**/*", "repo/.git/pibridge/*/*"),
    *("home/.agents/**/*", "home/.codex/*"),
    *("home/.config/**/*", "home/.local/state/pibridge/state/installer/**/*"),
    "home/.local/state/pibridge/state/tasks/**/*",
)


def unpack(commit, folder):
    """Put that commit's package in `folder`. Return whether the repository has its history."""
    command = ["git", "-C", HERE.parents[1], "archive", commit, "pibridge", "installer", "skills"]
    archived = subprocess.run(command, capture_output=True)
    if not archived.returncode:
        with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
            archive.extractall(folder, filter="data")
        for name in ("installer", "skills"):
            (folder / name).rename(folder / "pibridge" / name)
    return not archived.returncode


def places(world):
    return {"{PROGRAMS}": world.programs, "{WORLD}": world.folder, "{PIBRIDGE}": PIBRIDGE}


def restore(world, commit):
    """Give the world what that release left, and return the ids of its tasks by their names."""
    text = (HERE / f"{commit}.json").read_text(encoding="ascii")
    for name, place in places(world).items():
        text = text.replace(name, str(place))
    saved = json.loads(text)
    world.must("git", "fast-import", "--force", "--quiet", input=saved["git"])
    world.git("reset", "-q", "--hard")
    for name in world.git("ls-files").split():
        (world.repo / name).unlink()
    for name, content in saved["files"].items():
        (world.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (world.folder / name).write_bytes(os.fsencode(content))
    with closing(sqlite3.connect(world.folder / STORE)) as store, store:
        store.executescript(saved["schema"])
        for table, rows in saved["rows"].items():
            for row in rows:
                values = [v["blob"].encode() if isinstance(v, dict) else v for v in row]
                store.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", values)
    return saved["tasks"]


def interface(world, tasks):
    """The declared names, and the JSON keys and exit statuses of commands on these tasks."""
    found = set(world.must(sys.executable, "-P", HERE / "declared.py").splitlines())
    for name, task_id in tasks.items():
        found.add(f"exit result {name} {world.cli('result', task_id).returncode}")
    found.add(f"exit result unknown {world.cli('result', 't-000000').returncode}")
    commands = [["status"], ["log", tasks["merged"]], ["stats"], ["profiles"], ["doctor"]]
    for command in (*commands, ["gc", "--dry-run"], ["uninstall", "--dry-run"]):
        printed = world.cli(*command, "--json").stdout
        found |= {f"json {command[0]} {key}" for key in keys_of(json.loads(printed))}
    return found


def keys_of(value):
    if isinstance(value, list):
        return {f"[]{key}" for item in value for key in keys_of(item)}
    if isinstance(value, dict):
        return {f".{key}{below}" for key, item in value.items() for below in ("", *keys_of(item))}
    return set()


def use(world, release):
    """Leave a task in each kind of state, and the hosts set up."""
    for name, text in USERS_FILES.items():
        (world.home / name).parent.mkdir(parents=True, exist_ok=True)
        (world.home / name).write_bytes(text.encode())
    world.configure(sandbox="off", escalation=["mock/weak"], models={"best": "mock/strong"})
    world.must(PIBRIDGE, "setup", "--host", "codex", "--host", "zed", "--scope", "global")
    tasks = {
        "failed": world.exec(world.script(WRONG)),
        "held": world.exec(world.script(FIX), "--merge", "hold"),
        "answered": world.exec(world.script(say("It subtracts.")), "--mode", "explore"),
        "merged": world.exec(
            world.script(write("merged.txt", "x\n")), "--merge=hold", verify="true"
        ),
    }
    world.write({"draft.txt": "mine\n"})  # so that the merge needs trees of its own for `undo`
    assert world.json("merge", tasks["merged"]["id"])["status"] == "merged"
    (release / "sitecustomize.py").write_text(FAULT.format(at=3, fault=KILL))  # after one file
    change = bash("echo more >> NOTES.md; echo new > new.txt")
    cut_short = world.start(world.script(change), verify="test -e new.txt")
    until(lambda: not world.processes())
    (release / "sitecustomize.py").unlink()
    return {name: task["id"] for name, task in tasks.items()} | {"cut short": cut_short}


def review(world):
    """Leave tasks with a past: several rounds, parts, commits, refusals and a group."""
    world.configure(sandbox="off")
    world.name_the_user()
    world.commit({"big.txt": LINES})
    tasks = {
        "held": adds(world, "held", hold=True),
        "followed up": task(world, line(1, "first")),
        "in part": adds(world, "taken", "left", hold=True),
        "committed": adds(world, "committed"),
        "undone": adds(world, "undone"),
        "refused": task(world, line(20, "theirs")),
        "guard": task(world, write("guard", ""), verify="test ! -e held"),
    }
    follow_up(world, tasks["followed up"], line(10, "second"))
    world.json("merge", tasks["in part"], "--only", "taken", "--verify", "test -e taken")
    world.json("commit", tasks["committed"])
    world.json("undo", tasks["undone"])
    world.write({"big.txt": world.read("big.txt").replace("theirs", "mine")})
    assert world.cli("undo", tasks["refused"]).returncode == 1
    tasks["group"] = run_group(world, ["a", "b", "c"], b=[write("wrong", "")])[0]["group"]
    until(lambda: not world.processes())
    return tasks | {"listing": world.json("status")}


def save(world, tasks):
    paths = (path for pattern in KEPT for path in sorted(world.folder.glob(pattern)))
    files = {str(p.relative_to(world.folder)): content_of(p) for p in paths if p.is_file()}
    with closing(sqlite3.connect(world.folder / STORE)) as store:
        ours = "FROM sqlite_master WHERE name NOT LIKE 'sqlite%'"
        schema = [statement for (statement,) in store.execute(f"SELECT sql {ours}")]
        schema += [f"PRAGMA user_version = {store.execute('PRAGMA user_version').fetchone()[0]}"]
        rows = {
            table: [
                [{"blob": v.decode()} if isinstance(v, bytes) else v for v in row]
                for row in store.execute(f"SELECT * FROM {table}")
            ]
            for (table,) in store.execute(f"SELECT name {ours} AND type = 'table'").fetchall()
        }
    refs = world.git("for-each-ref", "--format=%(refname)").split()
    git = world.run("git", "fast-export", *refs).stdout
    saved = {"tasks": tasks, "git": git, "schema": ";".join(schema), "rows": rows, "files": files}
    text = json.dumps(saved, indent=1) + "\n"
    for name, place in places(world).items():
        text = text.replace(str(place), name)
    return text


def content_of(path):
    """Pi's conversation goes without its system prompt, which is Pi's own text."""
    lines = os.fsdecode(path.read_bytes()).splitlines(keepends=True)
    if path.name != "session.jsonl":
        return "".join(lines)
    entries = [json.loads(line) for line in lines]
    for entry in entries:
        if entry.get("message", {}).get("role") == "system":
            entry["message"] = {"role": "system", "content": ""}
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def record(commit, folder):
    for name in ("release", "programs", "world", "reviewed"):
        (folder / name).mkdir()
    assert unpack(commit, folder / "release")
    machine = link_programs(folder / "programs"), folder / "cache"
    with World(folder / "reviewed", *machine) as world:
        world.env["PYTHONPATH"] = str(folder / "release")
        (HERE / "reviewed" / f"{commit}.json").write_text(save(world, review(world)))
    with World(folder / "world", *machine) as world:
        world.env["PYTHONPATH"] = str(folder / "release")
        tasks = use(world, folder / "release")
        (HERE / f"{commit}.json").write_text(save(world, tasks))
        (HERE / f"{commit}.txt").write_text("\n".join(sorted(interface(world, tasks))) + "\n")


if __name__ == "__main__":
    provide_pi()
    with tempfile.TemporaryDirectory(prefix="pibridge-") as scratch:
        record(sys.argv[1], Path(scratch).resolve())
