"""A commit's subject: the task's title, in the form that the repository's own subjects have."""

import posixpath
import re
from collections.abc import Callable, Sequence

from pibridge.git.checkout import Checkout
from pibridge.model.change import DOCS
from pibridge.model.task import Task
from pibridge.system.text import head, one_line, printable
from pibridge.verify.protection.test_files import is_a_test

_LOOKED_AT, _FEWEST, _PLAIN_SHARE = 40, 3, 0.75  # of recent subjects, for a convention
_LONGEST = 100

_CONVENTIONAL = r"(build|chore|ci|docs|feat|fix|perf|refactor|revert|style|test)(\(.+?\))?!?: "
_AREA = r"[\w./-]+(, [\w./-]+)*: "  # as in Linux, Git and Go
_TICKET = r"[A-Z][A-Z0-9]+-\d+"
_TICKET_FIRST = rf"\[?({_TICKET})\]?:? "
_TYPES = {
    "fix": "fix|correct|repair|mend|handle|prevent|avoid|stop",
    "refactor": "refactor|rename|move|extract|simplify|split|inline|port|migrate|convert|replace",
    "chore": "bump|upgrade|remove|delete|drop|clean",
    "perf": "speed|optimi[sz]e",
}


class Convention:
    """What the recent subjects plainly have in common. It may be nothing."""

    def __init__(self, subjects: Sequence[str], branch: str | None) -> None:
        self._subjects, self._ticket = subjects, re.search(_TICKET, branch or "")

    @classmethod
    def of(cls, checkout: Checkout, parent: str | None, branch: str | None) -> "Convention":
        options = ("--no-merges", "--no-show-signature", f"-{_LOOKED_AT}", "--format=%s")
        listed = checkout.git.text("log", *options, parent, "--") if parent else ""
        return cls(listed.splitlines(), branch)

    def subjects(self, task: Task) -> list[str]:
        """The one to use, and a Conventional Commit for a hook that wants one all the same."""
        title = _title_of(task)
        forms = self._in_its_form(title, task), _conventional(title, task)
        return list(dict.fromkeys(head(one, _LONGEST) for one in forms))

    def _in_its_form(self, title: str, task: Task) -> str:
        if re.match(_CONVENTIONAL, title):
            return title
        if self._usually(lambda one: re.match(_CONVENTIONAL, one)):
            if self._usually(lambda one: _without_prefix(one)[:1].isupper()):
                return f"{_type_of(title, task)}: {title.rstrip('.')}"
            return _conventional(title, task)
        if self._usually(lambda one: re.match(_TICKET_FIRST, one)):
            has_one = re.match(_TICKET_FIRST, title)
            return title if has_one else self._ticket_prefix() + self._in_its_case(title)
        if self._usually(lambda one: re.match(_AREA, one)):
            is_done = re.match(_AREA, title) or not task.files
            return title if is_done else f"{_area_of(task)}: {self._in_its_case(title)}"
        return self._in_its_case(title)

    def _in_its_case(self, title: str) -> str:
        is_lower = self._usually(lambda one: _without_prefix(one)[:1].islower())
        return _in_lower_case(title) if is_lower else title

    def _ticket_prefix(self) -> str:
        """Only the branch's name can say which ticket it is."""
        last = next(filter(None, (re.match(_TICKET_FIRST, one) for one in self._subjects)))
        return last[0].replace(last[1], self._ticket[0]) if self._ticket else ""

    def _usually(self, holds: Callable[[str], object]) -> bool:
        count = sum(bool(holds(one)) for one in self._subjects)
        return count >= max(_FEWEST, _PLAIN_SHARE * len(self._subjects))


def _title_of(task: Task) -> str:
    """The members of a template may share their title."""
    item = "" if task.in_a_plan else one_line(task.item, 60)
    return printable(task.title if item in task.title else f"{task.title} ({item})")


def _conventional(title: str, task: Task) -> str:
    if re.match(_CONVENTIONAL, title):
        return title
    # commitlint refuses a capital at the start, unless it is in a quoted name.
    text = re.sub(r"^[A-Z]\S*", r"`\g<0>`", _in_lower_case(title.rstrip(".")))
    return f"{_type_of(title, task)}: {text}"


def _type_of(title: str, task: Task) -> str:
    paths = [file.path for file in task.files]
    if all(map(DOCS.search, paths)):
        return "docs"
    if all(map(is_a_test, paths)):
        return "test"
    fitting = (kind for kind, verbs in _TYPES.items() if re.match(rf"(?i)({verbs})(e?s)?\b", title))
    return next(fitting, "feat")


def _area_of(task: Task) -> str:
    paths = [file.path for file in task.files]
    shared = posixpath.commonpath([path for path in paths if not is_a_test(path)] or paths)
    folder, name = posixpath.split(shared)
    area = (folder or name.partition(".")[0]) if shared in paths else shared
    return printable(area or "all")


def _without_prefix(subject: str) -> str:
    return re.sub(f"^({_CONVENTIONAL}|{_TICKET_FIRST}|{_AREA})", "", subject)


def _in_lower_case(title: str) -> str:
    """Only a plain word: `README` and `HttpClient` are names."""
    return re.sub(r"^[A-Z][a-z]*(?=\s|$)", lambda word: word[0].lower(), title)
