"""Mutual exclusion between processes."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def lock_directory(directory: Path, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive flock on `directory`. Unless `blocking`, raise BlockingIOError if it is already locked."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
