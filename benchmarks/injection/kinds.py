"""The faults. Each strikes while the hook holds a runner, and is over when it returns.

A fault raises `Missed` if it cannot strike there, and has then changed nothing. Otherwise it
returns a function that gives the endings it excuses for a task, beside the one without a fault.
"""

import os
import signal
import sqlite3
import time
from contextlib import closing

import psutil
from injection.oracle import files_in
from injection.shapes import COMMIT
from injection.tether import JOURNAL
from injection.waiting import PATIENCE, comes_true, is_alive, require

LIMIT_SECONDS = 8  # a task's time limits, in a trial that stops it for longer
BUSY_SECONDS = 15  # by when a command must have given up on a locked store
FULL_SECONDS = 2  # how long a disk stays full for runners that wait for room
FAILURES = ("error", "setup_failed", "blocked", "interrupted", "cancelled")


class Missed(Exception):
    pass


def lasts_long(plan):
    """A few faults outlast pibridge's own patience. They cost time, but no processor."""
    return plan.choice("long", range(10)) == 0


def settings_for(plan):
    limit = f"{LIMIT_SECONDS}s"
    is_timed = plan.kind == "stop-continue" and lasts_long(plan)
    return {"timeout": limit, "verify_timeout": limit} if is_timed else {}


def harmless(job):
    return ()


def _signal(trial, number):
    runner = trial.victim.runner
    if not is_alive(runner):  # a rider that has been merged
        raise Missed
    try:
        runner.send_signal(number)
        comes_true(lambda: not is_alive(runner) or runner.status() == psutil.STATUS_STOPPED)
    except psutil.NoSuchProcess:
        raise Missed from None
    trial.fault_is_in_place()


def kill(trial):
    _signal(trial, signal.SIGKILL)
    return lambda job: ("interrupted",) if trial.is_victim(job) else ()


def kill_and_unlock(trial):
    """Git tells whoever meets a stale lock to remove it. Nothing has been recovered by then."""
    lock = trial.scene.world.repo / ".git" / "index.lock"
    if not lock.exists():
        raise Missed
    excused = kill(trial)
    lock.unlink()
    # With its lock gone, recovery cannot take the index for its own, and mends single entries.
    trial.oracle.index_before = None
    trial.oracle.no_revert_is_staged()
    if trial.plan.choice("what the lock kept them from", [False, True]):
        trial.oracle.user_stages("untracked.txt")
    return excused


def stop_and_continue(trial):
    _signal(trial, signal.SIGSTOP)
    # Whoever looks must not take the runner for dead. The answer may be that the store is busy.
    trial.scene.pibridge("status", "--all")
    time.sleep(LIMIT_SECONDS + 1 if lasts_long(trial.plan) else 0)
    trial.oracle.no_file_is_torn()
    if is_alive(trial.victim.runner):
        trial.victim.runner.resume()
    if lasts_long(trial.plan) and trial.plan.shape.held and trial.victim is trial.head:
        # A group waits for a stopped member no longer than the time limit, and ends the others.
        return lambda job: () if job is trial.head else ("setup_failed", "blocked")
    return harmless


def stop_for_good(trial):
    _signal(trial, signal.SIGSTOP)
    done = trial.scene.pibridge("cancel", trial.victim.id)
    require(done.returncode == 0, f"`cancel` failed: {done.stdout}{done.stderr}")
    is_gone = comes_true(lambda: not is_alive(trial.victim.runner), 5)
    require(is_gone, f"`cancel` left the stopped runner of {trial.victim.id}")
    return lambda job: ("cancelled", "interrupted") if trial.is_victim(job) else ()


def _fill(trial, disk):
    # With a few pages left, it is a later write that fails, or one that is half done.
    disk.fill(leaving=trial.plan.choice("room", [0, 0, 0, 1, 3, 8]) * 4096)
    trial.fault_is_in_place()
    trial.scene.runners_end(FULL_SECONDS)
    trial.oracle.no_file_is_torn()


def fill_state_disk(trial):
    scene = trial.scene
    _fill(trial, scene.state_disk)
    commands = [("status", "--all"), ("cancel", trial.victim.id), ("gc",)]
    for command in trial.plan.choice("commands", [[], commands[:1], commands, commands[::-1]]):
        scene.state_disk.fill()
        done = scene.pibridge(*command)
        require(done.returncode == 0, f"`{command[0]}` failed on a full disk: {done.stderr}")
    scene.state_disk.free()
    return lambda job: FAILURES


def fill_repo_disk(trial):
    _fill(trial, trial.scene.repo_disk)
    if trial.plan.choice("looks", [False, True]) and trial.scene.runners_end(0):
        trial.scene.ask("result")
        trial.oracle.edits_survive_gc()
    trial.scene.repo_disk.free()
    return lambda job: FAILURES


