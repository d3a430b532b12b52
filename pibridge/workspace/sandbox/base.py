"""What every sandbox level provides, and the values that it hands back."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import ClassVar, NamedTuple

from pibridge.git.checkout import Checkout
from pibridge.git.worktree import Worktree
from pibridge.model import Value
from pibridge.model.request import Check, Plan
from pibridge.model.task import Level
from pibridge.workspace import relative_paths
from pibridge.workspace.provision.find_ignored import IgnoredFiles, linked_folder
from pibridge.workspace.sandbox import bubblewrap, container_engines, user_setup
from pibridge.workspace.sandbox.bubblewrap import Mount
from pibridge.workspace.sandbox.in_place.rules import Access
from pibridge.workspace.sandbox.overlay import OverlayMask
from pibridge.workspace.sandbox.user_setup import EntrySelection, MountPlan

_NO_DECOYS = container_engines.Decoys([], {}, [])


class Launch(NamedTuple):
    command: Sequence[str]
    folder: Path  # to start it in
    env: Mapping[str, str]
    watch: Callable[[], None] = lambda: None  # to call while it runs; may raise `EngineCalled`
    mask: OverlayMask | None = None


Launcher = Callable[
    [MountPlan, Sequence[str], str, Mapping[str, str]], AbstractContextManager[Launch]
]


class WorkerView(NamedTuple):
    """What a worker is to see, before `confinement` takes away what is the user's alone."""

    root: Path  # the checkout's
    projects: Sequence[Path]  # the task's directory in it, and the folders around that
    bwrap: str | None = None
    guarded: Sequence[Path] = ()
    mounts: Sequence[Mount] = ()  # for its tools
    for_pi: Sequence[Mount] = ()
    access: Mapping[Path, Access] = {}  # for its tools, where there are no mounts
    tree: Path | None = None  # where it sees the task's tree
    tracked: Collection[str] = ()
    withheld: Collection[Path] = ()  # secrets files, which the tree lacks
    secrets: Collection[Path] = ()  # the same, and more, where it sees the real checkout
    git_settings: Sequence[Path] = ()  # of the real checkout
    decoys: container_engines.Decoys = _NO_DECOYS
    watch: Callable[[], None] = lambda: None  # to call while it runs; may raise `EngineCalled`

    @property
    def neighbours(self) -> list[Path]:
        """The folder with the user's other projects."""
        return [self.root.parent] if len(self.root.parts) > 2 else []

    def is_in_the_tree(self, path: Path) -> bool:
        """A mount there would keep the worker from editing it."""
        if self.tree != self.root or not bubblewrap.is_inside(path, [self.root]):
            return False
        name = path.relative_to(self.root).as_posix()
        return name in self.tracked or (
            path.is_dir() and name in relative_paths.all_parents(self.tracked)
        )

    def with_writable(self, folder: Path) -> "WorkerView":
        mount = bubblewrap.written_through(folder)
        access = self.access and {**self.access, folder: Access.WRITE}
        mounts, for_pi = [*self.mounts, mount], [*self.for_pi, mount]
        return self._replace(mounts=mounts, for_pi=for_pi, access=access)


