"""The questions that `watch` asks. Escape answers None."""

from collections.abc import Mapping

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, SelectionList


class Dialog(ModalScreen[str | None]):
    BINDINGS = [("escape", "dismiss", "Back")]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = Label(question, markup=False)


class Ask(Dialog):
    """Answers with a line of text."""

    AUTO_FOCUS = "Input"

    def compose(self) -> ComposeResult:
        yield Vertical(self._question, Input(), Label("Enter sends, Escape goes back", id="hint"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Choose(Dialog):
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


class Pick(Choose):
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
