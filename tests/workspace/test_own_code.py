"""Verify must judge the task's code, by whatever way a command leads back to the checkout."""

import shutil
import sys

import pytest
from harness import BUGGY, FIX, FIXED, VERIFY

from pibridge.demo.scripted_model import bash, edit, write

ADDS = "-c 'from calc import add; assert add(2, 3) == 5, add(2, 3)'"
HOOK = """
import importlib.util, sys

class Finder:
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {!r}) if name == "calc" else None

sys.meta_path.append(Finder)
"""


def assert_judged(world, verify, source="calc.py"):
    """The checkout's own code passes, so a task that breaks it can pass only by running that."""
    bad = world.exec(world.script(edit(source, "a + b", "a * b")), verify=verify)
    assert bad["status"] == "verify_failed" and "AssertionError: 6" in bad["verify"]["output"]
    good = world.exec(world.script(edit(source, "a + b", "b + a")), verify=verify)
    assert good["status"] == "merged", good


@pytest.fixture
def at_home(world):
    world.repo = shutil.move(world.repo, world.home / "project")
    return world


@pytest.mark.parametrize("folder", ["~/project", '"$HOME/project"', '"${HOME}"/project'])
def test_the_checkout_written_from_home(at_home, folder):
    at_home.at_level("none")
    at_home.commit({"calc.py": FIXED})
    assert_judged(at_home, f"cd {folder} && python {ADDS}")


@pytest.mark.real_pi
def test_a_worker_that_writes_the_checkout_from_home_edits_its_worktree(at_home):
    world = at_home
    world.configure(sandbox="off")
    before = world.checkout_state()
    script = world.script(bash("cd ~/project && echo changed > NOTES.md"))
    task = world.exec(script, "--scope", "~/project/NOTES.md", verify=None)
    assert (task["status"], task["files"][0]["path"]) == ("unverified", "NOTES.md")
    assert world.checkout_state() == before


@pytest.mark.parametrize(
    ("install", "python"),
    [
        ("path", "~/env/bin/python"),
        ("path", ". ~/env/bin/activate && python"),
        ("hook", "timeout 60 ~/env/bin/python"),
    ],
)
@pytest.mark.quick_cases(1)
def test_an_editable_install_in_an_environment_that_nothing_announces(world, install, python):
    world.at_level("none")
    (world.repo / "calc.py").unlink()
    world.commit({"backend/src/calc.py": FIXED})
    world.must(sys.executable, "-m", "venv", "--without-pip", world.home / "env")
    (site,) = world.home.glob("env/lib/*/site-packages")
    source = world.repo / "backend/src/calc.py"
    (site / "finder.py").write_text(HOOK.format(str(source)))
    (site / "calc.pth").write_text("import finder" if install == "hook" else str(source.parent))
    assert_judged(world, f"{python} {ADDS}", "backend/src/calc.py")
    removed = world.exec(world.script(bash("rm -r backend")), verify=f"{python} {ADDS}")
    assert "No module named 'calc'" in removed["verify"]["output"]


def test_a_folder_of_the_checkout_that_joins_the_search_later(either_world):
    world = either_world
    (world.home / "late.py").write_text(f"import sys; sys.path.insert(0, {str(world.repo)!r})")
    world.commit({"calc.py": FIXED})
    assert_judged(
        world, "PYTHONPATH=$PYTHONPATH:~ python " + ADDS.replace("from", "import late; from")
    )


def test_the_users_own_sitecustomize_still_runs(world):
    world.at_level("none")
    (world.home / "sitecustomize.py").write_text("MINE = 'it ran'")
    verify = "python -c 'import sitecustomize; print(sitecustomize.MINE)'"
    task = world.exec(world.script(FIX), verify=verify, env={"PYTHONPATH": str(world.home)})
    assert task["verify"]["output"] == "it ran\n"


def test_a_script_that_names_the_checkout_never_tests_the_checkouts_code(either_world):
    world = either_world
    world.commit({"calc.py": FIXED, "check.sh": f"cd {world.repo}\n{VERIFY}\n"})
    task = world.exec(world.script(write("calc.py", BUGGY)), verify="sh check.sh")
    if world.level == "none":
        assert task["status"] == "setup_failed" and "relative path" in task["reason"]
    else:
        assert task["status"] == "verify_failed"


def test_what_setup_builds_is_built_from_the_tasks_sources(world):
    world.require("make")
    files = {"Makefile": "build:\n\tmkdir -p dist && cp calc.py dist\n", ".gitignore": "dist\n"}
    world.commit(files | {"calc.py": FIXED, ".pibridge.toml": 'setup = "make build"'})
    assert_judged(world, f"cd dist && python {ADDS}")


def test_a_file_committed_before_its_attributes_is_no_change(world):
    world.write({"win.txt": "one\r\ntwo\r\n"})
    world.must("touch", "-t", "200101010000", "win.txt")  # so that git trusts its index
    world.commit({})
    world.commit({".gitattributes": "*.txt text\n"})
    script = world.script(bash("touch win.txt"), FIX)
    task = world.exec(script, "--scope", "calc.py", verify=f"touch win.txt; {VERIFY}")
    assert (task["status"], task["notes"]) == ("merged", [])
    assert world.read("win.txt") == "one\r\ntwo\r\n"
