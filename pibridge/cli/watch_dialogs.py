"""The dialogs of `watch` and `review`. Escape answers any of them with None."""

from collections.abc import Mapping

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, SelectionList, TextArea

from pibridge.system.text import printable, uncoloured


class Dialog(ModalScreen[str | None]):
    BINDINGS = [("escape", "dismiss", "Back")]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = Label(question, markup=False)


class TextDialog(Dialog):
    """Answers with a line of text."""

    AUTO_FOCUS = "Input"

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, Input(), Label("Enter sends, Escape goes back", id="hint"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class _Note(TextArea):
    def on_key(self, event: events.Key) -> None:
        """Bindings would act out of turn with text that arrives quickly."""
        if event.key in ("enter", "ctrl+j"):
            event.stop().prevent_default()
            if event.key == "ctrl+j":
                self.insert("\n")
            elif self.screen.is_active:
                self.screen.dismiss(printable(self.text).strip())


class NoteDialog(Dialog):
    """Answers with any number of lines, starting from `text`."""

    def __init__(self, question: str, text: str, verb: str) -> None:
        """`verb` says what Enter does."""
        super().__init__(question)
        self._area = _Note(printable(text), highlight_cursor_line=False)
        self._area.move_cursor(self._area.document.end)
        self._hint = Label(f"Enter {verb}, Ctrl-J starts a new line, Escape goes back", id="hint")

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, self._area, self._hint)

    def on_mount(self) -> None:
        self.set_focus(self._area)


class ChoiceDialog(Dialog):
    """Answers with the id of a button. A stray Enter only goes back."""

    AUTO_FOCUS = "#back"
    BINDINGS = [("left", "app.focus_previous"), ("right", "app.focus_next")]

    def __init__(self, question: str, choices: Mapping[str, str]) -> None:
        super().__init__(question)
        self._buttons = [Button(label, "warning", id=id) for id, label in choices.items()]

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, Horizontal(Button("Back", id="back"), *self._buttons))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(None if event.button.id == "back" else event.button.id)


class ChecklistDialog(ChoiceDialog):
    """The same, below a list of which some entries can be marked."""

    AUTO_FOCUS = "SelectionList"

    def __init__(
        self, question: str, entries: Mapping[str, str], choices: Mapping[str, str]
    ) -> None:
        super().__init__(question, choices)
        self._list = SelectionList(*((Text(label), value) for label, value in entries.items()))

    @property
    def picked(self) -> list[str]:
        return self._list.selected

    def compose(self) -> ComposeResult:
        buttons = Horizontal(Button("Back", id="back"), *self._buttons)
        yield Vertical(self._question, self._list, buttons)


class ReportDialog(ChoiceDialog):
    """The same, below a text that may be long, such as a hook's output."""

    BINDINGS = [
        *((key, f"scroll('{key}')") for key in ("up", "down", "home", "end")),
        ("pageup", "scroll('page_up')"),
        ("pagedown", "scroll('page_down')"),
    ]

    def __init__(self, text: str, question: str = "", choices: Mapping[str, str] = {}) -> None:
        super().__init__(question, choices)
        self._question.display = bool(question)
        shown = Label(printable(uncoloured(text)).expandtabs(4).strip(), markup=False)
        self._text = VerticalScroll(shown, can_focus=False)

    def compose(self) -> ComposeResult:
        buttons = Horizontal(Button("Back", id="back"), *self._buttons)
        yield Vertical(self._text, Vertical(self._question, buttons, id="answers"))

    def action_scroll(self, way: str) -> None:
        getattr(self._text, f"scroll_{way}")(animate=False)
