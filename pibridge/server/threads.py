"""Calling the supervisor, which blocks: for seconds, on a busy store or over a dead runner."""

import math
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

T = TypeVar("T")


async def in_thread(function: Callable[..., T], *arguments: object, may_be_left: bool = False) -> T:
    """With any limit, enough stuck calls would stop the rest. anyio's would stop the wire too."""
    unlimited = CapacityLimiter(math.inf)
    return await to_thread.run_sync(
        function, *arguments, abandon_on_cancel=may_be_left, limiter=unlimited
    )
