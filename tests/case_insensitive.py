"""A folder in which case does not count, as on a Mac. On Linux it is mounted with FUSE.

As a program, `case_insensitive.py STORAGE MOUNT_POINT` serves it until it is unmounted.
"""

import os
import subprocess
import sys
from contextlib import contextmanager

from harness import missing, until

from pibridge.git.letter_case import is_ignored_in

_STATUS = ("st_mode", "st_nlink", "st_uid", "st_gid", "st_size", "st_ino")


@contextmanager
def case_insensitive(folder):
    """Makes the folder, and yields it."""
    folder.mkdir()
    if is_ignored_in(folder.parent):
        yield folder
        return
    if not os.access("/dev/fuse", os.W_OK):
        missing("FUSE")
    (storage := folder.with_name(f"{folder.name}-storage")).mkdir()
    with subprocess.Popen([sys.executable, __file__, storage, folder]) as server:
        try:
            until(lambda: os.path.ismount(folder) or server.poll() is not None)
            assert os.path.ismount(folder)
            yield folder
        finally:
            server.terminate()  # at which libfuse unmounts


def serve(storage, mount_point):
    import mfusepy

    def real(path):
        found = storage
        for name in filter(None, path.split("/")):
            if not os.path.lexists(f"{found}/{name}"):
                name = next((n for n in os.listdir(found) if n.lower() == name.lower()), name)
            found += f"/{name}"
        return found

    def on_path(call):
        return lambda self, path, *rest: call(real(path), *rest) or 0

    class Disk(mfusepy.Operations):
        use_ns = True
        chmod, mkdir, readlink = map(on_path, (os.chmod, os.mkdir, os.readlink))
        open, rmdir, unlink = map(on_path, (os.open, os.rmdir, os.unlink))

        def getattr(self, path, opened=None):
            status = os.lstat(real(path))
            times = {f"st_{kind}time": getattr(status, f"st_{kind}time_ns") for kind in "amc"}
            return {name: getattr(status, name) for name in _STATUS} | times

        def readdir(self, path, opened):
            return [(one.name, {"st_ino": one.inode()}, 0) for one in os.scandir(real(path))]

        def create(self, path, mode, flags):
            return os.open(real(path), flags | os.O_CREAT, mode)

        def read(self, path, size, offset, opened):
            return os.pread(opened, size, offset)

        def write(self, path, data, offset, opened):
            return os.pwrite(opened, data, offset)

        def release(self, path, opened):
            os.close(opened)

        def truncate(self, path, length, opened=None):
            os.truncate(real(path), length)

        def utimens(self, path, times=None):
            os.utime(real(path), follow_symlinks=False, **({"ns": times} if times else {}))

        def symlink(self, path, target):
            os.symlink(target, real(path))

        def link(self, path, existing):
            os.link(real(existing), real(path))

        def rename(self, old, new):
            folder, _, name = new.rpartition("/")
            os.rename(real(old), real(new))
            os.rename(real(new), f"{real(folder)}/{name}")

    uncached = dict.fromkeys(("entry_timeout", "attr_timeout", "negative_timeout"), 0)
    mfusepy.FUSE(Disk(), mount_point, foreground=True, nothreads=True, use_ino=True, **uncached)


if __name__ == "__main__":
    serve(*sys.argv[1:])
