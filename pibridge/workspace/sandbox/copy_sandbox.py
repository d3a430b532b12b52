"""The level `copy`: bubblewrap without overlays, so what a command may write is copied first."""

from collections.abc import Iterable
from pathlib import Path

from pibridge.workspace import outside, view
from pibridge.workspace.sandbox.bubblewrap_sandbox import BubblewrapSandbox


class CopySandbox(BubblewrapSandbox, tag=True):
    level = "copy"
    drawback = "ignored files are copied"

    def _arrange_outside(
        self, root: Path, own_dir: Path | None, linked: Iterable[Path], outputs: Iterable[Path]
    ) -> outside.Arrangement:
        folders = outside.private_folders(root, linked, self._writable_paths)
        return outside.with_copies(folders, own_dir, set(filter(view.can_be_copied, outputs)), root)
