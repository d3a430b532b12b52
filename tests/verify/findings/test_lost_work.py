"""A merge never destroys what only the user has."""

import pytest
from findings_kit import findings_on
from group_kit import ends, run_group
from harness import BUGGY, FIX, FIXED, LADDER, VERIFY, Gate, trail
from hypothesis import given, settings
from hypothesis import strategies as st

from pibridge.demo.scripted_model import bash, write
from pibridge.git import trees
from pibridge.git.command import Git
from pibridge.model.change import Base, Change
from pibridge.verify.findings import intent, lost_work

pytestmark = pytest.mark.plain_workspace

RESET = bash("git reset -q --hard origin/main")
MUL = "\n\ndef mul(a, b):\n    return a * b\n"
CHAPTER = "".join(f"Line {n} of the user's chapter\n" for n in range(20))


def with_remote(world):
    world.git("init", "-q", "--bare", remote := world.folder / "remote.git")
    world.git("remote", "add", "origin", remote)
    world.git("push", "-qu", "origin", "main")
    return world


def found(task):
    return sorted((finding["kind"], finding["path"]) for finding in task["findings"])


def test_a_reset_to_the_remote_is_flagged_and_can_be_accepted(each_account):
    world = with_remote(each_account)
    world.commit({"unpushed.txt": CHAPTER, "NOTES.md": "notes\nunpushed\n"})
    world.write({"calc.py": BUGGY + MUL, "untracked.txt": "mine\n"})
    before = world.checkout_state()
    task = world.exec(world.script(RESET, FIX))
    assert (task["status"], task["verify"]["exit_code"]) == ("flagged", 0)
    assert found(task) == [
        *(("deleted_file", "unpushed.txt"), ("deleted_file", "untracked.txt")),
        *(("reverted_work", "NOTES.md"), ("reverted_work", "calc.py")),
    ]
    assert set(task["findings"][0]) == {"kind", "severity", "path", "line", "message"}
    assert world.checkout_state() == before
    report = world.cli("result", task["id"])
    assert report.returncode == 1 and report.stdout.count("calc.py:3: It puts the user's") == 1
    assert task["id"] in world.cli("status", "--attention").stdout
    assert world.cli("commit", task["id"], "--branch", "new").returncode == 1
    assert world.json("merge", task["id"])["status"] == "merged" and world.read("calc.py") == FIXED


@pytest.mark.real_workspace
@pytest.mark.parametrize(
    "command",
    [
        "git checkout -q HEAD~1 -- .",
        "git show HEAD~1:NOTES.md > NOTES.md",
        "git diff HEAD~1 | git apply -R",
        "echo notes > NOTES.md",
        "rm NOTES.md",
    ],
)
def test_one_uncommitted_line_is_not_lost_in_any_way(world, command):
    world.write({"NOTES.md": "my notes\n"})
    task = world.exec(world.script(bash(command), FIX))
    assert task["status"] == "flagged" and [path for _, path in found(task)] == ["NOTES.md"]


@pytest.mark.real_workspace
def test_the_finding_goes_back_to_the_worker_while_rework_is_left(world):
    world.configure(escalation=LADDER)
    world.write({"draft.txt": "mine\n"})
    text = world.script(
        bash("rm draft.txt"), FIX, mid=[bash("git restore --source=HEAD draft.txt")]
    )
    task = world.exec(text)
    assert trail(task) == ["mock/weak flagged", "mock/mid verified"]
    assert "draft.txt: It deletes the user's untracked file." in world.asked[-1].texts("user")[-1]
    assert (task["status"], task["findings"], world.read("draft.txt")) == ("merged", [], "mine\n")


MENDED_DRAFTS = {
    "to the committed line": (FIXED, BUGGY, [FIX]),
    "and more is done": (FIXED, BUGGY, [FIX, write("CHANGES.md", "Fixed add\n")]),
    "beside other edits": (FIXED, BUGGY + MUL, [FIX]),
    "a stray line": (FIXED, FIXED.replace(":\n", ":\n    return\n"), [write("calc.py", FIXED)]),
    "written anew": ("", BUGGY, [write("calc.py", "add = lambda a, b: a + b\n")]),
    "moved": (BUGGY, BUGGY + MUL, [write("calc.py", FIXED), write("more.py", MUL)]),
}


@pytest.mark.parametrize("case", MENDED_DRAFTS)
@pytest.mark.parametrize("is_committed", [False, True], ids=["uncommitted", "unpushed"])
def test_mending_the_users_draft_is_no_finding(world, case, is_committed):
    pushed, draft, steps = MENDED_DRAFTS[case]
    world.commit({"calc.py": pushed})
    with_remote(world)
    (world.commit if is_committed else world.write)({"calc.py": draft})
    task = world.exec(world.script(*steps))
    assert (task["status"], task["findings"]) == ("merged", [])


