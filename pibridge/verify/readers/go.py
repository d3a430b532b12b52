"""`go test`. Unless it is verbose, it neither names nor counts the tests that pass."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Kind, Reader, Run, lines, results

_PACKAGE = r"(ok  |FAIL|\?   )\t(\S+)[\t ]?(.*)"
_TEST = r"(?m)--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$"  # a test's own output may precede it
_KINDS: dict[str, Kind] = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}


class Go(Reader):
    names = ("go test",)
    commands = ("go test",)
    marks = ("ok  \t", "FAIL\t", "?   \t", '"Action":"output"')
    quoted = r"(?ms)^=== RUN .*?(?=^(?:ok  |FAIL)\t|\Z)"
    added = r"(?m)^(?:=== (?:RUN|PAUSE|CONT|NAME) .*| *--- PASS: .*)\n"

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Unlike `-v`, this flag means nothing to the other go commands."""
        return {"GOFLAGS": f"{env.get('GOFLAGS') or _saved_flags(env)} -test.v".strip()}

    def read(self, run: Run) -> TestResults | None:
        text = _without_json(run.output)
        if not (packages := lines(_PACKAGE, text)):
            return None
        cases: list[Case] = []
        start, uncounted, has_crashed = 0, 0, False
        for package in packages:
            (word, name, remark), said = package.groups(), text[start : package.start()]
            start, tests = package.end(), re.findall(_TEST, said)
            cases += ((f"{name}.{test}", _KINDS[result]) for result, test in tests)
            if word == "FAIL" and not any(result == "FAIL" for result, _ in tests):
                cases.append((name, "errors"))
            if "[" not in remark:  # as in [no test files], or [build failed]
                uncounted += "=== RUN" not in said
                has_crashed |= word == "FAIL" and not lines("FAIL", said)
        return results("go test", cases).but(
            unnamed_passes=uncounted, is_counted=not uncounted, stopped_early=has_crashed
        )


def _saved_flags(env: Mapping[str, str]) -> str:
    """What `go env -w` has stored, which the variable overrides."""
    usual = platformdirs.user_config_path("go", False, roaming=True) / "env"
    with suppress(OSError):
        saved = os.fsdecode(Path(env.get("GOENV") or usual).read_bytes())
        return "".join(line[1].strip() for line in lines("GOFLAGS=(.*)", saved)[-1:])
    return ""


def _without_json(output: str) -> str:
    """What `-json` wraps, package by package."""
    packages: dict[str, list[str]] = {}
    for line in lines(r'\{"(?:Time|Action)":.*"Output":.*\}', output):
        with suppress(ValueError, LookupError):
            event = json.loads(line[0])
            packages.setdefault(str(event["Package"]), []).append(str(event["Output"]))
    return output + "".join(piece for pieces in packages.values() for piece in pieces)
