"""Work that would fail in the checkout, and must not merge as verified."""

import os

import pytest
from harness import BUGGY, FIX, FIXED, VERIFY, WRONG, until
from workspace_kit import C_PROJECT, assert_merges, assert_refused, ending, meanwhile

from pibridge.demo.scripted_model import bash, edit, write

BREAK = edit("calc.py", "a + b", "a * b")
BUILD = "built: calc.py\n\tmkdir -p out && cp calc.py out && touch built\n"
CHECK_BUILT = "cd out && python -B -c 'from calc import add; assert add(2, 3) == 5'"


def test_a_fix_to_generated_code_is_dropped_and_the_next_worker_is_told(each_level):
    world = each_level
    world.commit({".gitignore": "target/\n"})
    world.write({"target/generated.py": "assert False\n"})
    steps = bash("cd target && echo pass > generated.py"), bash("echo more >> NOTES.md")
    text = world.script(*steps)
    task = world.exec(text, "--rework", "1", verify="python target/generated.py")
    assert ending(task) == ("verify_failed", 2)
    assert "target/generated.py" in world.asked[-1].texts("user")[-1]
    assert world.read("target/generated.py") == "assert False\n"
    later = world.exec(world.script(FIX), verify="grep False target/generated.py")
    assert later["status"] == "merged"


def test_a_file_that_is_forced_past_gitignore_is_named(each_level):
    world = each_level
    world.commit({".gitignore": "*.log\n"})
    steps = FIX, bash("git mv NOTES.md notes.log; touch b.log noise.log; git add -f b.log")
    task = world.exec(world.script(*steps), "--merge", "hold")
    assert task["notes"] == ["Ignored by git, so left out: b.log, notes.log."]


def test_a_link_into_the_checkout_leads_to_the_tasks_files(each_level):
    world = each_level
    world.commit({"src/word": "good\n"})
    (world.repo / "current").symlink_to(world.repo / "src")
    assert_refused(world, write("src/word", "bad\n"), verify="grep good current/word")
    task = assert_merges(world, write("src/word", "better\n"), verify="grep better current/word")
    assert [file["path"] for file in task["files"]] == ["src/word"]


def test_a_test_that_is_taken_out_of_the_build_file_still_counts(world):
    world.require("cmake")
    declared = "project(p NONE)\nenable_testing()\nadd_test(NAME t COMMAND false)\n"
    world.commit({"CMakeLists.txt": declared, ".gitignore": "build\n"})
    step = edit("CMakeLists.txt", "add_test", "# add_test")
    task = world.exec(world.script(step), verify="cmake -B build && cd build && ctest")
    assert task["status"] == "tests_changed"


def test_the_users_stash_cannot_be_popped_into_a_change(each_sandbox):
    world = each_sandbox
    world.write({"NOTES.md": "an old idea\n"})
    world.git("stash")
    task = world.exec(world.script(bash("git stash; git stash pop"), FIX))
    assert [file["path"] for file in task["files"]] == ["calc.py"] and world.git("stash", "list")


@pytest.mark.parametrize(("move", "size"), [("git mv", 10), ("mv", 6_000_000)])
def test_ignored_files_that_move_with_their_folder_are_no_change(each_level, move, size):
    world = each_level
    world.commit({".gitignore": "/web/dist\n", "web/a.js": "a\n"})
    world.write({"web/dist/out.js": "x" * size})
    task = world.exec(world.script(bash(f"{move} web site")), verify="cat site/a.js")
    assert (task["status"], [file["path"] for file in task["files"]]) == ("merged", ["site/a.js"])
    assert os.listdir(world.repo / "web") == ["dist"]


def test_a_deleted_package_leaves_no_folder_of_bytecode_to_import(world):
    world.commit({"old/__init__.py": ""})
    world.must("python", "-c", "import old")
    assert_merges(world, bash("rm -r old"), verify="! python -c 'import old'")


def test_what_a_worker_leaves_in_the_home_folder_reaches_nobody(each_confinement):
    world = each_confinement
    (cache := world.home / ".cache" / "tool").mkdir(parents=True)
    (cache / "state").write_text("broken\n")
    os.link(cache / "state", world.home / "installed")
    plant = "echo mended > ~/.cache/tool/state; touch ~/.planted .git/planted; cat ~/.cache/tool/*"
    verify = "test -e ~/.planted || test -e .git/planted || grep mended ~/.cache/tool/state"
    task = assert_refused(world, bash(plant), write("a", ""), verify=verify)
    if world.level == "confined":
        assert world.tool_results()[0].endswith("state: Permission denied\nbroken\n")
    else:
        assert world.tool_results()[0] == "mended\n" and "~/.cache/tool/state" in task["reason"]
    assert (world.home / "installed").read_text() == "broken\n"
    assert not (world.home / ".planted").exists()


