"""Python's unittest, and so Django. It names only the tests that fail."""

import re
from collections import Counter

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Reader, Run, lines, results

_END = r"Ran (\d{1,9}) tests? in [\d.]+s\n\n(?:OK|FAILED|NO TESTS RAN)(?: \((.*)\))?"
_FAILURE = r"={20,}\n(?:FAIL|ERROR|UNEXPECTED SUCCESS): (\S+)(?: \((\S+)\))?(.*)"
_NO_TEST = r"(setUp|tearDown)(Class|Module)$|unittest\.loader\."


class Unittest(Reader):
    names = ("unittest",)
    commands = ("unittest", "manage.py test", "django test", "django-admin test")
    stops_with = ("-f",)
    marks = ("\nRan ",)

    def read(self, run: Run) -> TestResults | None:
        if not (ends := lines(_END, run.output)):
            return None
        count = Counter[str]()
        for word, number in re.findall(
            r"(\w[\w ]*)=(\d{1,9})", ", ".join(e[2] or "" for e in ends)
        ):
            count[word] += int(number)
        cases: dict[Case, None] = {}
        failures = lines(_FAILURE, run.output)
        for method, place, subtest in (failure.groups("") for failure in failures):
            name = f"{place.removesuffix(f'.{method}')}.{method}".lstrip(".")
            if re.match(_NO_TEST, method) or re.match(_NO_TEST, place):
                cases[name, "errors"] = None
                continue
            cases[name, "failed"] = None
            if subtest:
                cases[name + subtest, "other_failures"] = None
        skips = count["skipped"] + count["expected failures"]
        unnamed = max(count["failures"] + count["errors"] - len(failures), 0)
        counted = sum(kind == "failed" or "unittest.loader." in name for name, kind in cases)
        passes = sum(int(end[1]) for end in ends) - counted - unnamed - skips
        return results("unittest", cases, passes=passes, skips=skips).but(unnamed_failures=unnamed)
