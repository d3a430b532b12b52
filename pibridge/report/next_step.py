"""The next thing to do, in the words of the front end that asks."""

from collections.abc import Sequence
from typing import NamedTuple

from pibridge.model.change import DOCS
from pibridge.model.results import CORRECT_THE_COMMAND
from pibridge.model.status import FELL_SHORT, Status
from pibridge.model.task import Task
from pibridge.model.views import GroupView, MergePresence, TaskView
from pibridge.system.text import listing


class ActionWording(NamedTuple):
    """How each action is spelled. `{id}` is the task's."""

    wait: str
    diff: str
    merge: str
    merge_with_verify: str
    merge_with_suite: str
    merge_with_holdout: str
    merge_with_tests: str
    merge_here: str
    commit: str
    resume: str
    resume_with_model: str
    resume_with_verify: str
    resume_with_scope: str
    start_over: str
    undo: str
    cancel: str
    discard: str
    rest: str

    def about(self, name: str, *, has_diff: bool = False) -> dict[str, str]:
        """`has_diff` says that the report shows the change."""
        words = {action: spelling.format(id=name) for action, spelling in self._asdict().items()}
        read = "Read the diff above" if has_diff else f"Review it with {words['diff']}"
        return words | {"read": read}


CLI = ActionWording(
    wait="`pibridge result {id} --wait 10m`",
    diff="`pibridge diff {id}`",
    merge="`pibridge merge {id}`",
    merge_with_verify="`pibridge merge {id} --verify CMD`",
    merge_with_suite="`pibridge merge {id} --suite CMD`",
    merge_with_holdout="`pibridge merge {id} --holdout CMD`",
    merge_with_tests="`pibridge merge {id} --edit-tests`",
    merge_here="`pibridge merge {id} --here`",
    commit="`pibridge commit {id}`",
    resume="`pibridge continue {id} MESSAGE`",
    resume_with_model="`pibridge continue {id} MESSAGE --model M`",
    resume_with_verify="`pibridge continue {id} --verify CMD`",
    resume_with_scope="`pibridge continue {id} --scope PATH`",
    start_over="`pibridge retry {id}`",
    undo="`pibridge undo {id}`",
    cancel="`pibridge cancel {id}`",
    discard="`pibridge cancel {id} --discard`",
    rest="`pibridge result {id} --json`",
)
MCP = ActionWording(
    wait="pi_result with waitMs",
    diff="pi_diff",
    merge="pi_merge",
    merge_with_verify="pi_merge with a verify command",
    merge_with_suite="pi_merge with another suite",
    merge_with_holdout="pi_merge with another holdout",
    merge_with_tests="pi_merge with editTests",
    merge_here="pi_merge with here",
    commit="pi_merge with commit",
    resume="pi_continue",
    resume_with_model="pi_continue with another model",
    resume_with_verify="pi_continue with verify",
    resume_with_scope="pi_continue with scope",
    start_over="pi_continue with fresh",
    undo="pi_merge with undo",
    cancel="pi_cancel",
    discard="pi_cancel with discard",
    rest='pi_diff with path ":report"',
)
KEYS = ActionWording(
    wait="key 1",
    diff="key 2",
    merge="key m",
    merge_with_verify="key m",
    merge_with_suite="`pibridge merge {id} --suite CMD`",
    merge_with_holdout="`pibridge merge {id} --holdout CMD`",
    merge_with_tests="key m",
    merge_here="key h",
    commit="key k",
    resume="key c",
    resume_with_model="`pibridge continue {id} MESSAGE --model M`",
    resume_with_verify=CLI.resume_with_verify,
    resume_with_scope=CLI.resume_with_scope,
    start_over="`pibridge retry {id}`",
    undo="key u",
    cancel="key x",
    discard="key x",
    rest="key 4",
)

