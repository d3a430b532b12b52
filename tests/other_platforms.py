"""Stand-ins for other platforms. They follow Python's source and docs, and prove no more."""

import errno
import os
import stat
import sys
from contextlib import nullcontext
from types import SimpleNamespace

_JUNCTION_TAG = 0xA0000003


def pretend_platform(monkeypatch, platform, *modules):
    """For these modules alone: the standard library would go looking for that platform's parts."""
    for module in modules:
        pretended = SimpleNamespace(**vars(sys) | {"platform": platform})
        monkeypatch.setattr(module, "sys", pretended, raising=False)


class _Status:
    def __init__(self, real):
        self._real, is_link = real, stat.S_ISLNK(real.st_mode)
        self.st_mode = stat.S_IFDIR | 0o777 if is_link else real.st_mode
        self.st_reparse_tag = _JUNCTION_TAG if is_link else 0

    def __getattr__(self, name):
        return getattr(self._real, name)


class _Entry:
    def __init__(self, real):
        self.name, self.path = real.name, real.path

    def __fspath__(self):
        return self.path

    def stat(self, follow_symlinks=True):
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def is_dir(self, follow_symlinks=True):
        return stat.S_ISDIR(self.stat(follow_symlinks).st_mode)

    def is_symlink(self):
        return False


class _Entries(nullcontext):
    def __init__(self, real):
        super().__init__(self)
        self._entries = map(_Entry, list(real))

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._entries)


def turn_symlinks_into_junctions(monkeypatch):
    """From here on, a symlink looks like a folder in all but its reparse tag.

    A new one can be made only through `_winapi`, by absolute path, to a folder that exists.
    """
    real = SimpleNamespace(**vars(os))

    def status(path, *, follow_symlinks=True, **options):
        return _Status(real.stat(path, follow_symlinks=follow_symlinks, **options))

    def scandir(path):  # `shutil.rmtree` gives a descriptor. It enters no junction on Windows
        return real.scandir(path) if isinstance(path, int) else _Entries(real.scandir(path))

    def realpath(path, strict=False):
        with monkeypatch.context() as seeing_links:
            seeing_links.setattr(os, "lstat", real.lstat)
            return real_realpath(path, strict=strict)

    def symlink(*_):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    def create_junction(target, link):
        assert os.path.isabs(target)
        real.stat(target)
        real.symlink(target, link)

    real_realpath = os.path.realpath
    monkeypatch.setattr(os, "stat", status)
    monkeypatch.setattr(os, "lstat", lambda path, **options: _Status(real.lstat(path, **options)))
    monkeypatch.setattr(os, "scandir", scandir)
    monkeypatch.setattr(os, "symlink", symlink)
    monkeypatch.setattr(os.path, "realpath", realpath)
    monkeypatch.setattr(stat, "IO_REPARSE_TAG_MOUNT_POINT", _JUNCTION_TAG, raising=False)
    monkeypatch.setitem(sys.modules, "_winapi", SimpleNamespace(CreateJunction=create_junction))
