"""The level `overlay`: bubblewrap with overlay mounts, so next to nothing is copied."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from pibridge.workspace import names, outside
from pibridge.workspace.overlay import Mask
from pibridge.workspace.sandbox import bubblewrap
from pibridge.workspace.sandbox.base import Launch
from pibridge.workspace.sandbox.bubblewrap import Mount
from pibridge.workspace.sandbox.bubblewrap_sandbox import BubblewrapSandbox
from pibridge.workspace.survey import Survey
from pibridge.workspace.view import Budget, Selection, View

# What the user is changing is copied, since a copy does not change under a running check.
_MOVING_ENTRIES = Budget(20_000, 200_000_000)
# So are entries inside tracked folders: an overlay cannot rename a folder that has entries in a
# lower layer.
_NESTED_ENTRIES = Budget(500, 5_000_000)


class OverlaySandbox(BubblewrapSandbox, tag=True):
    level = "overlay"
    can_run_in_checkout = True

    def launch_in_checkout(
        self, seen: View, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        own_dir, root = seen.worktree.own_dir, seen.worktree.checkout.root
        upper, work = own_dir / "outside" / "checkout-view", own_dir / "work" / "checkout-view"
        mounts = [*self._user_mounts(seen, ()), bubblewrap.overlaid([root], upper, work)]
        return self._launch_with_decoys(seen, mounts, command, directory, env, seen.worktree.path)

    def _select(
        self, survey: Survey, linked: Collection[str], moving: Collection[str]
    ) -> Selection:
        copied = _MOVING_ENTRIES.fitting({n: s for n, s in survey.entries.items() if n in moving})
        nested = {n: s for n, s in survey.entries.items() if "/" in n and n not in linked}
        copied += _NESTED_ENTRIES.fitting(nested)
        # A mask cannot hide a file that lies behind a link.
        copied += set(linked) & names.all_parents([*survey.excluded, *survey.withheld])
        return Selection(sorted(survey.entries.keys() - set(copied)), sorted(set(copied)), [])

    def _arrange_outside(
        self, root: Path, own_dir: Path | None, linked: Iterable[Path], outputs: Iterable[Path]
    ) -> outside.Arrangement:
        folders = outside.private_folders(root, linked, self._writable_paths)
        return outside.with_overlays(folders, own_dir)

    def _tree_mounts(self, seen: View, holes: Collection[str]) -> tuple[list[Mount], Mask | None]:
        if not seen.shown:
            return super()._tree_mounts(seen, holes)
        worktree, root = seen.worktree, seen.worktree.checkout.root
        mask = Mask(worktree.own_dir / "mask", root, seen.shown, holes, seen.tracked)
        work = worktree.own_dir / "work" / "checkout"
        return [bubblewrap.overlaid([root, mask.folder], worktree.path, work)], mask
