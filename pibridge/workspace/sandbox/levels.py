"""The sandbox levels, one class for each.

`overlay` is bubblewrap with overlay mounts, so next to nothing is copied. `copy` is bubblewrap
without overlays, so what a command may write is copied first. The two share the mounts of
`BubblewrapSandbox`. At `confined` and `none`, commands are plain processes, which run at the
worktree's own path. At `confined`, the kernel holds a worker's tools to rules.
"""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from pathlib import Path

from pibridge.git.checkout import Checkout
from pibridge.model.request import Check, Plan
from pibridge.system import files, paths
from pibridge.workspace import beside, relative_paths
from pibridge.workspace.provision import find_ignored, git_dir
from pibridge.workspace.provision.find_ignored import IgnoredFiles
from pibridge.workspace.sandbox import bubblewrap, container_engines, user_setup
from pibridge.workspace.sandbox.base import Launch, Launcher, Sandbox, WorkerView, project_folders
from pibridge.workspace.sandbox.bubblewrap import Mount, is_inside
from pibridge.workspace.sandbox.in_place.rules import Access
from pibridge.workspace.sandbox.overlay import OverlayMask
from pibridge.workspace.sandbox.user_setup import CopyBudget, EntrySelection, MountPlan

# What the user is changing is copied, since a copy does not change under a running check.
_MOVING_ENTRIES = CopyBudget(20_000, 200_000_000)
# So are entries inside tracked folders: an overlay cannot rename a folder that has entries in a
# lower layer.
_NESTED_ENTRIES = CopyBudget(500, 5_000_000)
_MOST_COMING = 64  # worktrees that other tasks may make while a worker is running


