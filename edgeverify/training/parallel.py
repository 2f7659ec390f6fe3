"""Runs the stages of training that need no PyTorch on every core."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from edgeverify.evaluation.progress import track_progress

Item = TypeVar("Item")
Result = TypeVar("Result")

# Workers are forked, so that they share the corpus and the augmentation pools instead of receiving copies.
START_METHOD = "fork"
_worker_function: Callable[[Any], Any]


def count_cores() -> int:
    """Return the number of cores on which this process may run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_in_processes(function: Callable[[Item], Result], items: Sequence[Item], description: str) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, with a progress bar titled `description`."""
    context = multiprocessing.get_context(START_METHOD)
    with threadpool_limits(1), context.Pool(count_cores(), _initialize_worker, (function,)) as pool:
        results = pool.imap(_call_worker_function, items)
        for _ in track_progress(items, description):
            yield next(results)


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent terminates the pool
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
