"""Progress bars, written to standard error so that results can be piped."""

from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console

Item = TypeVar("Item")


def track_progress(items: Iterable[Item], description: str) -> Iterable[Item]:
    """Yield `items`, with a progress bar titled `description` if standard error is a terminal."""
    console = Console(stderr=True)
    return rich.progress.track(items, description, console=console, disable=not console.is_terminal, update_period=0.5)