class BubblewrapSandbox(Sandbox, kw_only=True):
    has_mounts = confines_tools = contains_processes = has_private_networks = True
    hides_workers_servers = True

    bwrap: str  # the program

    def launch(
        self, seen: MountPlan, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        folder = seen.worktree.path / directory
        tree, mask = self._tree_mounts(seen, set(seen.ignored.excluded))
        mounts = [*self._user_mounts(seen, seen.outside.too_large), *tree]
        if seen.at_own_path:
            wrapped = bubblewrap.wrap(self.bwrap, mounts, folder, command)
            return nullcontext(Launch(wrapped, folder, env))
        return self._launch_with_decoys(seen, mounts, command, directory, env, folder, mask)

    @contextmanager
    def for_a_worker(
        self, seen: MountPlan, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> Iterator[WorkerView]:
        worktree, checkout = seen.worktree, seen.worktree.checkout
        root, holes = checkout.root, {*seen.ignored.excluded, *seen.ignored.withheld}
        guarded = _guarded_folders(checkout, root)
        (tree, mask), around = self._tree_mounts(seen, holes), self._around_the_tree(seen, ())
        for_pi = [mount for mount in around if is_inside(mount.at, guarded)]
        for_pi.append(bubblewrap.in_place_of(seen.path, worktree.path))
        ignored = (root / name for name in seen.shown)
        for entry in (one for one in ignored if any(one in path.parents for path in programs)):
            (worktree.path / entry.relative_to(root)).mkdir(parents=True, exist_ok=True)
            for_pi.append(bubblewrap.read_only(entry))
        common = WorkerView(
            root=root,
            projects=project_folders(root, directory),
            bwrap=self.bwrap,
            guarded=guarded,
            mounts=[*around, *_without_other_tasks(root), *_workers_own_mounts(seen), *tree],
            for_pi=for_pi,
            tree=seen.path,
            tracked=seen.tracked,
        )
        if seen.at_own_path:
            settings = [checkout.common_dir / "config"]
            yield common._replace(secrets=[root / name for name in holes], git_settings=settings)
            return
        with container_engines.decoys(env, bubblewrap.listening_sockets()) as decoys:
            withheld = {root / name for name in seen.ignored.withheld}
            yield common._replace(withheld=withheld, decoys=decoys, watch=_watch(decoys, mask))

    def for_exploring(self, plan: Plan, withheld: Iterable[str]) -> WorkerView:
        root = Path(plan.root)
        arrangement, guarded = (
            self._arrange_outside(root, None, (), ()),
            _guarded_folders(None, root),
        )
        mounts = self._common_mounts(root, guarded, arrangement, shared=arrangement.too_large)
        return WorkerView(
            root=root,
            projects=project_folders(root, plan.directory),
            bwrap=self.bwrap,
            guarded=guarded,
            mounts=[*mounts, *_without_other_tasks(root)],
            for_pi=[mount for mount in mounts if is_inside(mount.at, guarded)],
            secrets=[root / name for name in withheld],
            git_settings=[root / ".git/config"],
        )

    def hide_repository(self, checkout: Checkout, environment: Path | None) -> list[Mount]:
        return find_ignored.hiding_mounts(checkout, environment)

    @contextmanager
    def _launch_with_decoys(
        self,
        seen: MountPlan,
        mounts: list[Mount],
        command: Sequence[str],
        directory: str,
        env: Mapping[str, str],
        start_in: Path,
        mask: OverlayMask | None = None,
    ) -> Iterator[Launch]:
        """For a command that sees the checkout's path, which it must not pass to a daemon."""
        folder = seen.worktree.checkout.root / directory
        with container_engines.decoys(env, bubblewrap.listening_sockets()) as decoys:
            wrapped = bubblewrap.wrap(self.bwrap, [*mounts, *decoys.mounts], folder, command)
            yield Launch(wrapped, start_in, {**env, **decoys.variables}, _watch(decoys, mask), mask)

    def _tree_mounts(
        self, seen: MountPlan, holes: Collection[str]
    ) -> tuple[list[Mount], OverlayMask | None]:
        """The task's own files, where commands are to see them. `holes` must not show."""
        worktree = seen.worktree
        if seen.at_own_path:
            own = (worktree.path, files.private_dir(worktree.own_dir / "outside"))
            return list(map(bubblewrap.written_through, own)), None
        return [bubblewrap.in_place_of(worktree.checkout.root, worktree.path)], None

    def _user_mounts(self, seen: MountPlan, caches: Sequence[Path]) -> list[Mount]:
        """For the user's own commands, which keep /tmp, the sockets and the git directory."""
        shared = [*bubblewrap.temporary_folders(), *caches]
        mounts = [*self._around_the_tree(seen, shared), *_socket_mounts(seen)]
        if not seen.at_own_path and not seen.hidden:
            borrowed = files.private_dir(seen.users_git_dir)
            mounts.append(bubblewrap.read_only(seen.worktree.checkout.common_dir, at=borrowed))
        return mounts

    def _around_the_tree(self, seen: MountPlan, shared: Sequence[Path]) -> list[Mount]:
        checkout = seen.worktree.checkout
        guarded = _guarded_folders(checkout, checkout.root)
        mounts = self._common_mounts(checkout.root, guarded, seen.outside, shared=shared)
        if seen.hidden:
            places = [mount.at for mount in seen.hidden]
            dropped = {one for one in guarded if is_inside(one, places)} - {paths.data_dir()}
            mounts = [*(mount for mount in mounts if mount.at not in dropped), *seen.hidden]
        return mounts

    def _common_mounts(
        self,
        root: Path,
        guarded: Sequence[Path],
        arrangement: user_setup.OutsideMounts,
        *,
        shared: Iterable[Path],
    ) -> list[Mount]:
        """All but the task's own tree. The checkout is read-only until that is mounted over it.

        `shared` are written for real, as `writable` is.
        """
        private = [mount.at for mount in arrangement.mounts]
        programs = (p for p in bubblewrap.users_programs() if not is_inside(p, [root, *private]))
        return [
            *map(bubblewrap.read_only, programs),
            *arrangement.mounts,
            *bubblewrap.shared([*shared, *self._writable_paths], guarded),
            *map(bubblewrap.read_only, guarded),
            *self._without_the_join_file(root),
        ]

    def _without_the_join_file(self, root: Path) -> list[Mount]:
        if not self.join_file or not os.path.isfile(self.join_file):
            return []
        if Path(self.join_file).is_relative_to(root):  # a mount would leave a file in the tree
            return []
        return [bubblewrap.read_only(Path(os.devnull), at=Path(self.join_file))]


def _guarded_folders(checkout: Checkout | None, root: Path) -> list[Path]:
    """The checkout, its git directory and pibridge's own. `root` stands for what is in its .git."""
    others = [*([checkout.common_dir] if checkout else []), *bubblewrap.own_folders()]
    return [root, *(path for path in others if not path.is_relative_to(root / ".git"))]


def _workers_own_mounts(seen: MountPlan) -> list[Mount]:
    """What a worker needs of pibridge's state. Of the user's git directory, only objects."""
    worktree = seen.worktree
    if seen.hidden:
        return []
    if seen.at_own_path:
        return [bubblewrap.read_only(worktree.own_dir)]
    return [
        bubblewrap.read_only(worktree.checkout.common_dir / name, at=seen.users_git_dir / name)
        for name in git_dir.borrowed_folders(worktree)
    ]


def _socket_mounts(seen: MountPlan) -> list[Mount]:
    """A socket refuses connections through an overlay, and is not in a copy."""
    root = seen.worktree.checkout.root
    private = [mount.at for mount in seen.outside.mounts]
    found = [place for place in bubblewrap.listening_sockets() if is_inside(place, private)]
    found = [place for place in found if not is_inside(place, bubblewrap.own_folders())]
    found = [place for place in found if not place.is_relative_to(root)]
    if not seen.at_own_path:
        excluded = set(seen.ignored.excluded)
        found += [
            root / n for n in seen.ignored.sockets if not relative_paths.is_within(n, excluded)
        ]
    return [bubblewrap.written_through(place) for place in found]


def _other_tasks(root: Path) -> list[Path]:
    """pibridge's state has their conversations, and copies of the hosts' settings."""
    return [paths.state_dir(), *paths.worktrees_dirs(), *beside.worktrees(root)]


def _without_other_tasks(root: Path) -> list[Mount]:
    return [bubblewrap.emptied(folder) for folder in _other_tasks(root) if folder.is_dir()]


def _watch(decoys: container_engines.Decoys, mask: OverlayMask | None) -> Callable[[], None]:
    def watch() -> None:
        decoys.raise_if_called()
        if mask:
            mask.keep_up()

    return watch


class OverlaySandbox(BubblewrapSandbox, tag=True):
    level = "overlay"

    @property
    def launch_in_checkout(self) -> Launcher:
        return self._launch_over_checkout

    def _launch_over_checkout(
        self, seen: MountPlan, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        own_dir, root = seen.worktree.own_dir, seen.worktree.checkout.root
        upper, work = own_dir / "outside" / "checkout-view", own_dir / "work" / "checkout-view"
        mounts = [*self._user_mounts(seen, ()), bubblewrap.overlaid([root], upper, work)]
        return self._launch_with_decoys(seen, mounts, command, directory, env, seen.worktree.path)

    def outputs_changed_since(self, moment: int, seen: MountPlan, plan: Plan, check: Check) -> bool:
        private = [mount.at for mount in seen.outside.mounts]
        return not seen.at_own_path and any(
            user_setup.is_written_since(moment, folder)
            for folder in user_setup.folders_used(check, plan, seen)
            if is_inside(folder, private) and not is_inside(folder, self._writable_paths)
        )

    def _select(
        self, ignored: IgnoredFiles, linked: Collection[str], moving: Collection[str]
    ) -> EntrySelection:
        copied = _MOVING_ENTRIES.fitting({n: s for n, s in ignored.entries.items() if n in moving})
        nested = {n: s for n, s in ignored.entries.items() if "/" in n and n not in linked}
        copied += _NESTED_ENTRIES.fitting(nested)
        # A mask cannot hide a file that lies behind a link.
        copied += set(linked) & relative_paths.all_parents([*ignored.excluded, *ignored.withheld])
        return EntrySelection(sorted(ignored.entries.keys() - set(copied)), sorted(set(copied)), [])

    def _arrange_outside(
        self, root: Path, own_dir: Path | None, linked: Iterable[Path], outputs: Iterable[Path]
    ) -> user_setup.OutsideMounts:
        folders = user_setup.private_folders(root, linked, self._writable_paths)
        return user_setup.outside_with_overlays(folders, own_dir)

    def _tree_mounts(
        self, seen: MountPlan, holes: Collection[str]
    ) -> tuple[list[Mount], OverlayMask | None]:
        if not seen.shown:
            return super()._tree_mounts(seen, holes)
        worktree, root = seen.worktree, seen.worktree.checkout.root
        mask = OverlayMask(worktree.own_dir / "mask", root, seen.shown, holes, seen.tracked)
        work = worktree.own_dir / "work" / "checkout"
        return [bubblewrap.overlaid([root, mask.folder], worktree.path, work)], mask


class CopySandbox(BubblewrapSandbox, tag=True):
    level = "copy"
    drawback = "ignored files are copied"

    def _arrange_outside(
        self, root: Path, own_dir: Path | None, linked: Iterable[Path], outputs: Iterable[Path]
    ) -> user_setup.OutsideMounts:
        folders = user_setup.private_folders(root, linked, self._writable_paths)
        return user_setup.outside_with_copies(
            folders, own_dir, set(filter(user_setup.can_be_copied, outputs)), root
        )


class OwnPathSandbox(Sandbox):
    @contextmanager
    def launch(
        self, seen: MountPlan, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> Iterator[Launch]:
        yield Launch(command, seen.worktree.path / directory, env)


class ConfinedSandbox(OwnPathSandbox, tag=True):
    level = "confined"
    drawback = "ignored files are copied, and checks take turns"
    confines_tools = True
    hides_workers_servers = sys.platform == "linux"

    @contextmanager
    def for_a_worker(
        self, seen: MountPlan, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> Iterator[WorkerView]:
        worktree, checkout, ignored = seen.worktree, seen.worktree.checkout, seen.ignored
        root, guarded = checkout.root, _guarded_folders(checkout, checkout.root)
        # Verify gets its copies of these afresh, so a worker must not reach the originals.
        originals = [*seen.outside.copies.values(), *seen.copies.values()]
        access = self._access(root, [*guarded, *(p for p in originals if not is_inside(p, [root]))])
        # A mirror on a cluster's machine lies in pibridge's state.
        access |= dict.fromkeys([root, checkout.common_dir], Access.READ)
        hidden = [mount.at for mount in seen.hidden if mount == bubblewrap.emptied(mount.at)]
        access = {path: may for path, may in access.items() if not is_inside(path, hidden)}
        access |= dict.fromkeys(hidden, Access.NONE)
        own = worktree.path, files.private_dir(worktree.own_dir / "outside")
        yield WorkerView(
            root=root,
            projects=project_folders(root, directory),
            guarded=guarded,
            access=access | dict.fromkeys(own, Access.WRITE),
            tree=worktree.path,
            tracked=seen.tracked,
            withheld={root / name for name in ignored.withheld},
            secrets=[root / name for name in (*ignored.excluded, *ignored.withheld)],
            git_settings=[checkout.common_dir / "config"],
        )

    def for_exploring(self, plan: Plan, withheld: Iterable[str]) -> WorkerView:
        guarded = _guarded_folders(None, root := Path(plan.root))
        return WorkerView(
            root=root,
            projects=project_folders(root, plan.directory),
            guarded=guarded,
            access=self._access(root, guarded) | {root: Access.READ},
            secrets=[root / name for name in withheld],
            git_settings=[root / ".git/config"],
        )

    def hide_repository(self, checkout: Checkout, environment: Path | None) -> list[Mount]:
        return find_ignored.hiding_mounts(checkout, None)

    def _access(self, root: Path, guarded: Sequence[Path]) -> dict[Path, Access]:
        writable = (path for path in self._writable_paths if not is_inside(path, guarded))
        coming = (p for p in islice(beside.places(root), _MOST_COMING) if not os.path.lexists(p))
        hidden = [*_other_tasks(root), *coming, *map(Path, filter(None, [self.join_file]))]
        return {
            **dict.fromkeys(writable, Access.WRITE),
            **dict.fromkeys([*bubblewrap.users_programs(), *guarded], Access.READ),
            **dict.fromkeys(hidden, Access.NONE),
        }


class NoSandbox(OwnPathSandbox, tag=True):
    level = "none"
    drawback = "workers' commands run unconfined"

    @contextmanager
    def for_a_worker(
        self, seen: MountPlan, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> Iterator[WorkerView]:
        root = seen.worktree.checkout.root
        yield WorkerView(root, project_folders(root, directory))

    def for_exploring(self, plan: Plan, withheld: Iterable[str]) -> WorkerView:
        root = Path(plan.root)
        return WorkerView(root, project_folders(root, plan.directory))
