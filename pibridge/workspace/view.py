"""How a task gets each part of the user's set-up: through an overlay, as a copy, or not."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from pibridge.repo.checkout import Checkout
from pibridge.repo.worktree import Worktree
from pibridge.request import Plan
from pibridge.workspace import hiding, names, outside, python, sandbox
from pibridge.workspace.conditions import Conditions
from pibridge.workspace.sandbox import Mount
from pibridge.workspace.survey import Stamp, Survey, linked_folder, stamp


class Budget(NamedTuple):
    files: int
    size: int

    def fitting(self, stamps: dict[str, Stamp]) -> list[str]:
        """The smallest go first, so that one huge folder does not push out all the rest."""
        chosen, files, size = [], 0, 0
        for name, one in sorted(stamps.items(), key=lambda item: self._share(item[1])):
            if files + one.files <= self.files and size + one.size <= self.size:
                chosen.append(name)
                files, size = files + one.files, size + one.size
        return chosen

    def _share(self, one: Stamp) -> float:
        return max(one.files / self.files, one.size / self.size)


WITHOUT_OVERLAYS = Budget(100_000, 2_000_000_000)
_TO_HOLD_STILL = Budget(20_000, 200_000_000)
# An overlay cannot rename a folder that has entries in a lower layer.
_TO_MOVE_WITH_THEIR_FOLDER = Budget(500, 5_000_000)


class View(NamedTuple):
    path: Path  # where commands see the task's tree
    shown: list[str]  # through the overlay
    copies: dict[str, Path]  # by path in the worktree
    outside: outside.Arrangement
    moves: dict[str, str]  # at the worktree's own path: each of the user's folders, to its copy
    environment: Path | None  # the project's Python environment, as commands see it
    left_out: list[str]  # for their size
    hidden: list[Mount]  # in a trial


def arrange(
    worktree: Worktree,
    plan: Plan,
    conditions: Conditions,
    survey: Survey,
    tracked: Collection[str],
    *,
    at_own_path: bool,
    moving: Collection[str],
    also_private: Collection[Path],
) -> View:
    """`moving` names entries that the user is changing, of which a copy holds still."""
    root = worktree.checkout.root
    linked = {name: target for name in survey.entries if (target := linked_folder(root, name))}
    if conditions.level == "overlay" and not at_own_path:
        copied = _TO_HOLD_STILL.fitting({n: s for n, s in survey.entries.items() if n in moving})
        nested = {n: s for n, s in survey.entries.items() if "/" in n and n not in linked}
        copied += _TO_MOVE_WITH_THEIR_FOLDER.fitting(nested)
        # No mask reaches through a link.
        copied += linked.keys() & names.all_parents([*survey.excluded, *survey.withheld])
        copied = sorted(set(copied))
        shown, left_out = sorted(survey.entries.keys() - set(copied)), []
    else:
        optional = {n: s for n, s in survey.entries.items() if n not in survey.essential}
        copied = names.outermost([*survey.essential, *WITHOUT_OVERLAYS.fitting(optional)])
        shown, left_out = [], sorted(survey.entries.keys() - set(copied))
    if copied:
        holes = {*survey.excluded, *tracked} - set(survey.submodules)
        copied = names.without(root, copied, holes)

    path = worktree.path if at_own_path else root
    environment = users_environment(root, survey)
    outputs = _outputs(root, plan, environment)
    private, written = [*linked.values(), *also_private], [*outputs.values(), *also_private]
    arrangement = outside_for(root, conditions, worktree.own_dir, private, written)
    moves = {}
    if at_own_path:
        moves = dict.fromkeys([plan.root, *plan.spellings], str(path))
        moves |= {str(linked[name]): str(path / name) for name in linked.keys() & set(copied)}
        for spelling, folder in outputs.items():
            name = f"{outside.name_for(folder)}-copy"
            moves |= dict.fromkeys(
                [spelling, str(folder)], str(worktree.own_dir / "outside" / name)
            )
            if folder.is_dir() and (folder == environment or _fits(folder)):
                arrangement.copies[name] = folder
    if environment and environment.is_relative_to(root):
        environment = path / environment.relative_to(root)
    elif environment:
        environment = Path(moves.get(str(environment), environment))
    copies = {name: linked.get(name, root / name) for name in copied}
    hidden = (
        hiding.mounts(worktree.checkout, environment) if plan.trial and conditions.bwrap else []
    )
    return View(path, shown, copies, arrangement, moves, environment, left_out, hidden)


def users_environment(root: Path, survey: Survey) -> Path | None:
    """The Python environment that the user's commands in the checkout would use."""
    own = [root / name for name in survey.environments]
    active = python.activated()
    if active and active.resolve() not in [folder.resolve() for folder in own]:
        return active.resolve()
    return own[0] if own else python.kept_elsewhere(root)


def outside_for(
    root: Path,
    conditions: Conditions,
    own_dir: Path | None,
    linked: Iterable[Path] = (),
    outputs: Iterable[Path] = (),
) -> outside.Arrangement:
    if not conditions.bwrap:
        return outside.Arrangement([], {}, [])
    folders = outside.private_folders(root, linked, conditions.writable_paths)
    if conditions.level == "overlay":
        return outside.with_overlays(folders, own_dir)
    return outside.with_copies(folders, own_dir, set(filter(_fits, outputs)), root)


def guarded_folders(checkout: Checkout | None, root: Path) -> list[Path]:
    """The checkout, its git directory and pibridge's own. `root` stands for what is in its .git."""
    others = [*([checkout.common_dir] if checkout else []), *sandbox.own_folders()]
    return [root, *(path for path in others if not path.is_relative_to(root / ".git"))]


def common_mounts(
    checkout: Checkout | None,
    root: Path,
    conditions: Conditions,
    arrangement: outside.Arrangement,
    *,
    shared: Iterable[Path],
) -> list[Mount]:
    """All but the task's own tree. The checkout is read-only until that is mounted over it.

    `shared` are written for real, as `writable` is.
    """
    guarded = guarded_folders(checkout, root)
    private = [mount.at for mount in arrangement.mounts]
    programs = (p for p in sandbox.users_programs() if not sandbox.is_inside(p, [root, *private]))
    return [
        *map(sandbox.read_only, programs),
        *arrangement.mounts,
        *sandbox.shared([*shared, *conditions.writable_paths], guarded),
        *map(sandbox.read_only, guarded),
        *_without_the_join_file(root, conditions),
    ]


def _without_the_join_file(root: Path, conditions: Conditions) -> list[Mount]:
    if not (name := conditions.join_file) or not os.path.isfile(name):
        return []
    if Path(name).is_relative_to(root):  # where a mount would leave a file in the task's tree
        return []
    return [sandbox.read_only(Path(os.devnull), at=Path(name))]


def _outputs(root: Path, plan: Plan, environment: Path | None) -> dict[str, Path]:
    """The folders outside the checkout that its builds and installs write, as they are named."""
    named = outside.named_folders()
    found = {
        os.environ.get(variable, str(folder)): folder
        for variable, folder in named.items()
        if outside.OUTPUTS.fullmatch(variable) and variable != "VIRTUAL_ENV"
    }
    if environment and (
        python.is_project(root, plan.directory) or python.installs(environment, root)
    ):
        found[str(python.activated() or environment)] = environment
    return {written: f for written, f in found.items() if not f.is_relative_to(root)}


def _fits(folder: Path) -> bool:
    found = stamp(folder.parent, folder.name, most_files=WITHOUT_OVERLAYS.files)
    return python.is_environment(folder) or bool(WITHOUT_OVERLAYS.fitting({"": found}))
