"""Making Codex wait for the server, so that its first request to the model has our tools.

By default it waits one second, which is about what the server needs on an idle machine. The only
setting for this is outside our entry, among the user's own. So our line carries a comment, and is
ours only while it has both that comment and our value.
"""

from pibridge.installer.formats import Document
from pibridge.installer.hosts import Host

# Not 0, for no limit: the wait covers every server, and one that hangs would then cost a minute.
WAIT_MS = 15_000
_MARK = "# added by pibridge"


def is_missing(host: Host, document: Document) -> bool:
    return host.startup_wait_key is not None and host.startup_wait_key not in document.data


def with_wait(host: Host, document: Document, inherited: Document) -> Document:
    """`inherited` is the file whose settings `document` overrides: the user's value there holds."""
    assert host.startup_wait_key
    if not is_missing(host, without_wait(host, inherited)):
        return without_wait(host, document)
    if is_missing(host, document):
        return document.put_with_comment((host.startup_wait_key,), WAIT_MS, _MARK)
    return document


def without_wait(host: Host, document: Document) -> Document:
    key = host.startup_wait_key
    if key and document.get((key,)) == WAIT_MS and document.comment_on((key,)) == _MARK:
        return document.drop((key,))
    return document


def hint(host: Host) -> str:
    """For an entry that is pasted. As a live line, it would fall into the table above it."""
    key = host.startup_wait_key
    return f"# Above the file's first table, also put: {key} = {WAIT_MS}\n" if key else ""
