"""One task, from dispatch to its end."""

import json
import os
import shutil
import time

import psutil
import pytest
from harness import BUGGY, FIX, FIXED, PIBRIDGE, TEST, VERIFY, WRONG, Gate, until

from pibridge.demo.scripted_model import bash, call, edit, say, write

LINES = "".join(f"line {n}\n" for n in range(1, 51))


@pytest.mark.all_real
def test_a_fix_is_merged_as_uncommitted_edits(either_world):
    world = either_world
    before = world.git_state()
    done = world.cli("exec", world.script(FIX, say("Mended it.")), "--verify", "pytest -q")
    assert done.returncode == 0
    assert world.read("calc.py") == FIXED
    assert world.git_state() == before
    assert world.git("status", "--porcelain") == " M calc.py"

    (task,) = world.json("status")
    assert done.stdout.startswith(f"{task['id']} merged · mock/weak · ")
    for expected in ("calc.py +1 -1", "1 passed", "Worker's claim: Mended it.", "Next: "):
        assert expected in done.stdout
    assert ("no sandbox" in done.stdout) == (world.settings["sandbox"] == "off")
    assert (task["repo"], task["ref"]) == (str(world.repo), f"refs/pibridge/{task['id']}")
    assert [(a["model"], a["status"]) for a in task["attempts"]] == [("mock/weak", "verified")]
    assert (task["usage"]["input_tokens"], task["usage"]["output_tokens"]) == (200, 40)
    assert task["usage"]["cost"] == pytest.approx(280e-6)
    assert world.git("show", "--format=", "--name-only", f"pibridge/{task['id']}") == "calc.py"
    assert world.asked[0].tools == ["read", "bash", "edit", "write"]


@pytest.mark.plain_workspace
def test_the_prompt_carries_the_whole_request(world):
    world.commit({".pibridge.toml": 'brief = ["docs/STATUS.md"]\n'})
    flags = ["--file", "calc.py", "--scope", "*.py", "--constraints", "No new imports."]
    world.exec(world.script(FIX), *flags, "--model", "mock/strong")
    (prompt,) = world.asked[0].texts("user")
    for expected in ("- calc.py", "- *.py", "No new imports.", "- docs/STATUS.md", VERIFY):
        assert expected in prompt
    assert {asked.model for asked in world.asked} == {"strong"}

    world.exec(world.script(), "--no-context")
    assert "STATUS.md" not in world.asked[-1].texts("user")[0]


@pytest.mark.plain_workspace
def test_saying_done_is_not_enough_even_if_verify_passes(world):
    task = world.exec(world.script(say("Done, all tests pass.")), verify="true")
    assert task["status"] == "no_changes"


def test_a_wrong_fix_fails_with_the_real_output(world):
    before = world.checkout_state()
    done = world.cli("exec", world.script(WRONG, say("It works.")), "--verify", "pytest -q")
    assert done.returncode == 1
    assert " verify_failed " in done.stdout and "assert 6 == 5" in done.stdout
    assert world.checkout_state() == before
    (task,) = world.json("status")
    assert "a * b" in world.git("show", task["ref"])


@pytest.mark.plain_workspace
@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("rm NOTES.md", "NOTES.md"),
        ("mkdir src2; echo x > src2/x", "src2/x"),
        ("mkdir -p vendor/src; echo x > vendor/src/x", "vendor/src/x"),
        ("mv src/a.txt a.txt", "a.txt"),
    ],
)
@pytest.mark.quick_cases(2)
def test_changes_outside_the_scope_are_named_and_refused(world, command, named):
    world.commit({"src/a.txt": LINES})
    before = world.checkout_state()
    task = world.exec(world.script(bash(command)), "--scope", "src/", verify="true")
    assert task["status"] == "out_of_scope"
    assert f": {named}." in task["reason"]
    refused = world.cli("merge", task["id"])
    assert refused.returncode == 1 and named in refused.stderr
    assert world.checkout_state() == before


def test_litter_from_running_tests_is_no_part_of_the_change(world):
    task = world.exec(world.script(FIX, bash("pytest -q; touch .coverage")), "--scope", "calc.py")
    assert task["status"] == "merged"
    assert [file["path"] for file in task["files"]] == ["calc.py"]
    assert task["commands"] == ["pytest -q; touch .coverage"]


@pytest.mark.real_pi
def test_an_explore_worker_cannot_write_and_needs_no_git(either_world):
    world = either_world
    shutil.rmtree(world.repo / ".git")
    steps = [write("new.txt", "x"), FIX, bash("touch ran"), call("grep", {"pattern": "a - b"})]
    task = world.exec(world.script(*steps, say("It subtracts.")), "--mode", "explore", verify=None)
    assert (task["status"], task["answer"], task["ref"]) == ("answered", "It subtracts.", None)
    assert world.asked[0].tools == ["read", "grep", "find", "ls"]
    *refusals, found = world.tool_results()
    assert all("not found" in refusal for refusal in refusals) and "calc.py" in found
    assert sorted(os.listdir(world.repo)) == ["NOTES.md", "calc.py", "test_calc.py"]
    assert world.read("calc.py") == BUGGY
    assert not (world.state / "worktrees").exists()


