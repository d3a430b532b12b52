"""Putting the server into a host's file, and taking it out."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from pibridge.errors import Refused
from pibridge.installer import entry, startup
from pibridge.installer.changes import Change, Outcome, on_document, read
from pibridge.installer.formats import Document, Unreadable
from pibridge.installer.hosts import HOSTS, SERVER, Host
from pibridge.installer.records import EntryRecord, Records, Seam


class Site(NamedTuple):
    """A file that may hold our entry."""

    host: Host
    project: Path | None
    path: Path

    def record(self, records: Records) -> EntryRecord | None:
        found = records.files.get(str(self.path))
        return found if isinstance(found, EntryRecord) else None

    def document(self) -> Document:
        return Document.load(self.host.syntax, read(self.path))

    def inherited(self) -> Document:
        """The user-wide settings that a project's file overrides, as far as they can be read."""
        with suppress(Unreadable, Refused):
            if self.project and (user_wide := site_for(self.host, None)).path != self.path:
                return user_wide.document()
        return Document(self.host.syntax, "")

    def in_use(self) -> bool:
        """Whether it holds an entry of our name or, if it cannot be parsed, looks as if it does."""
        with suppress(Refused):
            try:
                return self.document().get(self.host.keys) is not None
            except Unreadable:
                return SERVER.encode() in (read(self.path) or b"")
        return False


def site_for(host: Host, project: Path | None) -> Site:
    """Of the files that the host reads: the one with our entry, else one that is there."""
    sites = [Site(host, project, path) for path in host.files(project)]
    existing = [site for site in sites if site.path.exists()]
    return next(filter(Site.in_use, existing), (existing or sites)[0])


def survey(records: Records, projects: Iterable[Path | None]) -> list[Site]:
    """The recorded sites, and any others that are in use in these projects (None is global)."""
    sites = {
        Path(path): Site(HOSTS[r.host], Path(r.project) if r.project else None, Path(path))
        for path, r in records.files.items()
        if isinstance(r, EntryRecord) and r.host in HOSTS
    }
    for project in projects:
        for host in HOSTS.values():
            for path in host.files(project):
                if path not in sites and (site := Site(host, project, path)).in_use():
                    sites[path] = site
    return list(sites.values())


def snippet(host: Host) -> str:
    document = Document(host.syntax, "").put(host.keys, entry.fresh(host))
    return startup.hint(host) + document.text.rstrip("\n")


def install(site: Site, records: Records, *, force: bool, only_refresh: bool = False) -> Change:
    host = site.host

    def decide(content: bytes | None, document: Document, found: Any) -> Outcome:
        blank = EntryRecord(host.name, str(site.project or ""))
        record = site.record(records) or blank
        if entry.command_of(host, found):
            wanted, ours = entry.refreshed(host, found, record.written, force)
        elif only_refresh:
            return Outcome(content, None, _not_ours(site) if found is not None else "")
        elif found is None or force:
            wanted = ours = entry.fresh(host)
            document = document if found is None else document.drop(host.keys)
            made_table = host.table not in document.data
            record = replace(blank, made_file=content is None, made_table=made_table)
        else:
            raise Refused(
                f"{site.path} has a server named {SERVER} that does not start pibridge. "
                "Rename it, or replace it with --force."
            )
        if value := entry.unwritable(host, ours):
            raise Refused(f"{host.title} would misread {value!a}. Rename that folder.")
        edited = document.put(host.keys, wanted)
        if found is None and content is not None:
            undone = _without_entry(edited, host, record).encode()
            record = replace(record, seam=Seam.between(undone, content))
        if host.startup_wait_key:
            edited = startup.with_wait(host, edited, site.inherited())
        note = f"{site.path} {lax_json(host)}. Remove them." if edited.too_lax else ""
        return Outcome(edited.encode(), replace(record, written=ours), note)

    pasteable = not entry.unwritable(host, entry.fresh(host))
    return _change(site, decide, f"Or put this in by hand:\n\n{snippet(host)}" if pasteable else "")


def remove(site: Site, records: Records) -> Change:
    def decide(content: bytes | None, document: Document, found: Any) -> Outcome:
        # The reverse of the order in which they went in, so that the seam still fits.
        document = startup.without_wait(site.host, document)
        if not entry.command_of(site.host, found):
            left = None if content is None else document.encode()
            return Outcome(left, None, _not_ours(site) if found is not None else "")
        record = site.record(records) or EntryRecord(site.host.name, "")
        rest = _without_entry(document, site.host, record)
        # OpenCode adds `$schema` to any file that it loads.
        if record.made_file and rest.data.keys() <= {"$schema"} and not rest.comments:
            return Outcome(None)
        return Outcome(record.seam.mend(rest.encode()) if record.seam else rest.encode())

    return _change(site, decide, f"Or delete `{'.'.join(site.host.keys)}` from it by hand.")


def lax_json(host: Host) -> str:
    return f"has comments or trailing commas, and {host.title} expects plain JSON"


def _without_entry(document: Document, host: Host, record: EntryRecord) -> Document:
    rest = document.drop(host.keys)
    if record.made_table and rest.data.get(host.table) == {}:
        smaller = rest.drop((host.table,))
        # Comments that the user put beside our entry keep their table.
        if smaller.comments == rest.comments:
            return smaller
    return rest


def _not_ours(site: Site) -> str:
    return f"Left the server named {SERVER} in {site.path} alone: it does not start pibridge."


def _change(
    site: Site, decide: Callable[[bytes | None, Document, Any], Outcome], by_hand: str
) -> Change:
    def with_entry(content: bytes | None, document: Document) -> Outcome:
        return decide(content, document, document.get(site.host.keys))

    parsing = on_document(site.path, site.host.syntax, with_entry)
    return Change(site.path, "mcp", parsing, [site.host], not site.project, by_hand)