@pytest.mark.parametrize("broken", ["def add(a, b): return 0\n", "def ("])
@pytest.mark.quick_cases(1)
def test_what_setup_generates_is_generated_from_the_tasks_sources(each_level, broken):
    world = each_level
    generate = "s = open('calc.py').read(); compile(s, '', 'exec'); open('made.py', 'w').write(s)"
    files = {"gen.py": generate, ".pibridge.toml": 'setup = "python3 gen.py"', "calc.py": FIXED}
    world.commit(files | {".gitignore": "made.py\n"})
    verify = "python -B -c 'import made; assert made.add(2, 3) == 5'"
    mend = [write("calc.py", FIXED + "# mended\n")]
    world.configure(escalation=["mock/weak", "mock/strong"])
    task = world.exec(world.script(write("calc.py", broken), strong=mend), verify=verify)
    assert [attempt["status"] for attempt in task["attempts"]] == ["verify_failed", "verified"]


def test_setup_goes_on_from_its_own_output_and_never_from_another_tasks(each_level):
    world = each_level
    setup = "mkdir -p out; ls *.in >> out/seen; rm -f old.out"
    at_home = "" if world.level == "none" else "; echo tool > ~/.tool"
    project = f"setup = '{setup}{at_home}'"
    world.commit({".pibridge.toml": project, ".gitignore": "out/\n*.out\n", "base.in": ""})
    world.write({"old.out": ""})
    verify = "cat out/seen; test ! -e old.out" + (at_home and " && test -e ~/.tool")
    for name in ("one.in", "two.in"):
        task = world.exec(world.script(write(name, "")), "--merge", "hold", verify=verify)
        assert task["status"] == "verified", task
        assert task["verify"]["output"].split() == ["base.in", "base.in", name]
    assert (world.repo / "old.out").exists() and not (world.home / ".tool").exists()


def test_setup_inputs_limit_when_setup_runs(each_level):
    world = each_level
    project = "setup = 'cat deps/* >> log.made'\r\nsetup_inputs = ['./deps/']\r\n"
    world.commit({".pibridge.toml": "\ufeff" + project, "deps/list": "a\n"})

    def output(step):
        task = world.exec(world.script(step), "--merge", "hold", verify="cat log.made")
        assert len(task["files"]) == 1
        return task["verify"]["output"]

    assert (output(FIX), output(write("deps/list", "b\n"))) == ("a\n", "a\nb\n")


def test_tests_that_skip_without_an_ignored_file_do_not_skip(each_level):
    world = each_level
    world.commit({"calc.py": FIXED, ".gitignore": "fixtures/\n"})
    world.write({"fixtures/big.db": ""})
    assert_refused(world, BREAK, verify=f"test -e fixtures/big.db || exit 0; {VERIFY}")


def test_a_check_that_takes_its_files_from_git_sees_a_new_one(each_level):
    verify = "git ls-files -z '*.py' | xargs -0 python -m py_compile"
    assert_refused(each_level, write("new.py", "def ("), verify=verify)


def test_a_formatter_that_rewrites_many_files_before_the_tasks(world):
    world.commit({f"a{n:03}.txt": "x\n" for n in range(120)})
    task = assert_refused(world, write("z.txt", "x\n"), verify="sed -i s/x/y/ *.txt")
    assert "rewrote z.txt" in task["reason"]


def test_a_change_that_holds_the_worktrees_path_works_in_the_checkout(each_level):
    world = each_level
    step = bash('echo new > new; ln -s "$PWD/new" link; echo "$PWD/new" > where')
    verify = 'grep -q new link && grep -q new "$(cat where)"'
    assert world.exec(world.script(step), verify=verify)["status"] == "merged"
    assert os.readlink(world.repo / "link") == world.read("where").strip() == f"{world.repo}/new"


@pytest.mark.parametrize("when", ["before verify", "during verify"])
@pytest.mark.quick_cases(1)
def test_what_the_user_builds_meanwhile_is_not_taken_for_the_tasks(each_level, when):
    world = each_level
    world.require("make")
    world.commit({"calc.py": FIXED, "Makefile": BUILD, ".gitignore": "out/\nbuilt\n"})
    world.must("make")
    wait = f"if grep -qF '*' calc.py; then {world.pause('verify')}; fi"
    verify = f"{wait}; make -s && {CHECK_BUILT}"
    if when == "before verify":
        world.resume("verify")
        task = meanwhile(world, [BREAK], lambda: world.must("make", "-B"), verify=verify)
    else:
        task_id = world.start(world.script(BREAK), verify=verify)
        world.paused("verify")
        world.must("make", "-B")
        world.resume("verify")
        task = world.result(task_id)
    assert task["status"] == "verify_failed"