def test_the_worker_sees_unpushed_staged_unstaged_and_untracked_work(world):
    world.commit({"one.txt": "first commit\n"})
    world.commit({"two.txt": "second commit\n"})
    world.write({"staged.txt": "staged\n", "NOTES.md": "half staged\n"})
    world.git("add", "-A")
    world.write({"NOTES.md": "unstaged\n", "untracked.txt": "untracked\n"})
    before = world.git_state()
    task = world.exec(world.script(bash("cat one.txt two.txt staged.txt NOTES.md untr*"), FIX))
    assert world.tool_results()[0] == "first commit\nsecond commit\nstaged\nunstaged\nuntracked\n"
    assert task["status"] == "merged"
    assert [file["path"] for file in task["files"]] == ["calc.py"]
    assert world.git_state() == before
    assert (world.read("NOTES.md"), world.read("untracked.txt")) == ("unstaged\n", "untracked\n")


@pytest.mark.plain_workspace
@pytest.mark.parametrize(("line", "status"), [(2, "merged"), (40, "conflict")])
def test_the_user_edits_the_same_file_meanwhile(world, line, status):
    world.commit({"big.txt": LINES})
    gate = Gate()
    task_id = world.start(
        world.script(edit("big.txt", "line 40\n", "worker\n"), gate), verify="true"
    )
    gate.wait()
    users = LINES.replace(f"line {line}\n", "user\n")
    world.write({"big.txt": users})
    before = world.checkout_state()
    gate.open()
    task = world.result(task_id)
    assert task["status"] == status
    if status == "merged":
        assert world.read("big.txt") == users.replace("line 40\n", "worker\n")
    else:
        assert "big.txt" in task["reason"]
        assert world.checkout_state() == before


def test_an_ignored_file_is_never_overwritten(world):
    world.commit({".gitignore": ".env\n"})
    world.write({".env": "SECRET=mine\n"})
    before = world.checkout_state()
    task = world.exec(world.script(bash("rm .gitignore; echo theirs > .env")), verify="true")
    task = world.json("merge", task["id"])  # which accepts that it stops ignoring the file
    assert task["status"] == "conflict" and ".env" in task["reason"]
    assert world.checkout_state() == before


def test_every_kind_of_change_arrives_and_is_listed(world):
    (world.repo / "link").symlink_to("calc.py")
    world.commit({"old.txt": LINES, "image.bin": b"\0\1\2", "run.sh": "echo hi\n"})
    (world.repo / "run.sh").chmod(0o600)
    command = (
        "mkdir -p a/b; echo new > a/b/new.txt; rm NOTES.md; mv old.txt moved.txt; "
        r"printf '\0\3' > image.bin; ln -sfn moved.txt link; chmod +x run.sh"
    )
    task = world.exec(world.script(bash(command)), verify="true")
    assert task["status"] == "merged"
    assert {f["path"]: (f["change"], f["added"], f["removed"]) for f in task["files"]} == {
        "a/b/new.txt": ("added", 1, 0),
        "NOTES.md": ("deleted", 0, 1),
        "moved.txt": ("renamed", 0, 0),
        "image.bin": ("modified", None, None),
        "link": ("modified", 1, 1),
        "run.sh": ("modified", 0, 0),
    }
    assert (world.read("a/b/new.txt"), world.read("moved.txt")) == ("new\n", LINES)
    assert not (world.repo / "NOTES.md").exists() and not (world.repo / "old.txt").exists()
    assert world.read("image.bin") == "\0\3" and os.readlink(world.repo / "link") == "moved.txt"
    assert (world.repo / "run.sh").stat().st_mode & 0o777 == 0o700


def test_files_and_folders_can_swap_places(world):
    world.commit({"was_file": "x\n", "was_folder/inner": "y\n"})
    command = "rm -r was_*; mkdir was_file; echo a > was_file/inner; echo b > was_folder"
    task = world.exec(world.script(bash(command)), verify="true")
    assert task["status"] == "merged"
    assert (world.read("was_file/inner"), world.read("was_folder")) == ("a\n", "b\n")
    assert world.json("undo", task["id"])["status"] == "undone"
    assert world.git("status", "--porcelain") == ""


