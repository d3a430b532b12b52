"""Reading what users write, and writing so that a crash leaves the old file or the new one."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pibridge.errors import UsageError
from pibridge.system import paths

MAX_SETTINGS_BYTES = 1_000_000


def read_settings(path: Path) -> str:
    """The text of a file that a user edits, without a BOM and with plain newlines."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise UsageError(f"{path} is over 1 MB. Is it the right file?")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8. Save it with that encoding.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def private_dir(path: Path) -> Path:
    """Make `path`, and any missing parent, readable by its owner only."""
    if not path.is_dir():
        private_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def mode_like(folder: Path) -> int:
    """For a copy of the folder: closed to others as that is, and open to its owner."""
    return folder.stat().st_mode & 0o777 | stat.S_IRWXU


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_atomically(path: Path, data: bytes, *, durable: bool = False) -> None:
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "xb", opener=private_opener) as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def is_junction(status: os.stat_result) -> bool:
    """Windows' other link to a folder, which Python takes for the folder itself."""
    if sys.platform == "win32":
        return status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
    return False


def kind(status: os.stat_result) -> int:
    """One of `stat.S_IFDIR`, `stat.S_IFLNK` and so on. A junction is a link."""
    return stat.S_IFLNK if is_junction(status) else stat.S_IFMT(status.st_mode)


def is_link(path: Path) -> bool:
    try:
        return kind(os.lstat(path)) == stat.S_IFLNK
    except OSError:
        return False


def is_real_dir(path: Path | os.DirEntry[str]) -> bool:
    """A folder, and no link to one."""
    if isinstance(path, Path):
        return path.is_dir() and not is_link(path)
    if sys.platform == "win32":  # elsewhere, this would cost a system call for each entry
        return kind(path.stat(follow_symlinks=False)) == stat.S_IFDIR
    return path.is_dir(follow_symlinks=False)


def link_folder(link: Path, target: Path) -> None:
    if sys.platform == "win32":  # it reserves symlinks for administrators
        import _winapi

        # A junction may lead nowhere, but Python makes one only to a folder that exists.
        missing = [folder for folder in (target, *target.parents) if not os.path.lexists(folder)]
        with ExitStack() as stack:
            for folder in reversed(missing):
                folder.mkdir()
                stack.callback(folder.rmdir)
            _winapi.CreateJunction(str(target), str(link))
    else:
        link.symlink_to(target)


def unlock_folders(top: Path) -> None:
    """Give the owner access to every folder below `top`. Go, for one, leaves them read-only."""
    top.chmod(top.stat().st_mode | stat.S_IRWXU)
    for entry in os.scandir(top):
        if is_real_dir(entry):
            unlock_folders(Path(entry.path))
        else:
            _make_deletable(Path(entry.path))


def _make_deletable(file: Path) -> None:
    """Windows deletes no file that is read-only, as git's objects are."""
    if sys.platform == "win32" and file.is_file() and not is_link(file):
        file.chmod(file.stat().st_mode | stat.S_IWRITE)


def remove(path: Path) -> None:
    """Remove a file or a whole folder. Of a link, only the link goes."""
    import shutil

    if not is_real_dir(path):
        _make_deletable(path)
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        unlock_folders(path)
        shutil.rmtree(path)


def disk_use(path: Path) -> int:
    """The bytes in the files below `path`, not following links."""
    total = 0
    for folder, below, names in os.walk(path):
        below[:] = [name for name in below if is_real_dir(Path(folder, name))]
        for name in names:
            try:
                total += os.lstat(os.path.join(folder, name)).st_size
            except FileNotFoundError:
                continue
    return total


def is_full(folder: Path, *, nearly: bool = False) -> bool:
    """Whether the folder's disk has next to no room, or no free inode."""
    import shutil

    try:
        total, _, free = shutil.disk_usage(folder)
    except OSError:
        return False
    if sys.platform != "win32" and (status := os.statvfs(folder)).f_files and not status.f_favail:
        return True
    return bool(total) and free < (500_000_000 if nearly else min(20_000_000, total // 50))


def full_among(folders: Iterable[Path], said: str) -> list[Path]:
    """Those whose disk is full, given what a program that failed on them has said."""
    # A program that runs out of room often deletes what it was writing.
    is_hinted = "no space left on device" in said.lower()
    return [folder for folder in folders if is_full(folder, nearly=is_hinted)]


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder that no sandboxed worker can write. `gc` removes those that a crash leaves."""
    folder = private_dir(paths.state_dir() / "scratch" / os.urandom(6).hex())
    try:
        yield folder
    finally:
        remove(folder)
