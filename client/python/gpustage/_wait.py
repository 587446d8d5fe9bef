"""Waits in the library that let Python handle its signals."""

import errno
import math
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# A signal that comes just before the library sleeps does not end that sleep.
SLICE_MS = 100
LONGEST_MS = 2**31 - 1


def wait(call: Callable[[int], Result], timeout: float | None, slice_ms: int = SLICE_MS) -> Result:
    """Repeats call(milliseconds) until it succeeds, or `timeout` seconds have passed."""
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"a timeout is None or at least 0 seconds, not {timeout}")
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while True:
        left = max(deadline - time.monotonic(), 0)
        try:
            return call(math.ceil(min(left * 1000, slice_ms)))
        except (TimeoutError, InterruptedError):
            if time.monotonic() >= deadline:
                raise TimeoutError(errno.ETIMEDOUT, f"the wait ended after {timeout} s") from None
