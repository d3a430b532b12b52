"""The user's comments on the lines of a change, and the follow-up that they become."""

from collections.abc import Iterator

from pibridge.model import Value
from pibridge.report.formatting import indented

_PREAMBLE = (
    "The user has read your change and commented on these lines. Deal with each comment. "
    "Where a line has moved since, go by its code."
)
_KINDS = {"+": ", which you added", "-": ", which you removed", " ": ""}


class CodeLine(Value):
    """A line of a diff. A removed one has the number that it had before."""

    path: str
    number: int
    sign: str  # as in a patch
    code: str

    def __str__(self) -> str:
        return f"{self.path}:{self.number}"


class Comment(Value):
    line: CodeLine
    text: str


class Draft(Value):
    """What the user has written about a task, and not yet sent."""

    comments: tuple[Comment, ...] = ()
    note: str = ""  # on the whole

    def __len__(self) -> int:
        return len(self.comments) + bool(self.note)

    def with_comment(self, comment: Comment) -> "Draft":
        """It replaces any on the same line. One with no text only removes that."""
        others = [one for one in self.comments if one.line != comment.line]
        kept = [*others, comment] if comment.text else others
        kept.sort(key=lambda one: (one.line.path, one.line.number))
        return Draft(tuple(kept), self.note)


def follow_up_message(draft: Draft) -> str:
    def paragraphs() -> Iterator[str]:
        yield draft.note
        yield _PREAMBLE if draft.comments else ""
        for comment in draft.comments:
            line = comment.line
            code = indented(line.code) if line.code.strip() else "  (a blank line)"
            yield f"{line}{_KINDS[line.sign]}:\n{code}\nComment: {comment.text}"

    return "\n\n".join(filter(None, paragraphs()))
