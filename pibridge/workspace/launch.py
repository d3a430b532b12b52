"""Turning a command into one that runs in a view, and watching over it while it does."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pibridge.errors import SetupError
from pibridge.repo.worktree import Worktree
from pibridge.request import Plan
from pibridge.system import files, paths
from pibridge.workspace import git_dir, names, outsiders, sandbox, view
from pibridge.workspace.conditions import Conditions
from pibridge.workspace.overlay import Mask
from pibridge.workspace.sandbox import Mount
from pibridge.workspace.survey import Survey
from pibridge.workspace.view import View

_NO_DECOYS = outsiders.Decoys([], {}, [])


class Launch(NamedTuple):
    command: Sequence[str]
    folder: Path  # to start it in
    env: Mapping[str, str]
    watch: Callable[[], None] = lambda: None  # to call while it runs; may raise `OutsiderCalled`
    mask: Mask | None = None


class WorkerView(NamedTuple):
    """What a worker is to see, before `confinement` takes away what is the user's alone."""

    root: Path  # the checkout's
    projects: Sequence[Path]  # the task's directory in it, and the folders around that
    bwrap: str | None = None
    guarded: Sequence[Path] = ()
    mounts: Sequence[Mount] = ()  # for its tools
    for_pi: Sequence[Mount] = ()
    tree: Path | None = None  # where it sees the task's tree
    tracked: Collection[str] = ()
    withheld: Collection[Path] = ()  # secrets files, which the tree lacks
    secrets: Collection[Path] = ()  # the same, and more, where it sees the real checkout
    git_settings: Sequence[Path] = ()  # of the real checkout
    decoys: outsiders.Decoys = _NO_DECOYS
    watch: Callable[[], None] = lambda: None  # to call while it runs; may raise `OutsiderCalled`

    @property
    def neighbours(self) -> list[Path]:
        """The folder with the user's other projects."""
        return [self.root.parent] if len(self.root.parts) > 2 else []

    def is_in_the_tree(self, path: Path) -> bool:
        """A mount there would keep the worker from editing it."""
        if self.tree != self.root or not sandbox.is_inside(path, [self.root]):
            return False
        name = path.relative_to(self.root).as_posix()
        return name in self.tracked or (path.is_dir() and name in names.all_parents(self.tracked))


