"""Validation of the public interface's arguments. Each message names the parameter, and quotes no long value."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Real
from os import PathLike
from typing import Any, TypeVar

from edgeverify.common.errors import EdgeVerifyError

_MAX_QUOTED_LENGTH = 40
_MAX_PATH_LENGTH = 4096

T = TypeVar("T")


def create_argument_error(parameter: str, expected: str, value: object) -> EdgeVerifyError:
    """Return the error for a `value` of `parameter` that is not `expected`, which is a noun phrase."""
    is_quotable = isinstance(value, str | float | None) or (isinstance(value, int) and value.bit_length() <= 64)
    if not is_quotable or len(description := repr(value)) > _MAX_QUOTED_LENGTH:
        description = f"a value of type {type(value).__name__}"
    return EdgeVerifyError(f"{parameter} must be {expected}, not {description}.")


def validate_type(parameter: str, value: object, expected_type: Any, expected: str) -> None:
    """Raise EdgeVerifyError unless `value` is an instance of `expected_type`, which `expected` describes."""
    if not isinstance(value, expected_type):
        raise create_argument_error(parameter, expected, value)


def validate_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    """Raise EdgeVerifyError unless `value` is one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise create_argument_error(parameter, f"one of {', '.join(map(repr, choices))}", value)


def validate_range(parameter: str, value: Any, minimum: float, maximum: float) -> None:
    """Raise EdgeVerifyError unless `value` is a real number from `minimum` to `maximum`."""
    if not isinstance(value, Real) or not minimum <= value <= maximum:  # type: ignore[operator]
        raise create_argument_error(parameter, f"a number from {minimum:g} to {maximum:g}", value)


def validate_path(parameter: str, value: object) -> None:
    """Raise EdgeVerifyError unless `value` is a path or None."""
    validate_type(parameter, value, str | PathLike | None, "a str or a Path")
    if len(text := str(value)) > _MAX_PATH_LENGTH or "\0" in text:
        raise create_argument_error(parameter, f"a path of at most {_MAX_PATH_LENGTH} non-null characters", value)


def collect_items(parameter: str, values: Iterable[T], item_type: Any, expected_item: str) -> list[T]:
    """Return `values` as a list. Raise EdgeVerifyError unless each is an `item_type`, described by `expected_item`."""
    try:
        iterator = None if isinstance(values, str | bytes | bytearray | Mapping) else iter(values)
    except TypeError:
        iterator = None
    if iterator is None:
        raise create_argument_error(parameter, f"a list in which each item is {expected_item}", values)
    items = []
    for index, item in enumerate(iterator):
        validate_type(f"{parameter}[{index}]", item, item_type, expected_item)
        items.append(item)
    return items