@pytest.mark.real_workspace
def test_throwing_a_whole_draft_away_is_flagged_though_it_makes_the_check_pass(world):
    world.commit({"calc.py": FIXED})
    world.write({"calc.py": BUGGY + "".join(f"CONSTANT_{n} = {n}\n" for n in range(9))})
    assert world.exec(world.script(bash("git checkout -q HEAD~1 calc.py")))["status"] == "flagged"


@pytest.mark.real_workspace
def test_mending_a_slip_does_not_excuse_the_loss_of_unpushed_work_around_it(world):
    world.commit({"calc.py": FIXED})
    with_remote(world).commit({"calc.py": FIXED + MUL * 5})
    world.write({"calc.py": BUGGY + MUL * 5})
    assert world.exec(world.script(RESET))["status"] == "flagged"


@pytest.mark.parametrize(
    ("command", "is_lost"),
    [
        ("mv chapter.txt book.txt", False),
        ("sed -i 1,9d chapter.txt", False),
        ("rm NOTES.md", False),
        ("echo A new project > chapter.txt", True),
        (": > chapter.txt", True),
    ],
)
def test_what_may_be_done_to_an_untracked_file(in_process, command, is_lost):
    in_process.write({"chapter.txt": CHAPTER})
    assert len(findings_on(in_process, command)) == is_lost


def function(name, lines):
    body = "".join(f"    {name}_{word} = load('{word}')\n" for word in lines.split())
    return f"\n\ndef {name}():\n{body}"


PUSHED = function("parse", "a b c d e f g h i j k l m n o p")
EXPORT = function("export", "title author rows totals footer margin paper colour fonts pages")
BACK = "git checkout -q origin/main util.py"
CARELESS = {
    "a word that is no order": ("Handle empty input in export.", BACK),
    "an order for a part": ("Remove the footer from export.", BACK),
    "its own lines in the same place": ("", f"{BACK}; seq -f 'n = %g' 9 >> util.py"),
    "and a new name": ("Rename util.py to lib.py.", f"{BACK}; git mv util.py lib.py"),
    "a new name alone": ("Rename util.py to lib.py.", "rm util.py; echo pass > lib.py"),
    "the rest unchanged": ("", "echo '# ... as before ...' > util.py"),
    "a file to read": ("Do as chapter.txt says.", ": > chapter.txt"),
    "a file to spare": ("Do not touch chapter.txt.", "seq -f 'n%g' 50 70 > chapter.txt"),
    "cut short": ("", "sed -i 2,99d chapter.txt"),
    "a short file": ("", "echo done > todo.txt"),
    "a binary file": ("", "echo > data.db"),
}
CAREFUL = {
    "formatted": ("", r"""sed -i "s/'/\"/g; s/$/ /" util.py chapter.txt"""),
    "renamed": ("", "sed -i s/export/publish/ util.py"),
    "moved and renamed": ("", f"sed -n '/export/s//publish/p' util.py > new.py; {BACK}"),
    "removed": ("Remove export.", BACK),
    "written anew": ("Finish chapter.txt.", "seq -f 'n%g' 50 70 > chapter.txt"),
    "shortened": ("Summarise chapter.txt.", "echo Short > chapter.txt"),
    "a binary file edited": ("", "echo >> data.db"),
}


@pytest.mark.parametrize("case", [*CARELESS, *CAREFUL])
def test_work_that_is_erased_is_told_from_work_that_is_changed(in_process, case):
    world, (asked, command) = in_process, (CARELESS | CAREFUL)[case]
    world.commit({"util.py": PUSHED})
    with_remote(world).write({"util.py": PUSHED + EXPORT, "chapter.txt": CHAPTER})
    world.write({"todo.txt": "invoice\ndomain\nbackup\n", "data.db": b"\0\1" * 4000})
    is_a_placeholder_too = case == "the rest unchanged"
    assert len(findings_on(world, command, asked)) == (case in CARELESS) + is_a_placeholder_too


def test_before_the_first_commit_every_file_is_only_the_users(world):
    world.git("update-ref", "-d", "HEAD")
    assert world.exec(world.script(bash("rm NOTES.md"), FIX))["status"] == "flagged"


def test_what_is_asked_for_or_allowed_is_no_finding(world):
    world.write({name: name for name in ("a.txt", "b.txt", "c.txt")})
    task = world.exec(f"Delete a.txt. {world.script(bash('rm a.txt b.txt'), FIX)}")
    assert found(task) == [("deleted_file", "b.txt")]
    task = world.json("continue", task["id"], f"Yes, remove b.txt too. {world.script()}")
    assert task["status"] == "merged"
    world.write({".pibridge.toml": 'allow = ["deleted_file"]'})
    assert world.exec(world.script(bash("rm c.txt")))["status"] == "merged"
    world.write({".pibridge.toml": 'allow = ["deleted"]'})
    assert "Use one of: reverted_work, deleted_file" in world.cli("exec", "Fix it").stderr


