"""Doing one thing while waiting for another."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """The process does not exit until `work` is done."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run).start()
    return future


def wait_for_all() -> None:
    """For the main thread: until all such work is done, and any that it starts meanwhile."""
    me = threading.current_thread()
    while others := [t for t in threading.enumerate() if t is not me and not t.daemon]:
        others[0].join()