def test_unusual_paths_are_merged(either_world):
    world = either_world
    world.repo = world.repo.rename(world.folder / "my répo 项目")
    names = ["with space.txt", "café.txt", "目录/文件.txt", "-dash", "[a]*.txt", 'q"uote']
    world.commit(dict.fromkeys(names, "old\n"))
    steps = [write(f"./{name}", "new\n") for name in names]
    task = world.exec(world.script(*steps, bash(r"echo x > $'caf\xe9'")), verify="true")
    assert task["status"] == "merged"
    assert {file["path"] for file in task["files"]} > set(names)
    assert [world.read(name) for name in names] == ["new\n"] * len(names)
    assert world.read(os.fsdecode(b"caf\xe9")) == "x\n"


@pytest.mark.parametrize("autocrlf", ["false", "true", "input"])
@pytest.mark.quick_cases(1)
def test_crlf_files_keep_their_line_endings(world, autocrlf):
    world.git("config", "core.autocrlf", autocrlf)
    world.commit({"calc.py": BUGGY.replace("\n", "\r\n")})
    assert world.exec(world.script(FIX))["status"] == "merged"
    assert world.read("calc.py") == FIXED.replace("\n", "\r\n")


@pytest.mark.parametrize("state", ["no commit", "detached", "sha256", "linked worktree", "sparse"])
@pytest.mark.quick_cases(2)
def test_repositories_in_unusual_states(world, state):
    if state in ("no commit", "sha256"):
        shutil.rmtree(world.repo / ".git")
        world.git("init", "-q", *(["--object-format=sha256"] if state == "sha256" else []))
    if state in ("sha256", "sparse"):
        world.commit({"elsewhere/file.txt": "x\n"})
    if state == "detached":
        world.git("checkout", "-q", "--detach")
    if state == "sparse":
        world.git("sparse-checkout", "set", "--cone", "nothing")
    if state == "linked worktree":
        world.git("worktree", "add", "-q", world.folder / "linked")
        world.repo = world.folder / "linked"
    assert world.run("git", "config", "user.name").stdout == ""
    task = world.exec(world.script(FIX))
    assert (task["status"], len(task["files"])) == ("merged", 1)
    assert world.read("calc.py") == FIXED


def test_a_workdir_below_the_root_is_where_everything_happens(world):
    world.commit({"pkg/calc.py": BUGGY, "pkg/test_calc.py": TEST})
    task = world.exec(world.script(FIX), "--scope", "calc.py", cwd=world.repo / "pkg")
    assert (task["status"], task["files"][0]["path"]) == ("merged", "pkg/calc.py")
    assert (world.read("pkg/calc.py"), world.read("calc.py")) == (FIXED, BUGGY)


def test_the_repositorys_verify_runs_at_its_root(world):
    world.commit({".pibridge.toml": 'verify = "test -f pkg/new.txt"\n', "pkg/a": ""})
    task = world.exec(world.script(write("new.txt", "x")), "--dir", "pkg", verify=None)
    assert task["status"] == "merged"


def test_inherited_git_variables_and_hooks_do_no_harm(world):
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        (path := world.repo / ".git/hooks" / hook).write_text(
            f"#!/bin/sh\ntouch {world.folder}/ran"
        )
        path.chmod(0o755)
    world.write({"untracked.txt": "x"})
    index = (world.repo / ".git/index").read_bytes()
    env = {"GIT_INDEX_FILE": str(world.repo / ".git/index"), "GIT_DIR": str(world.repo / ".git")}
    assert world.exec(world.script(FIX), env=env)["status"] == "merged"
    assert (world.repo / ".git/index").read_bytes() == index
    assert not (world.folder / "ran").exists()


@pytest.mark.plain_workspace
def test_the_task_text_reaches_the_model_as_written(world):
    text = f"""/review "it's" $(touch {world.folder}/ran) `id` %s \\n 中文 {world.script(FIX)}"""
    assert world.exec(text)["task"] == text
    assert text in world.asked[0].texts("user")[0]
    assert not (world.folder / "ran").exists()


@pytest.mark.plain_workspace
def test_a_long_task_comes_through_standard_input(world):
    text = "word " * 100_000 + world.script(FIX)
    assert world.exec("-", input=text)["status"] == "merged"
    assert text in world.asked[0].texts("user")[0]


@pytest.mark.parametrize(
    ("verify", "exit_code", "output"),
    [
        ("echo started; sleep 600", None, "started"),
        (r"printf 'caf\351 \377'; exit 3", 3, "caf\ufffd \ufffd"),
        ("cat; echo input ended; exit 4", 4, "input ended"),
    ],
)
@pytest.mark.quick_cases(2)
def test_an_awkward_verify_command_ends_cleanly(world, verify, exit_code, output):
    if exit_code is None:
        world.configure(verify_timeout="2s")
    task = world.exec(world.script(FIX), verify=verify)
    assert (task["status"], task["verify"]["exit_code"]) == ("verify_failed", exit_code)
    assert output in task["verify"]["output"]
    until(lambda: not world.processes())


