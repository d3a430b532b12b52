"""Cutting a merge short: the call that puts a file in place fails, or is the runner's last.

FAULT is a sitecustomize.py. Call 1 puts the journal in place, and call 2 the first file.
"""

FAULT = """
import errno, os, sys

real, calls = os.replace, 0

def replace(source, target):
    global calls
    calls += ".pibridge-landing-" in str(source)
    if calls == {at}:
        calls += 1
        {fault}
    real(source, target)

os.replace = replace
"""
KILL, NO_SPACE = "os.kill(os.getpid(), 9)", "raise OSError(errno.ENOSPC, 'No space left on device')"
