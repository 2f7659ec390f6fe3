"""Names takes in error messages."""

from collections.abc import Iterable

_MAX_LISTED_LABELS = 3


def join_labels(labels: Iterable[str]) -> str:
    """Return the first few distinct `labels`, followed by the count of the others."""
    distinct_labels = list(dict.fromkeys(labels))
    omitted_count = len(distinct_labels) - _MAX_LISTED_LABELS
    return ", ".join(distinct_labels[:_MAX_LISTED_LABELS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