class Stage(NamedTuple):
    """A filled worktree, and how commands are to see it."""

    worktree: Worktree
    conditions: Conditions
    survey: Survey
    view: View
    tracked: Collection[str]

    @property
    def at_own_path(self) -> bool:
        return self.view.path == self.worktree.path

    @contextmanager
    def launch(
        self, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> Iterator[Launch]:
        """One of the user's own commands."""
        folder = self._folder(directory)
        if not (bwrap := self.conditions.bwrap):
            yield Launch(command, folder, env)
            return
        tree, mask = self._tree(set(self.survey.excluded))
        mounts = [*self._for_the_user(self.view.outside.too_large), *tree]
        if self.at_own_path:
            yield Launch(sandbox.wrap(bwrap, mounts, folder, command), folder, env)
            return
        with self._guarded(mounts, command, directory, env, mask) as launch:
            yield launch._replace(folder=folder)

    @contextmanager
    def for_a_worker(
        self, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> Iterator[WorkerView]:
        """`programs` are what Pi runs, which may be among the checkout's ignored files."""
        worktree, checkout = self.worktree, self.worktree.checkout
        root, holes = checkout.root, {*self.survey.excluded, *self.survey.withheld}
        self._folder(directory)
        plain = WorkerView(root, _projects(root, directory))
        if not self.conditions.bwrap:
            yield plain
            return
        guarded = view.guarded_folders(checkout, root)
        (tree, mask), around = self._tree(holes), self._around(())
        for_pi = [mount for mount in around if sandbox.is_inside(mount.at, guarded)]
        for_pi.append(sandbox.written_through(worktree.path, at=self.view.path))
        ignored = (root / name for name in self.view.shown)
        for entry in (one for one in ignored if any(one in path.parents for path in programs)):
            (worktree.path / entry.relative_to(root)).mkdir(parents=True, exist_ok=True)
            for_pi.append(sandbox.read_only(entry))
        plain = plain._replace(
            bwrap=self.conditions.bwrap,
            guarded=guarded,
            mounts=[*around, *_without_other_tasks(), *self._own_places(), *tree],
            for_pi=for_pi,
            tree=self.view.path,
            tracked=self.tracked,
        )
        if self.at_own_path:
            settings = [checkout.common_dir / "config"]
            yield plain._replace(secrets=[root / name for name in holes], git_settings=settings)
            return
        with outsiders.decoys(env, sandbox.listening_sockets()) as decoys:
            withheld = {root / name for name in self.survey.withheld}
            yield plain._replace(withheld=withheld, decoys=decoys, watch=_watch(decoys, mask))

    @contextmanager
    def launch_in_checkout(
        self, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> Iterator[Launch]:
        """In the checkout exactly as it is, under an overlay that takes every write."""
        own_dir, root = self.worktree.own_dir, self.worktree.checkout.root
        mounts = self._for_the_user(())
        mounts.append(
            sandbox.overlaid(
                [root], own_dir / "outside" / "checkout-view", own_dir / "work" / "checkout-view"
            )
        )
        with self._guarded(mounts, command, directory, env, None) as launch:
            yield launch

    def _tree(self, holes: Collection[str]) -> tuple[list[Mount], Mask | None]:
        worktree, root = self.worktree, self.worktree.checkout.root
        if self.at_own_path:
            own = (worktree.path, files.private_dir(worktree.own_dir / "outside"))
            return list(map(sandbox.written_through, own)), None
        if not self.view.shown:
            return [sandbox.written_through(worktree.path, at=root)], None
        mask = Mask(worktree.own_dir / "mask", root, self.view.shown, holes, self.tracked)
        work = worktree.own_dir / "work" / "checkout"
        return [sandbox.overlaid([root, mask.folder], worktree.path, work)], mask

    def _for_the_user(self, caches: Sequence[Path]) -> list[Mount]:
        mounts = [*self._around([*sandbox.temporary_folders(), *caches]), *self._sockets()]
        if not self.at_own_path and not self.view.hidden:
            borrowed = files.private_dir(users_git_dir(self.worktree, at_own_path=False))
            mounts.append(sandbox.read_only(self.worktree.checkout.common_dir, at=borrowed))
        return mounts

    def _own_places(self) -> list[Mount]:
        """What a worker needs of pibridge's state. Of the user's git directory, only objects."""
        worktree = self.worktree
        if self.view.hidden:
            return []
        if self.at_own_path:
            return [sandbox.read_only(worktree.own_dir)]
        borrowed = users_git_dir(worktree, at_own_path=False)
        return [
            sandbox.read_only(worktree.checkout.common_dir / name, at=borrowed / name)
            for name in git_dir.borrowed_folders(worktree)
        ]

    def _around(self, shared: Sequence[Path]) -> list[Mount]:
        checkout = self.worktree.checkout
        mounts = view.common_mounts(
            checkout, checkout.root, self.conditions, self.view.outside, shared=shared
        )
        if hidden := self.view.hidden:
            places = [mount.at for mount in hidden]
            guarded = view.guarded_folders(checkout, checkout.root)
            doomed = {one for one in guarded if sandbox.is_inside(one, places)} - {paths.data_dir()}
            mounts = [*(mount for mount in mounts if mount.at not in doomed), *hidden]
        return mounts

    def _sockets(self) -> list[Mount]:
        """A socket refuses connections through an overlay, and is not in a copy."""
        root = self.worktree.checkout.root
        private = [mount.at for mount in self.view.outside.mounts]
        found = [p for p in sandbox.listening_sockets() if sandbox.is_inside(p, private)]
        found = [place for place in found if not sandbox.is_inside(place, sandbox.own_folders())]
        found = [place for place in found if not place.is_relative_to(root)]
        if not self.at_own_path:
            excluded = set(self.survey.excluded)
            found += [root / n for n in self.survey.sockets if not names.is_within(n, excluded)]
        return [sandbox.written_through(place) for place in found]

    @contextmanager
    def _guarded(
        self,
        mounts: list[Mount],
        command: Sequence[str],
        directory: str,
        env: Mapping[str, str],
        mask: Mask | None,
    ) -> Iterator[Launch]:
        bwrap, as_seen = self.conditions.bwrap, self.worktree.checkout.root / directory
        assert bwrap
        with outsiders.decoys(env, sandbox.listening_sockets()) as decoys:
            wrapped = sandbox.wrap(bwrap, [*mounts, *decoys.mounts], as_seen, command)
            env = {**env, **decoys.variables}
            yield Launch(wrapped, self.worktree.path, env, _watch(decoys, mask), mask)

    def _folder(self, directory: str) -> Path:
        folder = self.worktree.path / directory
        if folder.resolve() != folder or (os.path.lexists(folder) and not folder.is_dir()):
            raise SetupError(f"The task's directory {directory} is no longer a folder.")
        folder.mkdir(parents=True, exist_ok=True)  # git keeps no empty folder
        return folder


def users_git_dir(worktree: Worktree, *, at_own_path: bool) -> Path:
    """Where commands find it. At the checkout's path, the task's own git directory hides it."""
    return worktree.checkout.common_dir if at_own_path else worktree.own_dir / "users-git"


def for_exploring(plan: Plan, conditions: Conditions, withheld: Iterable[str]) -> WorkerView:
    """A worker that sees the user's own directory, and is unable to write it."""
    root = Path(plan.root)
    arrangement = view.outside_for(root, conditions, None)
    mounts = view.common_mounts(None, root, conditions, arrangement, shared=arrangement.too_large)
    guarded = view.guarded_folders(None, root)
    return WorkerView(
        root=root,
        projects=_projects(root, plan.directory),
        bwrap=conditions.bwrap,
        guarded=guarded,
        mounts=[*mounts, *_without_other_tasks()],
        for_pi=[mount for mount in mounts if sandbox.is_inside(mount.at, guarded)],
        secrets=[root / name for name in withheld],
        git_settings=[root / ".git/config"],
    )


def _without_other_tasks() -> list[Mount]:
    """pibridge's state has their conversations, and copies of the hosts' settings."""
    return [sandbox.emptied(f) for f in (paths.state_dir(), *paths.worktrees_dirs()) if f.is_dir()]


def _projects(root: Path, directory: str) -> list[Path]:
    return [root / name for name in dict.fromkeys([directory, *names.parents(directory), ""])]


def _watch(decoys: outsiders.Decoys, mask: Mask | None) -> Callable[[], None]:
    def watch() -> None:
        decoys.raise_if_called()
        if mask:
            mask.keep_up()

    return watch


def at_low_priority(command: Sequence[str]) -> Sequence[str]:
    nice = shutil.which("nice") if os.name == "posix" else None
    return [nice, "-n", "19", *command] if nice else command