_STEPS = {
    Status.VERIFIED: "It is held, as asked. {read}, then {merge}.",
    Status.ANSWERED: "Check what matters in the answer; ask more with {resume}.",
    Status.UNVERIFIED: "Nothing was merged. {read}, then {merge_with_verify}.",
    Status.TESTS_CHANGED: (
        "Nothing was merged. {read}. If the tests are right, {merge_with_tests}; if not, {resume}."
    ),
    Status.FLAGGED: (
        "Nothing was merged. {read}. To have it put right, {resume}; to "
        "accept it as it is, {merge}."
    ),
    Status.CONFLICT: "Nothing was merged. {resume} has the worker resolve it on today's checkout.",
    Status.BLOCKED: "Nothing was merged, and no model is to blame. Once that is settled, {merge}.",
    Status.NEEDS_INPUT: "Its work so far is kept. Answer with {resume}.",
    Status.VERIFY_FAILED: (
        "Nothing was merged. Give a hint with {resume}, or {resume_with_model}; or start over "
        "with {start_over}. If the check is wrong, {resume_with_verify}."
    ),
    Status.OUT_OF_SCOPE: (
        "Nothing was merged. Have those put back with {resume}, or widen it: {resume_with_scope}."
    ),
    Status.NO_CHANGES: "Say more exactly what to edit with {resume}, or {resume_with_model}.",
    Status.DEGRADED: "This model cannot use tools here. Try {resume_with_model}.",
    Status.UNREACHABLE: "Check the endpoint and its key, then {resume}; or {resume_with_model}.",
    Status.GAVE_UP: "Give it what it lacks with {resume}, or do the task yourself.",
    Status.TIMEOUT: "Its work so far is kept. Let it go on with {resume}, or split the task.",
    Status.OVER_BUDGET: (
        "Its work so far is kept. {resume} allows the same amount again, within the day's limit."
    ),
    Status.SETUP_FAILED: "No model is to blame. Mend the set-up, then {retry}.",
    Status.ERROR: "Mend the cause, then {retry}.",
    Status.CANCELLED: "Its work so far is kept. Go on with {resume}, or drop it with {discard}.",
    Status.INTERRUPTED: "Its work so far is kept. Finish it with {retry}.",
    Status.UNDONE: "It is out of the checkout. {merge} brings it back.",
    Status.DISCARDED: "Nothing is left to do.",
}
_OF_MERGED = {
    "uncommitted": "{it} is in the checkout. {read}; then {commit}, or {undo}.",
    "edited": "{it} was merged, and its lines have been edited since. {diff} shows it as it was.",
    "committed": "{it} is committed on this branch.",
    "partly_gone": "{it} is partly gone from the checkout: {gone}. {merge} brings that back.",
    "gone": "{it} is gone from the checkout, as after a stash. {merge} brings it back.",
    "unknown": "{it} was merged, and git cannot say whether it is still there.",
}
_EDITED_AND_CLEAN = "{it} was merged and then edited. Nothing in its files is uncommitted."
_ELSEWHERE = "{it} is gone from the checkout, which is on another branch. {merge_here} brings it."
_STILL_THERE = "What it merged earlier is still in the checkout; {undo} takes that back."
_GROUP_STEPS = {
    Status.NEEDS_INPUT: "Answer with {answer} on that member's id.",
    Status.VERIFIED: "Review what is held with {diff}, then {merge}.",
    Status.UNVERIFIED: (
        "Nothing checked those. Read them with {diff}, then {merge}: with a verify command only "
        "if a real one can judge them."
    ),
    Status.TESTS_CHANGED: "If the edits to tests are right, {merge_with_tests}.",
    Status.FLAGGED: "Correct what is flagged with {answer}, or accept it with {accept}, by its id.",
    Status.BLOCKED: "No model is to blame for what is blocked. Once that is settled, {merge}.",
}
_PAUSED = (
    "Correct the brief with {resume} on the group, which resumes it; or the check, with "
    "{resume_with_verify}; or the scope, with {resume_with_scope}."
)
_UNCHECKED_DOCS = "Nothing was merged, since no command judges prose. {read}, then {merge}."
_UNCHECKED = (
    "Nothing was merged. {read}. If a real command can judge it, {merge_with_verify}; if none "
    "can, {merge}."
)
_WAITS = "It starts by itself once {needed} is mended and merged. To drop it, {cancel}."
_ALL_WAIT = "They start by themselves once that is mended and merged. To drop them, {cancel}."
_STOPPED = "It cannot go on until its runner does. End it with {cancel}."
_CUT_SHORT = (Status.CANCELLED, Status.INTERRUPTED)


def after_steering(task: Task) -> str:
    return f"{task.id} will read that once its current tool has ended."


def after_releasing(names: Sequence[str], wording: ActionWording) -> str:
    return (
        f"What waited for it goes on. Wait for that with {wording.wait.format(id=' '.join(names))}."
    )


def next_step(view: TaskView, wording: ActionWording) -> str:
    task, words = view.task, wording.about(view.id, has_diff=bool(view.diff))
    if view.is_stopped:
        return _STOPPED.format(**words)
    if task.blocked_by:
        return _WAITS.format(needed=task.blocked_by, **words)
    if task.live:
        return f"It goes on by itself. Wait for it with {words['wait']}."
    if task.plan.only_measures:
        return "It is part of a trial, and is never merged. `pibridge trial` has the results."
    if task.lost_to:
        return f"Another try, {task.lost_to}, is merged. To take this one instead, undo that first."
    presence = view.presence or MergePresence("unknown")
    step = _of_merged(presence)
    if task.status is Status.MERGED:
        step += " {merge} takes the rest." * bool(task.merges.left_out and not presence.gone)
    elif task.merges.count:
        earlier = _STILL_THERE if presence.state == "uncommitted" else step
        step = f"{_of_unmerged(task, presence)} {earlier}"
    else:
        step = _of_unmerged(task, presence)
    return step.format(
        it="It" if task.status is Status.MERGED else "Its earlier change",
        gone=listing(presence.gone, 3),
        retry=words["merge"] if task.worker_finished else words["resume"],
        **words,
    )


