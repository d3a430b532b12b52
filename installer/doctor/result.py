"""What `doctor` reports. The fields are the keys of its JSON."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    subject: str
    message: str
    fix: str = ""


def from_error(subject: str, error: Exception) -> Diagnosis:
    """pibridge's errors give the cause, then the remedy."""
    cause, _, remedy = str(error).partition(". ")
    return Diagnosis("problem", subject, cause.rstrip("."), remedy or "Correct that.")