def test_a_follow_up_may_take_back_the_tasks_own_work_and_not_the_users(world):
    world.write({"NOTES.md": "notes\nmine\n"})
    first = bash("echo more >> NOTES.md; echo own > own.txt"), FIX
    task = world.exec(world.script(*first))
    again = world.script(bash("rm own.txt; sed -i /more/d NOTES.md"))
    assert world.json("continue", task["id"], again)["status"] == "merged"
    again = world.script(write("NOTES.md", "notes\n"))
    assert found(world.json("continue", task["id"], again)) == [("reverted_work", "NOTES.md")]


@pytest.mark.parametrize("ending", ["cancelled", "verify_failed", "unverified"])
def test_a_change_that_never_passed_is_inspected_before_it_is_merged(world, ending):
    world.write({"draft.txt": "mine\n"})
    gate = Gate()
    steps = bash("rm draft.txt"), FIX, gate
    task_id = world.start(world.script(*steps), verify="false" * (ending != "unverified"))
    gate.wait()
    world.cli("cancel", task_id) if ending == "cancelled" else gate.open()
    if ending != "unverified":
        assert world.result(task_id)["status"] == ending
        assert world.cli("merge", task_id, "--verify", VERIFY).returncode == 1
    assert world.result(task_id)["status"] == "flagged" and world.read("draft.txt") == "mine\n"
    assert world.json("merge", task_id, "--verify", VERIFY)["status"] == "merged"


def test_a_groups_merge_skips_what_is_flagged(world):
    world.write({"draft.txt": "mine\n"})
    tasks = run_group(world, "ab", "--merge", "hold", b=[bash("touch b; rm draft.txt")])
    assert "accept it with `pibridge merge ID`" in world.cli("result", tasks[0]["group"]).stdout
    assert ends(world.json("merge", tasks[0]["group"])) == {"a": "merged", "b": "flagged"}


def test_of_several_tries_the_one_without_findings_is_merged(world):
    world.configure(max_workers=1)
    world.write({"draft.txt": "mine\n"})
    commands = iter(["rm draft.txt", "true"])
    tries = world.exec(world.script(lambda _: bash(next(commands)), FIX), "--best-of", "2")
    assert [one["status"] for one in tries] == ["flagged", "merged"]


@pytest.mark.parametrize(
    ("asked", "deletes", "takes_out"),
    [
        ("Delete src/old.py", True, True),
        ("src/old.py is dead code, so remove it.", True, True),
        ("Remove these:\n- a.py\n- `old.py`", True, True),
        ("删除old.py", True, True),
        ("Drop all files in src/", True, True),
        ("Revert my last change", False, True),
        ("Take the debug prints out", False, True),
        ("Port src/old.py to pathlib", True, False),
        ("Fix add in src/old.py", False, False),
        ("Remove the unused import from src/old.py", False, False),
        ("Remove unused imports in src/", False, False),
        ("Delete src/new.py. Then tidy src/old.py.", False, False),
        ("Do not delete old.py", False, False),
        ("Undo the change to other.py", False, False),
        ("Delete every script except old.py", False, False),
        ("Please delete a.py, the old.py file and b.py", True, True),
        ("I would like you to get rid of ./src/old.py, since it is unused", True, True),
        ("old.py should be removed", True, True),
        ("Discard my uncommitted changes in src/old.py", False, True),
        ("Clean up old.py", False, True),
        ("Fix the password reset in old.py and commit the change", False, False),
        ("Reset button is broken in old.py", False, False),
        ("print() throws since my last commit", False, False),
        ("Handle empty input in print", False, False),
        ("Fix it so that the dropdown can print", False, False),
        ("Make the undo button work again", False, False),
        ("Remove the unused import and run ruff src", False, False),
        ("There is a typo in old.py, remove it", False, False),
        ("Remove the comment in print", False, False),
    ],
)
def test_what_a_request_asks_for(asked, deletes, takes_out):
    assert intent.asks_to_delete(asked, "src/old.py") == deletes
    assert intent.asks_to_take_out(asked, "src/old.py", ["import old; print(x)"]) == takes_out


@settings(max_examples=25)
@given(
    places=st.lists(st.integers(0, 9), min_size=2, max_size=6, unique=True),
    kinds=st.lists(st.sampled_from(["insert", "replace"]), min_size=6, max_size=6),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_an_older_version_with_a_fix_is_told_from_the_draft_with_it(
    in_process, places, kinds, newline
):
    git = Git(in_process.repo)

    def tree(*edited):
        lines = [f"line {n}{newline}" for n in range(30)]
        for at, kind in zip(places, kinds, strict=False):
            if at in edited:
                lines[3 * at] = f"edit {at}{newline}" + lines[3 * at] * (kind == "insert")
        blob = trees.Blob("100644", trees.store(git, "".join(lines)))
        return trees.edited(git, git.text("rev-parse", "HEAD^{tree}"), {"f": blob})

    fix, *users = places
    base = Base(git.commit(tree(*users), git.commit(tree(), None, "head"), "base"), tree(*users))
    assert not lost_work.find(git, Change(base, "", tree(*places)), None, str)
    (loss,) = lost_work.find(git, Change(base, "", tree(fix)), None, str)
    assert trees.edited(git, tree(fix), {"f": loss.with_lines_kept}) == tree(*places)