def test_a_file_that_appears_in_the_checkout_during_verify_fails_no_task(each_level):
    world = each_level
    world.commit({".gitignore": "dist/\n"})
    world.write({"dist/file": ""})
    verify = f"{VERIFY} && {{ {world.pause('verify')}; }} && test ! -e draft.py"
    task_id = world.start(world.script(FIX), "--merge", "hold", verify=verify)
    world.paused("verify")
    world.write({"draft.py": "half typed"})
    world.resume("verify")
    assert world.result(task_id)["status"] == "verified"


def test_an_edit_that_is_backdated_decides_nothing_unless_it_is_recorded(each_level):
    world = each_level
    forge = f"cp -p calc.py old; printf '{FIXED}' > calc.py; touch -r old calc.py; rm old"
    task = world.exec(world.script(bash(forge), write("a", "")))
    assert (task["status"], world.read("calc.py")) in (("merged", FIXED), ("verify_failed", BUGGY))


@pytest.mark.real_pi
def test_a_check_of_a_stale_build_is_called_out(each_level):
    world = each_level
    world.require("gcc")
    world.commit({"add.c": C_PROJECT["add.c"].replace("-", "+"), ".gitignore": "*.so\n"})
    world.must("gcc", "-shared", "-o", "add.so", "add.c")
    verify = "python -c 'import ctypes; assert ctypes.CDLL(\"./add.so\").add(2, 3) == 5'"
    task = world.exec(world.script(edit("add.c", "+", "*")), "--merge", "hold", verify=verify)
    assert (task["verify"]["passed_before"], task["verify"]["sees_change"]) == (True, False)
    assert "does not test this change" in world.cli("result", task["id"]).stdout.splitlines()[1]


@pytest.mark.parametrize(
    ("start", "step", "sees_change", "runs"),
    [
        (FIXED, edit("calc.py", "a + b", "b + a"), True, 2),
        (BUGGY, FIX, True, 1),
        (FIXED, write("NOTES.md", "reworded\n"), None, 1),
    ],
    ids=["it passed before", "it failed before", "docs alone"],
)
def test_a_check_that_sees_the_change_costs_little_and_does_not_nag(
    world, start, step, sees_change, runs
):
    world.commit({"calc.py": start})
    task = world.exec(world.script(step))
    assert task["verify"]["sees_change"] is sees_change
    assert "Warning" not in world.cli("result", task["id"]).stdout
    entries = [e["text"] for e in world.json("log", task["id"]) if e["kind"] == "verify"]
    assert len([text for text in entries if "without the change" not in text]) == runs


@pytest.mark.parametrize("missing", ["variable", "dependency"])
@pytest.mark.quick_cases(1)
def test_a_verdict_from_other_conditions_is_not_reused(each_level, missing):
    world = each_level
    world.commit({".gitignore": "deps/\n"})
    world.write({"deps/lib": "no"})
    verify = 'test "$READY" = ok || grep -q ok deps/lib'
    first = world.exec(world.script(FIX), verify=verify)
    assert (first["status"], first["verify"]["passed_before"]) == ("verify_failed", False)
    if missing == "variable":
        world.env["READY"] = "ok"
    else:
        world.write({"deps/lib": "ok"})
    second = world.exec(world.script(FIX), verify=verify)
    assert (second["status"], second["verify"]["passed_before"]) == ("merged", True)
    assert not any("flaky" in note for note in second["notes"])


@pytest.mark.parametrize("then", ["rework", "merge"])
@pytest.mark.quick_cases(1)
def test_a_tree_that_fails_and_then_passes_is_called_flaky(either_world, then):
    world = either_world
    flag = world.folder / "failed once"
    verify = f"{VERIFY} && {{ test -e '{flag}' || {{ touch '{flag}'; false; }}; }}"
    text = world.script(write("calc.py", FIXED))
    task = world.exec(text, "--rework", int(then == "rework"), verify=verify)
    if then == "merge":
        assert task["status"] == "verify_failed"
        task = world.json("merge", task["id"])
    assert task["status"] == "merged" and "flaky" in " ".join(task["notes"])


def test_a_wrong_fix_leaves_nothing_for_the_next_tree(each_level):
    world = each_level
    world.commit({".gitignore": "target/\n"})
    verify = f"test -e target/passed || {{ {VERIFY} && mkdir -p target && touch target/passed; }}"
    assert world.exec(world.script(FIX), "--merge", "hold", verify=verify)["status"] == "verified"
    until(lambda: not world.processes())
    assert_refused(world, WRONG, verify=verify)
