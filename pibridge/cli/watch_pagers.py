"""The panes' pagers. They draw only the lines in sight, so their number hardly matters."""

import textwrap
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from typing import Literal

from rich.cells import chop_cells
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from pibridge.report import diff_lines
from pibridge.report.comments import Comment
from pibridge.report.details import Line, Tone
from pibridge.report.diff_lines import DiffLine

Landmark = Literal["file", "remark"]

# Under NO_COLOR, Textual makes greys of these. That of plain red could not be read.
_RED, _GREEN, _YELLOW, _CYAN = "#ff8787", "#98e024", "#ffaf00", "#58d1eb"
_STYLES: dict[Tone, Style] = {
    "heading": Style(bold=True),
    "file": Style(bold=True, underline=True),
    "protected": Style(bold=True, underline=True, color=_YELLOW),
    "warning": Style(bold=True, color=_YELLOW),
    "plain": Style(),
    "action": Style(color=_CYAN),
    "quiet": Style(dim=True),
    "added": Style(color=_GREEN),
    "removed": Style(color=_RED),
    "bad": Style(color=_RED),
    "serious": Style(bold=True, color="#ffd7d7", bgcolor="#5f0000"),
    "minor": Style(color="#ffffaf", bgcolor="#3a3a00"),
    "comment": Style(color="#ffffff", bgcolor="#00305f"),
}
_REMARKS = ("serious", "minor", "comment")
_CURSOR, _CURSOR_MARGIN = Style(bgcolor="#3a3a3a"), Style(bold=True, color=_YELLOW)
_LONGEST_PROSE = 2000
_CONTEXT = 2  # rows that are kept in sight around the cursor