def _of_merged(presence: MergePresence) -> str:
    if presence.state == "gone" and presence.is_elsewhere:
        return _ELSEWHERE
    if presence.state == "edited" and presence.is_clean:
        return _EDITED_AND_CLEAN
    return _OF_MERGED[presence.state]


def _of_unmerged(task: Task, presence: MergePresence) -> str:
    if not task.merges.count and presence.state == "committed":
        return "Its change is committed on this branch."
    if not task.merges.count and presence.state == "uncommitted":
        return "Its change is in the checkout, though pibridge did not put it there."
    if task.is_on_its_own_branch and presence.has_commit:
        return "It is on its own branch, and not in the checkout. {merge} puts it there."
    withheld = task.verification.withheld
    if withheld and not withheld.passed and withheld.check == task.plan.holdout:
        is_its_fault = task.reason.endswith(CORRECT_THE_COMMAND)
        step = "No model is to blame." if is_its_fault else _STEPS[task.status]
        return f"{step} If the holdout is wrong, {{merge_with_holdout}}."
    verdict = withheld if withheld and not withheld.passed else task.verification.verdict
    if task.status is Status.BLOCKED and verdict and verdict.check == task.plan.suite != task.check:
        return f"{_STEPS[task.status].removesuffix('.')}; or {{merge_with_suite}}."
    if task.status is Status.SETUP_FAILED and task.reason.endswith(CORRECT_THE_COMMAND):
        return "No model is to blame. Its work is kept for {merge_with_verify}."
    if (
        task.status is Status.VERIFY_FAILED
        and task.awaits_reproduction
        and verdict
        and verdict.passed
    ):
        return f"{_STEPS[task.status]} To do without that test, {{merge_with_tests}}."
    if task.status is Status.UNVERIFIED and not task.check:
        return _UNCHECKED_DOCS if all(DOCS.search(one.path) for one in task.files) else _UNCHECKED
    if task.status is Status.DEGRADED and task.context_full:
        return "Split the task, or give the model a larger context; or {resume_with_model}."
    if task.away:
        return (
            "Look again later; {merge} then verifies its work. If that machine has left, {resume} "
            "goes on without it."
        )
    if task.is_paused:
        return "Start it alone with {resume}, or continue its group."
    if (part := task.run.merge.part) and part.rest and task.status is Status.VERIFY_FAILED:
        return "Nothing was merged. Choose other files, or take them all with {merge}."
    if task.run.merge.moved and task.status is Status.BLOCKED:
        return _STEPS[task.status].replace("{merge}", "{merge_here}")
    if task.files and task.check and task.status in (Status.TIMEOUT, Status.OVER_BUDGET):
        return _STEPS[task.status] + " If it looks finished, {merge} verifies it as it is."
    return _STEPS[task.status]


def next_step_for_group(view: GroupView, shown: Sequence[TaskView], wording: ActionWording) -> str:
    """`shown` are the members that its report names."""
    words = wording.about(view.id)
    if view.is_stopped:
        return _STOPPED.format(**words)
    if not view.live and (step := _of_tries(view, wording)):
        return step
    tasks = [one.task for one in shown]
    statuses = {task.status for task in tasks if not task.is_paused and not task.blocked_by}
    said = [step for status, step in _GROUP_STEPS.items() if status in statuses]
    if any(task.is_paused for task in tasks):
        said.append(_PAUSED)
    elif statuses & FELL_SHORT:
        said.append("Correct all that failed with {resume} on the group, or one by its own id.")
        said += ["That may cost the limit again."] * (Status.OVER_BUDGET in statuses)
    if any(task.blocked_by for task in tasks):
        said.append("Those that wait then go on by themselves." if said else _ALL_WAIT)
    wanted = (one.task for one in view.members if not one.task.plan.only_measures)
    cut_short = [] if view.tries else [task for task in wanted if task.status in _CUT_SHORT]
    finished = [task for task in cut_short if task.worker_finished]
    if any(task.attempts[-1].came_late for task in finished):
        said.append(f"{len(finished)} had finished, and {{merge}} on the group verifies those.")
    elif finished:
        said.append(f"{len(finished)} had passed, and {{merge}} on the group takes those.")
    if away := sum(bool(one.task.away) and not one.live for one in view.members):
        said.insert(0, f"The work of {away} is still on other machines: look again later.")
    if any(one.task.merges.count and one.presence and one.presence.gone for one in view.members):
        said.append("{merge} brings back what is gone.")
    if view.live:
        said.append("Wait for the rest with {wait}." if said else "It goes on; wait with {wait}.")
    of_one = wording.about("ID")
    return " ".join(said).format(answer=of_one["resume"], accept=of_one["merge"], **words)


def _of_tries(view: GroupView, wording: ActionWording) -> str | None:
    if winner := view.winner:
        return next_step(winner, wording)
    if any(task.status is Status.VERIFIED for task in view.tries):
        chosen = wording.merge.format(id="ID")
        return f"Compare them with {wording.about(view.id)['diff']}, then {chosen} on one try's id."
    return None
