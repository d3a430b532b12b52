"""A task's conversation, which Pi keeps in a file and resumes from attempt to attempt."""

import functools
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pibridge.model.request import Request
from pibridge.pi import prompts
from pibridge.pi.json_lines import text_of
from pibridge.system import files, paths
from pibridge.system.redaction import Redactor, is_a_word
from pibridge.system.shell import move_paths

_NAME = "session.jsonl"
# The fields by which Pi finds its way through the file, and those that hold no text.
_STRUCTURE = {
    *("type", "id", "parentId", "targetId", "firstKeptEntryId", "timestamp", "role", "api"),
    *("provider", "model", "modelId", "toolCallId", "toolName", "stopReason", "mimeType"),
}


def session_file(task_id: str) -> Path:
    """In a folder of its own: that folder is the only part of the state that Pi may write."""
    return files.private_dir(paths.task_dir(task_id) / "pi") / _NAME


def reviewers_file(task_id: str) -> Path:
    """Apart from the worker's, of which a reviewer gets nothing."""
    return files.private_dir(files.private_dir(paths.task_dir(task_id) / "review") / "pi") / _NAME


def begin(session: Path, folder: Path) -> None:
    """Start the conversation if there is none. Pi works where this says, wherever it is started."""
    if not os.path.lexists(session):
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        header = {"type": "session", "version": 3, "id": os.urandom(16).hex(), "timestamp": now}
        files.write_atomically(session, json.dumps(header | {"cwd": str(folder)}).encode() + b"\n")


def set_aside(session: Path) -> list[str]:
    """Make way for an empty conversation. Returns what the user added to the task in the old."""
    said = _follow_ups(session)
    with suppress(FileNotFoundError):
        session.rename(session.with_name(f"session-{time.time_ns()}.jsonl"))
    return said


def questions_set_aside(session: Path) -> list[str]:
    """Without these, the user's answers may mean nothing."""
    old = sorted(session.parent.glob("session-*.jsonl"))
    messages = (entry.get("message") or {} for one in old for entry in _entries(one))
    said = (text_of(one) for one in messages if one.get("role") == "assistant")
    return list(filter(None, map(prompts.question_in, said)))


def asked(task_id: str, request: Request) -> Callable[[], str]:
    """All that the user has asked of the task. It is read only if it is needed."""
    first = [request.task, request.background, request.constraints or ""]
    return functools.cache(lambda: "\n".join([*first, *_follow_ups(session_file(task_id))]))


def tool_calls(task_id: str) -> Callable[[], tuple[str, float]]:
    """The text of the worker's calls, and when it began. They are read only if they are needed."""

    def read() -> tuple[str, float]:
        texts: list[str] = []
        began = 0.0
        for entry in _entries(session_file(task_id)):
            if entry.get("type") == "session":
                began = datetime.fromisoformat(entry["timestamp"]).timestamp()
            for block in (entry.get("message") or {}).get("content") or ():
                if isinstance(block, dict) and block.get("type") == "toolCall":
                    texts += _texts_in(block.get("arguments"))
        return "\n".join(texts), began

    return read


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _follow_ups(session: Path) -> list[str]:
    messages = (entry.get("message") or {} for entry in _entries(session))
    said = (prompts.follow_ups_in(text_of(one)) for one in messages if one.get("role") == "user")
    return list(filter(None, said))


def folder_note(session: Path) -> Path:
    """Names the folder that the paths in the conversation lead to."""
    return session.parent.with_name("worktree")


def move_to(session: Path, worktree: Path) -> None:
    """Make every path in the conversation lead to `worktree`; the old one may be another task's.

    That includes the directory in the file's header.
    """
    note = folder_note(session)
    if note.exists() and (old := os.fsdecode(note.read_bytes())) != str(worktree):
        _rewrite(session, lambda text: move_paths(text, [old], str(worktree)))
    files.write_atomically(note, os.fsencode(worktree))


def scrub(session: Path, redactor: Redactor) -> None:
    """Take out the secrets that commands printed, and keep the file to its owner."""
    if not session.is_file() or session.is_symlink():
        return
    session.chmod(0o600)
    leaked = set(_leaked(session, [value for value, _ in redactor.secrets]))
    if leaked:
        _rewrite(session, lambda text: redactor(text, only=leaked))


def _leaked(session: Path, values: Iterable[str]) -> Iterator[str]:
    """A plain word that was said before any tool showed it is just a word."""
    unseen = {value: json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
    with session.open(encoding="utf-8", errors="replace", newline="\n") as file:
        while unseen and (line := file.readline()):
            for value in [value for value, spelled in unseen.items() if spelled in line]:
                del unseen[value]
                if not is_a_word(value) or '"toolResult"' in line:
                    yield value


def _entries(session: Path) -> Iterator[dict[str, Any]]:
    if session.is_file() and not session.is_symlink():
        with session.open("rb") as file:
            for line in file:
                with suppress(ValueError):  # torn by a crash
                    yield json.loads(line)


def _rewrite(session: Path, change: Callable[[str], str]) -> None:
    if not session.is_file() or session.is_symlink():
        return
    with files.scratch() as scratch:
        with open(scratch / "session", "wb", opener=files.private_opener) as new:
            for entry in _entries(session):
                new.write(json.dumps(_changed(entry, change)).encode() + b"\n")
        os.replace(scratch / "session", session)


def _changed(value: Any, change: Callable[[str], str], is_content: bool = False) -> Any:
    """Within `is_content`, a tool chose the keys, so none of them is Pi's."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {
            key: item
            if key in _STRUCTURE and not is_content
            else _changed(item, change, is_content or key in ("arguments", "details"))
            for key, item in value.items()
        }
    if isinstance(value, list):
        pairs = ((item, _changed(item, change, is_content)) for item in value)
        # Providers sign their models' thinking, and reject a block that was edited.
        return [new for old, new in pairs if new == old or not _is_thinking(old)]
    return value


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "thinking"
