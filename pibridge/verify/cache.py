"""Remembering verdicts, so that a check is not run twice on the same tree in the same setting."""

import hashlib
import os
import time
from typing import Protocol

from msgspec.structs import replace

from pibridge.request import Check
from pibridge.task import Verdict

# A verdict's key covers what can be looked at. A database or a distant service cannot.
REUSED_FOR_SECONDS = 3600


class VerdictCache(Protocol):
    def recall(self, key: str, since: float) -> Verdict | None: ...

    def remember(self, key: str, verdict: Verdict) -> None: ...


def key_of(fingerprint: str, tree: str, check: Check) -> str:
    """`fingerprint` is a digest of the environment, the settings and the ignored files."""
    facts = ascii((fingerprint, tree, check.directory, check.command))
    return hashlib.sha256(os.fsencode(facts)).hexdigest()


def recent(cache: VerdictCache, key: str, since: float = 0) -> Verdict | None:
    return cache.recall(key, max(since, time.time() - REUSED_FOR_SECONDS))


def record(cache: VerdictCache, key: str, verdict: Verdict) -> Verdict:
    """Remember a verdict, and return it. A pass that follows a failure is marked as flaky."""
    if verdict.exit_code is None or verdict.exit_code < 0:
        return verdict  # a run that was stopped says nothing of the next, which may have more time
    earlier = cache.recall(key, 0)
    if verdict.passed and earlier and (not earlier.passed or earlier.flaky):
        verdict = replace(verdict, flaky=True)
    cache.remember(key, verdict)
    return verdict
