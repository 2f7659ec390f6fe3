"""The hints that the command line appends to library errors."""

import inspect

import pytest

from edgeverify.cli.hints import format_error
from edgeverify.common import errors

ERROR_SUBCLASSES = [
    error_class
    for _, error_class in inspect.getmembers(errors, inspect.isclass)
    if error_class is not errors.EdgeVerifyError
]


@pytest.mark.parametrize("error_class", ERROR_SUBCLASSES)
def test_every_error_subclass_has_hint(error_class):
    assert format_error(error_class("cause")).startswith("cause: ")


def test_other_errors_are_only_escaped():
    assert format_error(errors.EdgeVerifyError("two\nlines")) == r"two\nlines"
