"""Making a worker's own git directory, which is a copy of the user's, harmless to their remotes."""

from pibridge.confinement import registries
from pibridge.repo.worktree import Worktree
from pibridge.workspace import git_dir, secrets

# Each by name too, since that outranks the general rule.
_NO_TRANSPORTS = "[protocol]\n\tallow = never\n" + "".join(
    f'[protocol "{name}"]\n\tallow = never\n' for name in ("file", "git", "ssh", "http", "https")
)


def disarm(worktree: Worktree, *, has_sandbox: bool) -> None:
    """With no sandbox to keep the remotes out of reach, git itself is told to call none."""
    for path in git_dir.settings_files(worktree):
        text = registries.text_of(path)
        clean = registries.without_logins(text) + ("" if has_sandbox else f"\n{_NO_TRANSPORTS}")
        if clean != text:
            path.write_bytes(clean.encode("utf-8", "surrogateescape"))
    for path in (worktree.path / ".git").glob("*"):
        if path.is_file() and (secrets.is_named_like_one(path.name) or "credential" in path.name):
            path.unlink()
