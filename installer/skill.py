"""Installing the `pi-delegate` skill, and removing it."""

from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Literal, NamedTuple

from pibridge.installer.changes import EditResult, FileEdit
from pibridge.installer.hosts import HOSTS, Host
from pibridge.installer.records import InstallRecords, SkillRecord, digest

NAME = "pi-delegate"

_BOM = b"\xef\xbb\xbf"


def packaged() -> bytes:
    return _plain((files("pibridge.skills") / NAME / "SKILL.md").read_bytes())


def _plain(content: bytes) -> bytes:
    """What git or an editor does to a file in passing is no edit."""
    return content.removeprefix(_BOM).replace(b"\r\n", b"\n").rstrip() + b"\n"


class SkillCopy(NamedTuple):
    """Where a host looks for the skill."""

    host: Host
    project: Path | None
    path: Path

    def state(
        self, content: bytes | None, records: InstallRecords
    ) -> Literal["missing", "current", "old", "edited"]:
        if content is None:
            return "missing"
        if _plain(content) == packaged():
            return "old" if content.startswith(_BOM) else "current"  # Codex skips it with a BOM
        ours = {record.digest for record in records.files.values() if type(record) is SkillRecord}
        return "old" if digest(_plain(content)) in ours else "edited"


def copy_for(host: Host, project: Path | None) -> SkillCopy | None:
    folder = host.skills_folder(project)
    return SkillCopy(host, project, folder / NAME / "SKILL.md") if folder else None


def survey(records: InstallRecords, projects: Iterable[Path | None]) -> list[SkillCopy]:
    """The recorded copies, and any others in these projects (None is global)."""
    copies = {
        Path(path): SkillCopy(HOSTS[r.host], Path(r.project) if r.project else None, Path(path))
        for path, r in records.files.items()
        if isinstance(r, SkillRecord) and r.host in HOSTS
    }
    for project in projects:
        for copy in filter(None, (copy_for(host, project) for host in HOSTS.values())):
            if copy.path.is_file():
                copies.setdefault(copy.path, copy)
    return list(copies.values())


def install(
    copy: SkillCopy, records: InstallRecords, *, force: bool, only_refresh: bool = False
) -> FileEdit:
    def decide(content: bytes | None) -> EditResult:
        state = copy.state(content, records)
        if state == "missing" and only_refresh:
            return EditResult(None)
        if state == "edited" and not force:
            return _kept(copy, content, records, "--force replaces it")
        record = SkillRecord(copy.host.name, str(copy.project or ""), digest(packaged()))
        return EditResult(content if state == "current" else packaged(), record)

    return FileEdit(copy.path, "skill", decide, [] if only_refresh else [copy.host])


def remove(copy: SkillCopy, records: InstallRecords, *, force: bool) -> FileEdit:
    def decide(content: bytes | None) -> EditResult:
        if copy.state(content, records) == "edited" and not force:
            return _kept(copy, content, records, "`pibridge remove skill --force` removes it")
        return EditResult(None)

    return FileEdit(copy.path, "skill", decide)


def _kept(
    copy: SkillCopy, content: bytes | None, records: InstallRecords, remedy: str
) -> EditResult:
    note = f"Kept {copy.path}, which has been edited; {remedy}."
    return EditResult(content, records.files.get(str(copy.path)), note)