class Pager(ScrollView, can_focus=True):
    def __init__(self, id: str, *, follows: bool = False) -> None:
        """One that `follows` stays at its end while it is there."""
        super().__init__(id=id)
        self._follows = follows
        self.lines: list[Line] = []
        self._rows: list[Line] = []
        self._starts: list[int] = []  # each line's first row
        self._width = 0

    def show(self, lines: list[Line], *, rewind: bool) -> None:
        if rewind or lines != self.lines:
            self.lines, self._rows, self._starts = [], [], []
            self.add(lines, rewind=rewind)

    def add(self, lines: list[Line], *, rewind: bool = False) -> None:
        at_end = self.scroll_y >= self.max_scroll_y
        self.lines += lines
        for line in lines if self._width else ():  # a hidden pane has no width yet
            self._starts.append(len(self._rows))
            self._rows += self._broken(line)
        self.virtual_size = Size(self._width, len(self._rows))
        if self._follows and (at_end or rewind):
            self.scroll_end(animate=False)
        elif rewind:
            self.scroll_home(animate=False)
        self.refresh()

    def on_resize(self) -> None:
        if (width := self.scrollable_content_region.width) not in (0, self._width):
            self._width, lines, self.lines = width, self.lines, []
            self._rows, self._starts = [], []
            self.add(lines)

    def render_line(self, y: int) -> Strip:
        at, base = round(self.scroll_y) + y, self.rich_style
        if at >= len(self._rows):
            return Strip.blank(self.size.width, base)
        (margin, text, tone), margin_style = self._rows[at], _STYLES["quiet"]
        if self._has_cursor(at):
            margin, margin_style, base = f"▌{margin[1:]}", _CURSOR_MARGIN, base + _CURSOR
        style = base + _STYLES[tone]
        parts = [Segment(margin, base + margin_style), Segment(text, style)]
        return Strip(parts).adjust_cell_length(self.size.width, Style(bgcolor=style.bgcolor))

    def _has_cursor(self, row: int) -> bool:
        return False

    def _is_prose(self, tone: Tone) -> bool:
        """Prose is broken between words."""
        return True

    def _broken(self, line: Line) -> Iterator[Line]:
        margin, text, tone = line
        room = max(self._width - len(margin), 10)
        if len(text) <= (room if text.isascii() else room // 2):
            yield line
            return
        by_words = self._is_prose(tone) and len(text) < _LONGEST_PROSE
        for part in (by_words and textwrap.wrap(text, room)) or [text]:
            for piece in chop_cells(part, room):
                yield margin, piece, tone
                margin = " " * len(margin)


class DiffPager(Pager, inherit_bindings=False):
    """With line numbers, and a cursor that is always in sight."""

    BINDINGS = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "move_to(0)", show=False),
        Binding("end", "move_to(-1)", show=False),
    ]

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self._diff: list[DiffLine] = []
        self._key: Hashable = None
        self._cursor = 0
        self._left_at: dict[Hashable, int] = {}  # the cursor in each diff that was shown before

    @property
    def comment(self) -> Comment | None:
        return diff_lines.comment_at(self._diff, self._cursor) if self._diff else None

    def show_diff(self, key: Hashable, lines: list[DiffLine]) -> None:
        """With the same `key`, only its remarks differ, and the reader keeps their place."""
        self._left_at[self._key] = self._cursor
        cursor, top = self._left_at.get(key, 0), round(self.scroll_y) * (key == self._key)
        self._key, self._diff = key, lines
        self.show(diff_lines.with_margins(lines), rewind=False)
        self._scroll(top)
        self._go(cursor)

    def action_move(self, step: int) -> None:
        self._go(self._cursor + step)

    def action_move_to(self, index: int) -> None:
        self._go(index % max(len(self._diff), 1))

    def action_page(self, step: int) -> None:
        """By rows, since one line may be longer than a page."""
        if not self._starts:
            return
        top, height = round(self.scroll_y), self.size.height
        offset = max(self._starts[self._cursor] - top, 0)
        self._scroll(top + step * max(height - 1, 1))
        if (moved := round(self.scroll_y)) == top:
            self.action_move_to(min(-step, 0))
        else:
            self._cursor = self._line_at(moved + offset)

    def jump(self, kind: Landmark, step: int) -> None:
        """To the next one or, with a `step` of -1, the one before. It goes round at the ends."""
        lines = self._diff
        if kind == "file":
            stops = [at for at, line in enumerate(lines) if diff_lines.is_file_heading(line)]
        else:
            remarks = (at for at, line in enumerate(lines) if line.remark)
            stops = [at for at in remarks if not at or lines[at].remark != lines[at - 1].remark]
        if stops := stops[::step]:
            to = next((at for at in stops if (at - self._cursor) * step > 0), stops[0])
            if self._starts:  # a finding is read with the code above it, and a heading with none
                self._scroll(self._starts[to] - self.size.height // 2 * (kind == "remark"))
            self._go(to, context=0)

    def on_click(self, event: events.Click) -> None:
        if self._starts:
            self._go(self._line_at(round(self.scroll_y) + event.y), context=0)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        """The mouse's wheel takes the cursor along."""
        super().watch_scroll_y(old_value, new_value)
        if self._starts:
            first, last = (self._line_at(round(new_value) + y) for y in (0, self.size.height - 1))
            self._cursor = min(max(self._cursor, first), last)

    def on_resize(self) -> None:
        """Textual calls the handler that breaks the lines anew only after this one."""
        self.call_next(self._go, self._cursor)

    def _go(self, index: int, context: int = _CONTEXT) -> None:
        index = max(min(index, len(self._diff) - 1), 0)
        if self._starts and (height := self.size.height):
            start, context = self._starts[index], min(context, height // 4)
            end = self._starts[index + 1] if index + 1 < len(self._starts) else len(self._rows)
            self._scroll(min(max(round(self.scroll_y), end + context - height), start - context))
        self._cursor = index
        self.refresh()

    def _scroll(self, top: int) -> None:
        self.scroll_to(y=max(top, 0), animate=False, force=True, immediate=True)

    def _line_at(self, row: int) -> int:
        return max(bisect_right(self._starts, row) - 1, 0)

    def _has_cursor(self, row: int) -> bool:
        return self.has_focus and self._line_at(row) == self._cursor

    def _is_prose(self, tone: Tone) -> bool:
        return tone in _REMARKS
