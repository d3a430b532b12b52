"""Pool entries of the first release name no task, until the store's migration marks them."""

from pibridge.system import paths
from pibridge.workspace import pool_entries
from pibridge.workspace.pool_entries import PoolEntry


def entry_with(name, *marks):
    folder = paths.worktrees_dirs()[0] / "0000aaaan" / name
    (folder / "w").mkdir(parents=True)
    for mark in ("link", *marks):
        (folder / mark).touch()
    return PoolEntry(folder)


def test_only_an_entry_with_edits_and_no_task_gets_an_owner(in_process):
    found = {
        "t-old": entry_with("a", "dirty"),
        "t-handed-back": entry_with("b"),
        "t-saved": entry_with("c", "dirty", "expendable"),
        "t-leased-again": entry_with("d", "dirty", "of-t-other"),
    }
    unclaimed = entry_with("e", "dirty")

    pool_entries.name_owners({task_id: entry.folder / "w" for task_id, entry in found.items()})

    assert [task_id for task_id, entry in found.items() if entry.is_of(task_id)] == ["t-old"]
    assert not found["t-saved"].may_hold_edits
    assert unclaimed.may_hold_edits and not unclaimed.is_of("t-old")
