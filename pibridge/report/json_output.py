"""The `--json` forms. Keys may be added, never removed."""

from typing import Any

from msgspec.structs import asdict

from pibridge.model.results import CheckSensitivity, Review, SuiteResult, Usage
from pibridge.model.task import Task, result_ref
from pibridge.model.views import TaskView
from pibridge.report import formatting
from pibridge.report.task import ladder_notes, placing


def task_data(view: TaskView, now: float) -> dict[str, Any]:
    task, route = view.task, view.task.plan.route
    return {
        "id": task.id,
        "status": task.status.value,
        "reason": task.shown_reason,
        "task": task.request.task,
        "title": task.title,
        "group": task.group,
        "item": task.member.item if task.member else None,
        "after": task.request.after,
        "repo": task.plan.root,
        "ref": result_ref(task.id) if task.result else None,
        "kept_in": view.kept_in,
        "answer": task.worker.answer,
        "files": [
            {
                "path": file.path,
                "change": file.change,
                "added": file.added,
                "removed": file.removed,
                "old_path": file.old_path,
                "protected": task.protects(file),
            }
            for file in task.files
        ],
        "verify": _verify(task),
        "suite": _suite(task),
        "holdout": _holdout(task),
        "review": _review(task.review),
        "findings": [asdict(finding) for finding in task.findings],
        "attempts": [
            {
                "model": one.model,
                "status": one.status.value,
                "usage": usage_data(one.usage),
                "machine": one.machine,
                "review": _review(one.review),
            }
            for one in task.attempts
        ],
        "usage": usage_data(view.usage),
        "mode": task.plan.mode,
        "model": task.model,
        "profile": task.request.profile,
        "branch": task.plan.branch,
        "created": task.created,
        "seconds": round(task.elapsed(now), 3),
        "activity": view.progress.activity if task.live else None,
        "position": view.progress.position,
        "commands": task.worker.commands,
        "notes": [
            *ladder_notes(route),
            *placing(task),
            *task.verification.notes,
            *task.worker.notes,
        ],
        "skipped": [skip.model for skip in route.skipped] if route else [],
        "lost_to": task.lost_to,
        "outputs": task.worker.outputs,
        "machine": task.machine,
        "sandboxed": task.worker.level and task.worker.level != "none",
        "workspace": task.worker.level,
        "commit": task.merges.commit,
        "commit_branch": task.merges.commit_branch,
        "left_out": task.merges.left_out,
        "reviewed": task.is_reviewed,
        "presence": view.presence.state if view.presence else None,
    }


def _verify(task: Task) -> dict[str, Any] | None:
    verdict = task.verification.verdict
    if not (check := verdict.check if verdict else task.check):
        return None
    sight = task.verification.sight if check == task.plan.check else CheckSensitivity()
    return {
        "command": check.command,
        "exit_code": verdict.exit_code if verdict else None,
        "output": verdict.output if verdict else "",
        "machine": verdict.machine if verdict else None,
        **asdict(sight),
    }


def _holdout(task: Task) -> dict[str, Any] | None:
    if not (check := task.plan.holdout):
        return None
    run = task.verification.withheld
    exit_code = run.exit_code if run and run.check == check else None
    return {"command": check.command, "exit_code": exit_code}


def _review(review: Review | None) -> dict[str, Any] | None:
    if not review:
        return None
    return {"model": review.model, "approved": review.approved, "usage": usage_data(review.usage)}


def _suite(task: Task) -> dict[str, Any] | None:
    if not task.plan.suite:
        return None
    result = task.verification.suite or SuiteResult()
    return {
        "command": task.plan.suite.command,
        "new_failures": result.new_failures,
        "old_failures": result.old_failures,
    }


def usage_data(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": formatting.known_cost(usage),
        "unpriced": usage.unpriced,
        "incomplete": usage.incomplete,
    }
