"""Perl's `prove`, and the `make test` that shares its harness. It counts skips as passes."""

from pibridge.model.results import TestResults
from pibridge.verify.readers.base import Case, Reader, Run, lines, results

_FAILURE = r"#   Failed test (?:'(.*)'\n#   )?at (.+) (line \d+)\."
_BAD_FILE = r"(\S.*?) +\(Wstat: .* Tests: (\d{1,9}) Failed: (\d{1,9})\)((?:\n  .*)*)"


class Prove(Reader):
    names = ("prove",)
    commands = ("prove",)
    marks = ("\nFiles=",)

    def read(self, run: Run) -> TestResults | None:
        if not (ends := lines(r"Files=\d+, Tests=(\d{1,9}),.*", run.output)):
            return None
        cases: list[Case] = [
            (f"{one[2]}: {one[1] or one[3]}", "failed") for one in lines(_FAILURE, run.output)
        ]
        cases += ((one[1], "skipped") for one in lines(r"(\S+) \.+ skipped: .*", run.output))
        bad = lines(_BAD_FILE, run.output)
        failures = sum(int(file[3]) for file in bad)
        died = [f for f in bad if "Parse errors" in f[4] or (f[3] == "0" and "Non-zero" in f[4])]
        passes = sum(int(end[1]) for end in ends) - failures
        return results("prove", cases, passes=passes, failures=failures).but(
            errors=tuple(file[1] for file in died),
            stopped_early=any(file[2] != "0" for file in died),
        )
