"""The findings on what a shell command does to the user's files, with no task around it."""

from pibridge.git import trees
from pibridge.git.checkout import Checkout
from pibridge.git.snapshot import snapshot
from pibridge.model.change import Base, Change
from pibridge.model.request import Plan
from pibridge.verify.findings import inspection


def findings_on(world, command, asked=""):
    """Needs the `in_process` fixture. The command runs in a copy of the checkout's snapshot."""
    checkout = Checkout.around(world.repo)
    git, before = checkout.git, snapshot(checkout).tree
    base = Base(git.commit(before, checkout.head(), "base"), before)
    (copy := world.folder / "copy").mkdir()
    env = {"GIT_DIR": str(checkout.git_dir), "GIT_INDEX_FILE": str(world.folder / "index")}
    script = f"set -e; git read-tree --reset -u {before}; {command}; git add -A; git write-tree"
    after = world.must("sh", "-c", script, cwd=copy, env=env)
    assert after != before
    change = Change(base, "", after, trees.file_changes(git, before, after))
    plan = Plan(str(world.repo), "implement", "mock/weak", 1, ())
    return inspection.inspected(checkout, plan, change, None, lambda: asked).serious
