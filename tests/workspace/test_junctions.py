"""Windows' junctions, simulated on Linux. npm and pnpm link packages with them."""

import os

import pytest
from other_platforms import pretend_platform, turn_symlinks_into_junctions

from pibridge.system import files
from pibridge.workspace.provision import find_ignored
from pibridge.workspace.provision.directory_sync import DirectorySync, SyncPass
from pibridge.workspace.sandbox import own_path


@pytest.fixture
def places(tmp_path, monkeypatch):
    """A checkout with a package of its own and one in pnpm's store, and a worktree of it."""
    checkout, worktree = tmp_path.resolve() / "checkout", tmp_path.resolve() / "worktree"
    for folder in (checkout / "own", worktree / "own", checkout / "node_modules/.pnpm/dep"):
        folder.mkdir(parents=True)
        (folder / "index.js").write_text(f"// in {folder.parent.name}")
    pretend_platform(monkeypatch, "win32", files)
    turn_symlinks_into_junctions(monkeypatch)
    files.link_folder(checkout / "node_modules/own", checkout / "own")
    files.link_folder(checkout / "node_modules/dep", checkout / "node_modules/.pnpm/dep")
    return checkout, worktree


def copy(checkout, worktree, *names):
    mirror = DirectorySync({str(checkout): str(worktree)}, SyncPass(), lambda: None)
    for name in names:
        mirror.copy(checkout / name, worktree / name)
    assert mirror.left_out == []


def test_the_copy_of_a_junction_leads_to_the_tasks_own_files(places):
    checkout, worktree = places
    files.link_folder(checkout / "node_modules/.pnpm/dep/circle", checkout / "node_modules")
    copy(checkout, worktree, "node_modules")
    assert (worktree / "node_modules/own/index.js").read_text() == "// in worktree"
    assert (worktree / "node_modules/dep").resolve() == worktree / "node_modules/.pnpm/dep"


def test_a_junction_may_be_copied_before_its_folder_is(places):
    checkout, worktree = places
    copy(checkout, worktree, "node_modules/dep")
    assert os.listdir(worktree / "node_modules") == ["dep"]
    copy(checkout, worktree, "node_modules/.pnpm")
    assert (worktree / "node_modules/dep/index.js").read_text() == "// in .pnpm"


def test_a_junction_in_place_of_a_copy_is_not_written_through(places):
    checkout, worktree = places
    (worktree / "node_modules").mkdir()
    files.link_folder(worktree / "node_modules/.pnpm", checkout / "own")
    copy(checkout, worktree, "node_modules")
    assert os.listdir(checkout / "own") == ["index.js"]
    assert os.listdir(worktree / "node_modules/.pnpm") == ["dep"]


def test_no_path_is_repointed_through_a_junction(places):
    checkout, worktree = places
    (checkout / "own/index.js").write_text(str(checkout))
    files.link_folder(worktree / "theirs", checkout / "own")
    own_path.repoint(worktree, ["theirs/index.js"], [str(checkout)], str(worktree))
    assert (checkout / "own/index.js").read_text() == str(checkout)


def test_of_a_junction_only_the_link_is_unlocked_and_removed(places):
    checkout, _ = places
    (checkout / "own").chmod(0o555)
    files.unlock_folders(checkout / "node_modules")
    assert (checkout / "own").stat().st_mode & 0o777 == 0o555
    files.remove(checkout / "node_modules/own")
    assert sorted(os.listdir(checkout / "node_modules")) == [".pnpm", "dep"]
    assert os.listdir(checkout / "own") == ["index.js"]


def test_what_lies_behind_a_junction_is_not_counted(places):
    checkout, _ = places
    before = (
        find_ignored.dir_fingerprint(checkout, "node_modules"),
        files.disk_use(checkout / "node_modules"),
    )
    (checkout / "own/new.js").write_text("new")
    assert find_ignored.dir_fingerprint(checkout, "node_modules") == before[0]
    assert files.disk_use(checkout / "node_modules") == before[1]


def test_an_entry_that_is_a_junction_to_a_folder_outside_is_known_as_one(places):
    checkout, elsewhere = places
    files.link_folder(checkout / "data", elsewhere / "own")
    assert find_ignored.linked_folder(checkout, "data") == elsewhere / "own"
    assert [name for _, name, _ in find_ignored.files_of(checkout, "data")] == ["index.js"]
