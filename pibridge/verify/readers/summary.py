"""The last resort: a line of totals, such as "12 examples, 1 failure, 2 pending"."""

import re
from collections import Counter

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import results

RUNNER = "a line of totals"
_WORDS = {
    "total": r"tests?|examples?|runs?|specs?|total|cases?|checks?",
    "passed": r"pass(?:ed|es|ing)?|ok|success(?:es)?|succeeded",
    "failed": r"fail(?:ed|ures?|ing|s)?",
    "errors": r"errors?",
    "skipped": r"skip(?:ped|s)?|pending|ignored|excluded|disabled|incomplete",
}
_WORD = "|".join(f"(?P<{kind}>{words})" for kind, words in _WORDS.items())
_ABOUT_TESTS = r"test|example|spec|assertion|pass|check"  # and not a program's own work
_NUMBER = r"(?P<number>\d{1,9})"


def read(output: str) -> TestResults | None:
    count = Counter[str]()
    lowered = output.lower()
    for line in lowered.split("\n") if "fail" in lowered or "skip" in lowered else ():
        if (
            ("fail" in line or "skip" in line)
            and re.search(_ABOUT_TESTS, line)
            and not re.match(r"[\W]*(\w+\] )?assertions", line)
        ):
            count.update(_of_line(line))
    if not count:
        return None
    failures = count["failed"] + count["errors"]
    return results(RUNNER, (), passes=count["passed"], failures=failures, skips=count["skipped"])


def _of_line(line: str) -> dict[str, int]:
    for phrase in (
        rf"\b(?:{_WORD}) *[:=] *{_NUMBER}\b",
        rf"\b{_NUMBER} +(?:tests? +(?=[a-z]))?(?:{_WORD})\b",
    ):
        found = {
            kind: int(one["number"])
            for one in re.finditer(phrase, line)
            for kind in _WORDS
            if one[kind]
        }
        if found.keys() & {"total", "passed"} and found.keys() & {"failed", "skipped"}:
            others = sum(found.get(kind, 0) for kind in ("failed", "errors", "skipped"))
            return {"passed": max(found.get("total", 0) - others, 0), **found}
    return {}