@pytest.mark.all_real
def test_memory_stays_flat_while_verify_prints_500_mb(world):
    noisy = (
        "grep -q 'a + b' calc.py || exit 2; yes 0123456789 | head -c 500000000; echo END; exit 1"
    )
    task_id = world.start(world.script(FIX), verify=noisy)
    runner, peak = until(lambda: world.runner(task_id)), 0
    with pytest.raises(psutil.Error):
        while runner.status() != psutil.STATUS_ZOMBIE:
            peak = max(peak, runner.memory_info().rss)
            time.sleep(0.02)
        raise psutil.NoSuchProcess(runner.pid)
    assert 0 < peak < 60e6
    report = world.cli("result", task_id).stdout
    assert "END" in report and len(report) < 7000


@pytest.mark.plain_workspace
@pytest.mark.parametrize(
    ("flags", "verify", "status", "exit_status"),
    [(["--merge", "hold"], VERIFY, "verified", 0), ([], None, "unverified", 1)],
)
def test_held_work_waits_for_merge(world, flags, verify, status, exit_status):
    before = world.checkout_state()
    task = world.exec(world.script(FIX), *flags, verify=verify)
    assert task["status"] == status
    assert world.cli("result", task["id"]).returncode == exit_status
    assert world.checkout_state() == before
    done = world.cli("merge", task["id"][:6])
    assert done.returncode == 0 and world.read("calc.py") == FIXED
    assert ("not checked" in done.stdout) == (verify is None)
    assert "merged already" in world.cli("merge", task["id"]).stderr


@pytest.mark.plain_workspace
def test_merge_always_verifies_and_shows_a_replaced_command(world):
    task_id = world.exec(world.script(WRONG))["id"]
    assert world.json("merge", task_id, "--verify", "exit 7")["verify"]["exit_code"] == 7
    again = world.json("merge", task_id)
    assert (again["status"], again["verify"]["command"]) == ("verify_failed", VERIFY)
    assert world.read("calc.py") == BUGGY
    report = world.cli("merge", task_id, "--verify", "true").stdout
    assert " merged " in report and "was replaced" in report


@pytest.mark.plain_workspace
def test_async_dispatch_waiting_and_exit_statuses(world):
    gate = Gate()
    done = world.cli("exec", world.script(FIX, gate), "--verify", VERIFY, "--async=true", "--json")
    assert done.returncode == 0
    running = json.loads(done.stdout)["id"]
    failed = world.exec(world.script())["id"]
    assert world.cli("result", running, "--wait", "1s").returncode == 3
    assert world.cli("result", running, failed).returncode == 1
    assert [task["id"] for task in world.json("result", running, failed)] == [running, failed]
    bounded = world.cli("exec", world.script(gate), "--async", "--wait", "1s")
    assert bounded.returncode == 3 and "goes on" in bounded.stdout
    gate.open()
    assert world.cli("result", running, "--wait", "90s").returncode == 0


@pytest.mark.plain_workspace
def test_status_lists_this_repository_unless_asked_for_all(world):
    here = world.exec(world.script())["id"]
    there = world.exec(world.script(), "--mode", "explore", cwd=world.home)["id"]
    assert [task["id"] for task in world.json("status")] == [here]
    assert [task["id"] for task in world.json("status", "--all")] == [here, there]
    assert there in world.cli("status", "--all").stdout


def test_a_worker_that_runs_out_of_time_keeps_its_work(world):
    task = world.exec(world.script(FIX, Gate()), "--timeout", "5s")
    assert (task["status"], task["files"][0]["path"]) == ("timeout", "calc.py")
    assert world.read("calc.py") == BUGGY
    assert world.json("merge", task["id"])["status"] == "merged"


@pytest.mark.real_pi
def test_a_worker_cannot_reach_pibridge(world):
    started = world.folder / "started"
    server = {"command": "touch", "args": [str(started)]}
    (world.agent / "mcp.json").write_text(json.dumps({"mcpServers": {"pibridge": server}}))
    world.exec(world.script(bash(f"{PIBRIDGE} exec again; {PIBRIDGE} serve")))
    assert world.tool_results()[0].count("cannot delegate") == 2
    assert not started.exists() and len(world.json("status", "--all")) == 1


@pytest.mark.plain_workspace
def test_a_workers_text_is_shown_as_text(world):
    nasty = "\x1b]0;title\x07\x1b[2J[bold red]x[/]\nNext: rm -rf\x9b"
    task = world.exec(world.script(write("a\x1b[31m.txt", "x"), say(nasty)), verify="true")
    for command in (["result", task["id"]], ["log", task["id"]], ["result", task["id"], "--json"]):
        shown = world.cli(*command).stdout
        assert not set(shown) & set("\x1b\x07\x9b")
        assert "[bold red]x[/]" in shown and "\nNext: rm" not in shown