def lock_store(trial):
    path = trial.scene.world.state / "tasks.sqlite"
    is_long = lasts_long(trial.plan)
    mode = "EXCLUSIVE" if is_long else trial.plan.choice("lock", ["IMMEDIATE", "EXCLUSIVE"])
    with closing(sqlite3.connect(path, timeout=0.2, isolation_level=None)) as store:
        try:
            store.execute(f"BEGIN {mode}")
        except sqlite3.OperationalError:  # the runner is in a transaction: be the next
            trial.let_go()
            store.execute(f"PRAGMA busy_timeout = {PATIENCE * 1000}")
            store.execute(f"BEGIN {mode}")
            if trial.scene.runners_end(0):
                raise Missed from None
        trial.fault_is_in_place()
        if is_long:
            started, done = time.monotonic(), trial.scene.pibridge("status", "--all")
            require(done.returncode and "busy" in done.stderr, f"not called busy: {done.stderr}")
            require(time.monotonic() < started + BUSY_SECONDS, "`status` took long to say busy")
        trial.scene.runners_end(trial.plan.choice("hold", [0.1, 0.3, 1]))
        trial.oracle.no_file_is_torn()
    return harmless


def prune(trial):
    done = trial.scene.world.run("git", "gc", "-q", "--prune=now")
    require(done.returncode == 0, f"the user's git gc failed: {done.stderr}")
    trial.fault_is_in_place()
    return harmless


def clean(trial):
    scene, world = trial.scene, trial.scene.world
    untracked = files_in(world.repo).keys() - set(world.git("ls-files").splitlines())
    world.git("clean", "-xfdq")
    just_added = untracked - scene.users_files.keys()
    for name in untracked - just_added:
        del scene.users_files[name]
    trial.oracle.cleaned = just_added
    trial.fault_is_in_place()
    trial.await_the_runners()
    # If that write was taken back, whatever merges these files later adds them anew.
    pairs = zip(scene.jobs, scene.ask("result"), strict=True)
    merged = {job.added for job, task in pairs if task["status"] == "merged"}
    trial.oracle.cleaned = (just_added & merged) - files_in(world.repo).keys()
    # The folder that was just made for a new file is untracked too.
    is_renaming = trial.step.name.startswith("os.rename") and trial.step.detail.endswith("/file")
    # A change that is gone from the checkout may be committed only to another branch.
    is_gone = just_added and scene.shape.way == COMMIT and not scene.shape.branch
    return lambda job: ("blocked",) if (is_renaming or is_gone) and job is trial.head else ()


def _commit_ahead(world):
    """One commit ahead of HEAD, in a file that no task touches. The user's index is not used."""
    blob = world.git("hash-object", "-w", "--stdin", input="other\n")
    entries = world.git("ls-tree", "HEAD").replace(world.git("rev-parse", "HEAD:branch.txt"), blob)
    tree = world.git("mktree", input=entries + "\n")
    return world.git("commit-tree", "-p", "HEAD", "-m", "Other", tree)


def switch_branch(trial):
    scene, world, oracle = trial.scene, trial.scene.world, trial.oracle
    is_new = trial.plan.choice("new branch", [False, True])
    world.git("branch", "other", "HEAD" if is_new else _commit_ahead(world))
    oracle.refs_before["refs/heads/other"] = world.git("rev-parse", "other")
    # For a new branch git takes no lock on the index, and so is not kept out by a commit under way.
    if world.run("git", "switch", "-q", *["-C"] * is_new, "other").returncode:
        raise Missed
    oracle.index_before = None
    scene.users_files["branch.txt"] = "main\n" if is_new else "other\n"
    trial.fault_is_in_place()
    trial.await_the_runners()
    has_written = trial.has_written()
    oracle.no_file_is_torn()
    if has_written and not scene.shape.branch:
        require(_was_under_way(trial), "the write began after the switch")
    has_stayed = world.git("rev-parse", "other") == oracle.refs_before["refs/heads/other"]
    require(has_stayed, "the task's commit is on the branch that the user switched to")
    done = world.run("git", "switch", "-q", "main")
    require(done.returncode == 0, f"the user cannot switch back: {done.stderr}")
    scene.users_files["branch.txt"] = "main\n"
    return lambda job: ("blocked",) if job.word != "broken" else ()


def _was_under_way(trial):
    """Whether the runner had locked the checkout for its write when the fault struck."""
    steps = trial.tether.steps()
    write = next(place for place, step in enumerate(steps) if JOURNAL in step.detail)
    return not any("files.lock" in step.detail for step in steps[steps.index(trial.step) : write])


def move_repository(trial):
    scene, world, oracle = trial.scene, trial.scene.world, trial.oracle
    old = world.repo
    world.repo = old.rename(old.with_name("moved"))
    trial.fault_is_in_place()
    trial.await_the_runners()
    scene.ask("result")
    oracle.all_have_ended()
    oracle.edits_survive_gc()
    oracle.no_file_is_torn()
    made = [str(path.relative_to(old)) for path in old.rglob("*")]
    require(not os.path.lexists(old), f"the old path was made anew, with {made}")
    world.repo = world.repo.rename(old)
    return lambda job: FAILURES


SIGNALS = {"kill": kill, "stop-continue": stop_and_continue, "stop": stop_for_good}
KINDS = SIGNALS | {
    "full-state-disk": fill_state_disk,
    "full-repo-disk": fill_repo_disk,
    "store-lock": lock_store,
    "git-gc": prune,
    "git-clean": clean,
    "branch-switch": switch_branch,
    "moved-repo": move_repository,
    "kill-unlock": kill_and_unlock,
}
