"""What a task says as it goes. These change often, so they are files and not rows."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from pibridge.model.task import EntryKind, TranscriptEntry
from pibridge.model.views import Progress
from pibridge.system import files, paths
from pibridge.system.text import head

MAX_ENTRY_CHARACTERS = 20_000
MAX_BYTES = 20_000_000
_ENTRY = msgspec.json.Decoder(TranscriptEntry)


def _log(task_id: str) -> Path:
    return paths.task_dir(task_id) / "transcript.jsonl"


def append(task_id: str, kind: EntryKind, text: str) -> None:
    """Past `MAX_BYTES` the worker's chatter is dropped. No task fails for want of its log."""
    entry = TranscriptEntry(time.time(), kind, head(text, MAX_ENTRY_CHARACTERS))
    with suppress(OSError), open(_log(task_id), "ab", opener=files.private_opener) as log:
        if log.tell() < MAX_BYTES or kind in ("attempt", "verify", "status"):
            log.write(msgspec.json.encode(entry) + b"\n")


def read(task_id: str, offset: int = 0) -> tuple[list[TranscriptEntry], int]:
    """The entries from `offset` on, and the offset of the next."""
    entries = []
    if _log(task_id).exists():
        with _log(task_id).open("rb") as log:
            log.seek(offset)
            while (line := log.readline()).endswith(b"\n"):
                offset += len(line)
                try:
                    entries.append(_ENTRY.decode(line))
                except msgspec.DecodeError:
                    continue  # torn by a crash
    return entries, offset


def set_progress(task_id: str, progress: Progress) -> None:
    with suppress(OSError):
        path = paths.task_dir(task_id) / "progress.json"
        files.write_atomically(path, msgspec.json.encode(progress))


def get_progress(task_id: str) -> Progress:
    try:
        stored = (paths.task_dir(task_id) / "progress.json").read_bytes()
        return msgspec.json.decode(stored, type=Progress)
    except (OSError, msgspec.DecodeError):
        return Progress()
