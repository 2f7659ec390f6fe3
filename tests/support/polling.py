"""Polling for conditions that another process or thread fulfills."""

import time
from collections.abc import Callable
from typing import TypeVar

_POLL_INTERVAL_SECONDS = 0.05

T = TypeVar("T")


def wait_until(condition: Callable[[], T], timeout: float = 30) -> T:
    """Return the first truthy value of `condition()`, or fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition still false after timeout={timeout} s"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return value
