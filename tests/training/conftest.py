import pytest

from tests.evaluation.trial_sets import free_set_directory, librispeech_directory
from tests.support.environment import require_module

__all__ = ["free_set_directory", "librispeech_directory"]


@pytest.fixture
def torch():
    """The `torch` module. Tests that use this fixture must also have the `torch` marker."""
    return require_module("torch")
