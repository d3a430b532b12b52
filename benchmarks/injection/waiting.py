"""Waiting for what must happen, and failing the trial when something is not so."""

import time

import psutil

PATIENCE = 45  # seconds, for what takes one or two


class Violation(Exception):
    """A promise was broken."""


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


def comes_true(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
