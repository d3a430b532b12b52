"""What the levels `overlay` and `copy` share: the mounts around a command in bubblewrap."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from pibridge.repo.checkout import Checkout
from pibridge.request import Plan
from pibridge.system import files, paths
from pibridge.workspace import git_dir, hiding, names, outside, outsiders
from pibridge.workspace.overlay import Mask
from pibridge.workspace.sandbox import bubblewrap, filesystem
from pibridge.workspace.sandbox.base import Launch, Sandbox, WorkerView, project_folders
from pibridge.workspace.sandbox.bubblewrap import Mount
from pibridge.workspace.sandbox.filesystem import is_inside
from pibridge.workspace.view import View


class BubblewrapSandbox(Sandbox, kw_only=True):
    has_mounts = confines_tools = contains_processes = True

    bwrap: str  # the program

    def launch(
        self, seen: View, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        folder = seen.worktree.path / directory
        tree, mask = self._tree_mounts(seen, set(seen.survey.excluded))
        mounts = [*self._user_mounts(seen, seen.outside.too_large), *tree]
        if seen.at_own_path:
            wrapped = bubblewrap.wrap(self.bwrap, mounts, folder, command)
            return nullcontext(Launch(wrapped, folder, env))
        return self._launch_with_decoys(seen, mounts, command, directory, env, folder, mask)

    @contextmanager
    def for_a_worker(
        self, seen: View, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> Iterator[WorkerView]:
        worktree, checkout = seen.worktree, seen.worktree.checkout
        root, holes = checkout.root, {*seen.survey.excluded, *seen.survey.withheld}
        guarded = _guarded_folders(checkout, root)
        (tree, mask), around = self._tree_mounts(seen, holes), self._around_the_tree(seen, ())
        for_pi = [mount for mount in around if is_inside(mount.at, guarded)]
        for_pi.append(bubblewrap.written_through(worktree.path, at=seen.path))
        ignored = (root / name for name in seen.shown)
        for entry in (one for one in ignored if any(one in path.parents for path in programs)):
            (worktree.path / entry.relative_to(root)).mkdir(parents=True, exist_ok=True)
            for_pi.append(bubblewrap.read_only(entry))
        common = WorkerView(
            root=root,
            projects=project_folders(root, directory),
            bwrap=self.bwrap,
            guarded=guarded,
            mounts=[*around, *_without_other_tasks(), *_workers_own_mounts(seen), *tree],
            for_pi=for_pi,
            tree=seen.path,
            tracked=seen.tracked,
        )
        if seen.at_own_path:
            settings = [checkout.common_dir / "config"]
            yield common._replace(secrets=[root / name for name in holes], git_settings=settings)
            return
        with outsiders.decoys(env, filesystem.listening_sockets()) as decoys:
            withheld = {root / name for name in seen.survey.withheld}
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
            mounts=[*mounts, *_without_other_tasks()],
            for_pi=[mount for mount in mounts if is_inside(mount.at, guarded)],
            secrets=[root / name for name in withheld],
            git_settings=[root / ".git/config"],
        )

    @property
    def _writable_paths(self) -> list[Path]:
        return [Path(folder).expanduser().resolve() for folder in self.writable]

    def _hide_repository(self, checkout: Checkout, environment: Path | None) -> list[Mount]:
        return hiding.mounts(checkout, environment)

    @contextmanager
    def _launch_with_decoys(
        self,
        seen: View,
        mounts: list[Mount],
        command: Sequence[str],
        directory: str,
        env: Mapping[str, str],
        start_in: Path,
        mask: Mask | None = None,
    ) -> Iterator[Launch]:
        """For a command that sees the checkout's path, which it must not pass to a daemon."""
        folder = seen.worktree.checkout.root / directory
        with outsiders.decoys(env, filesystem.listening_sockets()) as decoys:
            wrapped = bubblewrap.wrap(self.bwrap, [*mounts, *decoys.mounts], folder, command)
            yield Launch(wrapped, start_in, {**env, **decoys.variables}, _watch(decoys, mask), mask)

    def _tree_mounts(self, seen: View, holes: Collection[str]) -> tuple[list[Mount], Mask | None]:
        """The task's own files, where commands are to see them. `holes` must not show."""
        worktree = seen.worktree
        if seen.at_own_path:
            own = (worktree.path, files.private_dir(worktree.own_dir / "outside"))
            return list(map(bubblewrap.written_through, own)), None
        return [bubblewrap.written_through(worktree.path, at=worktree.checkout.root)], None

    def _user_mounts(self, seen: View, caches: Sequence[Path]) -> list[Mount]:
        """For the user's own commands, which keep /tmp, the sockets and the git directory."""
        shared = [*filesystem.temporary_folders(), *caches]
        mounts = [*self._around_the_tree(seen, shared), *_socket_mounts(seen)]
        if not seen.at_own_path and not seen.hidden:
            borrowed = files.private_dir(seen.users_git_dir)
            mounts.append(bubblewrap.read_only(seen.worktree.checkout.common_dir, at=borrowed))
        return mounts

    def _around_the_tree(self, seen: View, shared: Sequence[Path]) -> list[Mount]:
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
        arrangement: outside.Arrangement,
        *,
        shared: Iterable[Path],
    ) -> list[Mount]:
        """All but the task's own tree. The checkout is read-only until that is mounted over it.

        `shared` are written for real, as `writable` is.
        """
        private = [mount.at for mount in arrangement.mounts]
        programs = (p for p in filesystem.users_programs() if not is_inside(p, [root, *private]))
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
    others = [*([checkout.common_dir] if checkout else []), *filesystem.own_folders()]
    return [root, *(path for path in others if not path.is_relative_to(root / ".git"))]


def _workers_own_mounts(seen: View) -> list[Mount]:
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


def _socket_mounts(seen: View) -> list[Mount]:
    """A socket refuses connections through an overlay, and is not in a copy."""
    root = seen.worktree.checkout.root
    private = [mount.at for mount in seen.outside.mounts]
    found = [place for place in filesystem.listening_sockets() if is_inside(place, private)]
    found = [place for place in found if not is_inside(place, filesystem.own_folders())]
    found = [place for place in found if not place.is_relative_to(root)]
    if not seen.at_own_path:
        excluded = set(seen.survey.excluded)
        found += [root / n for n in seen.survey.sockets if not names.is_within(n, excluded)]
    return [bubblewrap.written_through(place) for place in found]


def _without_other_tasks() -> list[Mount]:
    """pibridge's state has their conversations, and copies of the hosts' settings."""
    folders = (paths.state_dir(), *paths.worktrees_dirs())
    return [bubblewrap.emptied(folder) for folder in folders if folder.is_dir()]


def _watch(decoys: outsiders.Decoys, mask: Mask | None) -> Callable[[], None]:
    def watch() -> None:
        decoys.raise_if_called()
        if mask:
            mask.keep_up()

    return watch
