"""One reply about several tasks and groups, for a reader who pays for each character."""

from collections.abc import Sequence

from pibridge.report import figures, groups, tasks
from pibridge.report.fitting import divided
from pibridge.report.steps import Voice
from pibridge.system.text import listing, one_line
from pibridge.task import Reader
from pibridge.views import GroupView, Subject

_SHORTEST_REPORT = 500
_MOST_NAMED = 12
_LONGEST_LINE = 500


def report(
    subject: Subject, voice: Voice, now: float, limit: int | None, untold: Reader | None = None
) -> str:
    if isinstance(subject, GroupView):
        return groups.report(subject, voice, now, limit, untold)
    return tasks.report(subject, voice, now, limit)


def limit_for(subject: Subject) -> int:
    if isinstance(subject, GroupView):
        return groups.limit_for(subject)
    return tasks.limit_for(subject.task)


def status(subject: Subject) -> str:
    return groups.state(subject) if isinstance(subject, GroupView) else subject.task.status


def reports(
    subjects: Sequence[Subject], voice: Voice, now: float, untold: Reader | None = None
) -> list[str]:
    """A report for each. Joined by blank lines, they fit one reply to a host."""
    room = tasks.REPLY_CHARACTERS + 2 - (_LONGEST_LINE + 2) * bool(untold)
    whole = [report(one, voice, now, limit_for(one), untold) for one in subjects]
    wanted = [len(text) + 2 for text in whole]
    if sum(wanted) <= room:
        return whole
    shares = divided(room, wanted, [1] * len(subjects))
    pairs = zip(shares, wanted, strict=True)
    if all(share >= min(want, _SHORTEST_REPORT) for share, want in pairs):
        limits = (min(limit_for(one), s - 2) for one, s in zip(subjects, shares, strict=True))
        return [report(one, voice, now, n, untold) for one, n in zip(subjects, limits, strict=True)]
    advice = "Too many for full reports: ask about fewer at a time for details."
    width = (room - len(advice) - 2) // len(subjects) - 2
    lines = (f"{one.id} {status(one)} {_gist(one)}" for one in subjects)
    return [*(one_line(line, min(width, 200)) for line in lines), advice]


def news(subjects: Sequence[Subject], reader: Reader) -> list[Subject]:
    """Those that a poll reports in full, while any is live."""

    def is_news(subject: Subject) -> bool:
        if isinstance(subject, GroupView):
            return subject.is_stopped or bool(groups.wanting(subject, reader))
        return subject.is_stopped or not (subject.live or reader in subject.task.run.told)

    return list(filter(is_news, subjects))


def no_news(subjects: Sequence[Subject], voice: Voice, now: float) -> str:
    """One line on those of which a poll has nothing new to say."""
    first = next((one for one in subjects if one.live), subjects[0])
    wait = f" · It goes on; wait with {voice.wait.format(id=first.id)}." * first.live
    if len(subjects) > 1:
        line = listing((f"{one.id} {status(one)}" for one in subjects), _MOST_NAMED)
    elif isinstance(first, GroupView):
        line = groups.headline(first, now)
    else:
        doing = f" · Now: {one_line(figures.activity(first) or status(first), 100)}" * first.live
        line = tasks.headline(first, now) + doing
    return one_line(line, _LONGEST_LINE - len(wait)) + wait


def _gist(subject: Subject) -> str:
    if isinstance(subject, GroupView):
        return groups.counts(subject)
    return subject.task.shown_reason or subject.task.title