class Sandbox(Value):
    """Other code calls these methods, or asks for one of these abilities. It never tests `level`.

    The defaults are those of a level that can mount nothing.
    """

    level: ClassVar[Level]  # for reports and stored records
    drawback: ClassVar[str] = ""  # compared with the best level, in words for the user
    # It can show the worktree at the checkout's path, and hide folders from commands.
    has_mounts: ClassVar[bool] = False
    # A worker's tools cannot write outside the task's files, or call the user's remotes.
    confines_tools: ClassVar[bool] = False
    # Whatever a command has started ends with it.
    contains_processes: ClassVar[bool] = False
    # A command that it launches can be put in a `private_network`.
    has_private_networks: ClassVar[bool] = False
    # A server that a worker starts cannot be called from outside its task.
    hides_workers_servers: ClassVar[bool] = False

    writable: tuple[str, ...] = ()  # folders that the user lets commands write for real
    join_file: str | None = None  # no command may read it: it opens every machine of a cluster

    @abstractmethod
    def launch(
        self, seen: MountPlan, command: Sequence[str], directory: str, env: Mapping[str, str]
    ) -> AbstractContextManager[Launch]:
        """Run one of the user's own commands, such as verify or `setup`."""

    @property
    def launch_in_checkout(self) -> Launcher | None:
        """The same in the checkout as it is, with every write thrown away, if this level can."""
        return None

    @abstractmethod
    def for_a_worker(
        self, seen: MountPlan, directory: str, env: Mapping[str, str], programs: Iterable[Path]
    ) -> AbstractContextManager[WorkerView]:
        """`programs` are what Pi runs, which may be among the checkout's ignored files."""

    @abstractmethod
    def for_exploring(self, plan: Plan, withheld: Iterable[str]) -> WorkerView:
        """For a worker that reads the user's own directory, and has no worktree."""

    def arrange(
        self,
        worktree: Worktree,
        plan: Plan,
        ignored: IgnoredFiles,
        tracked: Collection[str],
        *,
        at_own_path: bool,
        moving: Collection[str],
        also_private: Collection[Path],
    ) -> MountPlan:
        """Decide how commands get each part of the user's set-up. Nothing is copied yet.

        `moving` names the ignored entries that the user is changing at the moment.
        """
        root = worktree.checkout.root
        linked = {name: target for name in ignored.entries if (target := linked_folder(root, name))}
        if at_own_path:  # an overlay can only be mounted at the checkout's path
            shown, copied, left_out = user_setup.copy_what_fits(ignored)
        else:
            shown, copied, left_out = self._select(ignored, linked, moving)
        if copied:
            holes = {*ignored.excluded, *tracked} - set(ignored.submodules)
            copied = relative_paths.without(root, copied, holes)

        path = worktree.path if at_own_path else root
        environment = user_setup.users_environment(root, ignored)
        outputs = user_setup.output_folders(root, plan, environment)
        private, written = [*linked.values(), *also_private], [*outputs.values(), *also_private]
        arrangement = self._arrange_outside(root, worktree.own_dir, private, written)
        moves = {}
        if at_own_path:
            moves = dict.fromkeys([plan.root, *plan.spellings], str(path))
            moves |= {str(linked[name]): str(path / name) for name in linked.keys() & set(copied)}
            for spelling, folder in outputs.items():
                name = f"{user_setup.name_for(folder)}-copy"
                moves |= dict.fromkeys(
                    [spelling, str(folder)], str(worktree.own_dir / "outside" / name)
                )
                if folder.is_dir() and (folder == environment or user_setup.can_be_copied(folder)):
                    arrangement.copies[name] = folder
        if environment and environment.is_relative_to(root):
            environment = path / environment.relative_to(root)
        elif environment:
            environment = Path(moves.get(str(environment), environment))
        return MountPlan(
            worktree=worktree,
            ignored=ignored,
            tracked=tracked,
            path=path,
            shown=shown,
            copies={name: linked.get(name, root / name) for name in copied},
            outside=arrangement,
            moves=moves,
            environment=environment,
            left_out=left_out,
            hidden=self.hide_repository(worktree.checkout, environment) if plan.isolated else [],
        )

    def outputs_changed_since(self, moment: int, seen: MountPlan, plan: Plan, check: Check) -> bool:
        """Whether the user's own build has written a folder outside that the check saw live."""
        return False

    @property
    def _writable_paths(self) -> list[Path]:
        return [Path(folder).expanduser().resolve() for folder in self.writable]

    def _select(
        self, ignored: IgnoredFiles, linked: Collection[str], moving: Collection[str]
    ) -> EntrySelection:
        """How commands get the checkout's ignored entries. `linked` are links to folders."""
        return user_setup.copy_what_fits(ignored)

    def _arrange_outside(
        self, root: Path, own_dir: Path | None, linked: Iterable[Path], outputs: Iterable[Path]
    ) -> user_setup.OutsideMounts:
        """How commands get the folders outside the checkout, such as the home folder."""
        return user_setup.OutsideMounts([], {}, [])

    def hide_repository(self, checkout: Checkout, environment: Path | None) -> list[Mount]:
        """Keep the repository's history from commands."""
        return []


def project_folders(root: Path, directory: str) -> list[Path]:
    return [
        root / name for name in dict.fromkeys([directory, *relative_paths.parents(directory), ""])
    ]
