"""Bringing what earlier versions stored up to date, once, when the store is opened.

A runner of an earlier version that is still at work cannot read its task afterwards. It stops, and
the task ends as `interrupted`, with its work kept.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from pibridge.model.rounds import MergeRecord, by_task
from pibridge.model.status import LIVE
from pibridge.model.task import Task
from pibridge.store import merge_log
from pibridge.workspace import pool_entries

Query = Callable[..., list[Any]]
_Json = dict[str, Any]
_UNREADABLE = (msgspec.MsgspecError, LookupError, TypeError, ValueError, AttributeError)


def _split_records(query: Query) -> None:
    """Version 5: a task's record has parts, one of which holds its rows of `landings`."""
    merges = merges_before_5(query("SELECT number, root, record FROM landings ORDER BY number"))
    of_tasks, tasks = by_task(merge for _, merge in merges), []
    for task_id, root, status, created, record in query("SELECT * FROM old_tasks"):
        ended, group = None if status in LIVE else created, None
        # A record that is damaged stays as it is, for `repair` to deal with.
        if task := task_before_5(record, of_tasks.get(task_id, ())):
            record, ended, group = msgspec.json.encode(task), task.run.ended, task.group
            tasks.append(task)
        row = (task_id, root, status, created, ended, group, record)
        query("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
    name_worktrees(tasks)
    for root in {root for root, _ in merges}:  # version 1 kept no merge log
        merge_log.restore(root, [merge for its_root, merge in merges if its_root == root])


def merges_before_5(rows: Iterable[tuple[int, str, bytes]]) -> list[tuple[str, MergeRecord]]:
    """The rows of `landings` that can be read, each with its checkout.

    Their numbers are small, so in a merge log they come before all others.
    """
    found = []
    for number, root, record in rows:
        with suppress(*_UNREADABLE):
            merge = msgspec.json.decode(record, type=MergeRecord)
            found.append((root, replace(merge, number=int(number))))
    return found


def name_worktrees(tasks: Iterable[Task]) -> None:
    """Version 1 did not note in a worktree whose unsaved edits it holds."""
    pool_entries.name_owners({t.id: Path(t.unsaved.worktree) for t in tasks if t.unsaved})


# The steps that make each version from the one before. Only ever add to this list.
MIGRATIONS: tuple[tuple[str | Callable[[Query], None], ...], ...] = (
    (
        """CREATE TABLE tasks (id TEXT PRIMARY KEY, root TEXT NOT NULL, status TEXT NOT NULL,
           created REAL NOT NULL, record BLOB NOT NULL)""",
        "CREATE INDEX tasks_by_status ON tasks (status)",
        "CREATE INDEX tasks_by_root ON tasks (root, created)",
        """CREATE TABLE tickets (place INTEGER NOT NULL, task TEXT NOT NULL, pool TEXT NOT NULL,
           size INTEGER NOT NULL, granted INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (task, pool))""",
        """CREATE TABLE inbox (number INTEGER PRIMARY KEY, task TEXT NOT NULL, kind TEXT NOT NULL,
           text TEXT NOT NULL)""",
        """CREATE TABLE landings (number INTEGER PRIMARY KEY AUTOINCREMENT, root TEXT NOT NULL,
           task TEXT NOT NULL, record BLOB NOT NULL)""",
        "CREATE TABLE verdicts (key TEXT PRIMARY KEY, at REAL NOT NULL, record BLOB NOT NULL)",
    ),
    ("CREATE TABLE groups (id TEXT PRIMARY KEY, record BLOB NOT NULL)",),
    (
        """CREATE TABLE outcomes (task TEXT NOT NULL, root TEXT NOT NULL, created REAL NOT NULL,
           record BLOB NOT NULL, PRIMARY KEY (created, task))""",
        "CREATE INDEX outcomes_by_root ON outcomes (root, created)",
    ),
    ("CREATE TABLE spending (day TEXT PRIMARY KEY, dollars REAL NOT NULL)",),
    (
        "ALTER TABLE tasks RENAME TO old_tasks",
        # With no column `created`, an older runner cannot search the table, find nothing in
        # the new records, and take a worktree with unsaved edits for unused.
        """CREATE TABLE tasks (id TEXT PRIMARY KEY, root TEXT NOT NULL, status TEXT NOT NULL,
           created_at REAL NOT NULL, ended_at REAL, group_id TEXT, record BLOB NOT NULL)""",
        _split_records,
        "DROP TABLE old_tasks",
        "DROP TABLE landings",
        "CREATE INDEX tasks_by_end ON tasks (ended_at)",
        "CREATE INDEX tasks_by_root ON tasks (root, created_at)",
    ),
)


def task_before_5(record: bytes, merges: Iterable[MergeRecord] = ()) -> Task | None:
    """A task from the flat record of versions 1 to 4. None if it cannot be read."""
    with suppress(*_UNREADABLE):
        task = msgspec.convert(_in_parts(_with_log_numbers(msgspec.json.decode(record))), Task)
        return replace(task, merges=replace(task.merges, records=tuple(merges)))
    return None


def _with_log_numbers(value: Any) -> Any:
    """A base had a number in the store and, after version 1, one in the merge log."""
    if isinstance(value, list):
        return list(map(_with_log_numbers, value))
    if not isinstance(value, dict):
        return value
    if number := value.get("last_entry") or value.get("landing"):
        value = value | {"last_merge": number}
    return {key: _with_log_numbers(inner) for key, inner in value.items()}


def _in_parts(old: _Json) -> _Json:
    run, status = old["run"], old.get("status", "queued")
    if run["job"] not in ("work", "merge", "undo", "commit"):
        raise ValueError("a later version's record, which would lose all its parts here")
    is_side_job = run["job"] in ("undo", "commit")
    own_status = run.get("before", "merged") if is_side_job and status in LIVE else status
    is_done = run.get("is_done") or (run["job"], status) == ("undo", "undone")
    reason, refusal = old.get("reason", ""), ""
    if is_side_job and not is_done:
        reason, refusal = run.get("failure", {}).get("reason", ""), reason
    count, is_merged = old.get("landed", 0), own_status == "merged"
    has_all_rounds = old.get("earlier") or old.get("is_round_merged")
    level = old.get("workspace") or {True: "copy", False: "none", None: None}[old.get("sandboxed")]
    return _some(old, "id", "request", "created", "seconds", "attempts", "reported") | {
        "plan": old["plan"] | _some(old, "from_ref"),
        "run": _some(run, "mark", "before", "grouped", "pid", "launched", "environment")
        | _some(old, "told", started="resumed")
        | {
            "job": _job(run, refusal),
            "ended": None if status in LIVE else old.get("ended", old["created"]),
        },
        "status": own_status if run["job"] == "commit" else status,
        "reason": reason,
        "worker": _some(old, "answer", "commands", "notes", "outputs") | {"level": level},
        "verification": _some(old, "verdict", "suite", notes="merge_notes")
        | _some(run, "check")
        | {"sight": _some(old, "passed_before", "sees_change")},
        "rounds": _some(old, "earlier", "whole", "unfinished", "follow_ups", latest="change")
        | {
            "is_merged": is_merged or old.get("is_round_merged", False),
            "missing": 0 if has_all_rounds else max(count - is_merged, 0),
        },
        "merges": _some(old, "left_out", "taken_back", "gone", "mixed", "unsettled")
        | _some(old, "commit", "commit_branch", count="landed"),
        "location": _location(old),
        "member": old["member"] | _some(old, "lost_to") if "member" in old else None,
    }


def _job(run: _Json, refusal: str) -> _Json:
    match run["job"]:
        case "merge":
            return {"type": "merge"} | _some(run, "edit_tests", "part", "moved")
        case "undo" | "commit":
            return {"type": run["job"], "refusal": refusal} | _some(run, "paths", "commits")
    work = {"type": "work"} | _some(run, "model", "message", "starts_over", "spent_before")
    work |= _some(run, "stays", "gave_up_on", last_ending="failure")
    return {"type": "member_merge", "work": work, "rung": run["rung"]} if "rung" in run else work


def _location(old: _Json) -> _Json | None:
    for key, kind in (("unsaved", "worktree"), ("away", "machine")):
        if key in old:
            return {"type": kind, **old[key]}
    return None


def _some(old: _Json, *same: str, **renamed: str) -> _Json:
    """A record holds no field that has its default, so any of these may be missing."""
    names = {name: name for name in same} | renamed
    return {new: old[name] for new, name in names.items() if name in old}
