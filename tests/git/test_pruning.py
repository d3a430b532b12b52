"""A ref that is set while the user's `git gc --prune=now` runs may lead to missing objects."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from harness import until

from pibridge.errors import GitError
from pibridge.git import refs, trees
from pibridge.git.checkout import Checkout


@contextmanager
def collector(world, option, removing):
    """Looks like `git gc`. It removes an object and ends, as soon as someone waits for it."""
    words = [sys.executable, "-c", "import sys; sys.stdin.read()", option]
    with subprocess.Popen(words, stdin=subprocess.PIPE) as process:
        until(lambda: option in psutil.Process(process.pid).cmdline())  # empty for a moment

        def finish(_):
            (world.repo / ".git/objects" / removing[:2] / removing[2:]).unlink(missing_ok=True)
            process.stdin.close()
            process.wait()

        (world.repo / ".git/gc.pid").write_text(f"{process.pid} host")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(refs.waits.Wait, "go_on", finish)
            yield process


@pytest.fixture
def new_commit(in_process):
    checkout = Checkout.around(in_process.repo)
    git, blob = checkout.git, trees.store(checkout.git, "new")
    tree = trees.edited(git, checkout.tree_of(checkout.head()), {"a": trees.Blob("100644", blob)})
    return checkout, git.commit(tree, checkout.head(), "new"), blob


def test_a_commit_that_a_running_gc_prunes_gets_no_ref(world, new_commit):
    checkout, commit, blob = new_commit
    done = []
    with (
        collector(world, "--prune=now", blob),
        pytest.raises(GitError),
        refs.safe_from_pruning(checkout, commit, lambda: done.append("taken back")),
    ):
        done.append("set")
    assert done == []


@pytest.mark.parametrize(("option", "is_taken_back"), [("--prune=now", True), ("--auto", False)])
def test_a_ref_is_taken_back_if_a_gc_that_prunes_began_meanwhile(
    world, new_commit, option, is_taken_back
):
    checkout, commit, blob = new_commit
    done = []
    with ExitStack() as stack:
        if is_taken_back:
            stack.enter_context(pytest.raises(GitError))
        with refs.safe_from_pruning(checkout, commit, lambda: done.append("taken back")):
            stack.enter_context(collector(world, option, blob))
    assert done == ["taken back"] * is_taken_back
