"""Fixtures for the second pass. `make build/campplus.onnx` writes the model file that they need."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

import edgeverify
from tests.support.environment import REPOSITORY_ROOT, require_condition

CAMPPLUS_PATH = Path(os.environ.get("EDGEVERIFY_TEST_CAMPPLUS") or REPOSITORY_ROOT / "build" / "campplus.onnx")


@pytest.fixture(scope="session")
def campplus_path():
    """The ONNX file. Every test that depends on it gets the `campplus` marker."""
    require_condition(find_spec("onnxruntime"), "needs the onnx extra")
    require_condition(CAMPPLUS_PATH.is_file(), f"needs {CAMPPLUS_PATH}: run `make build/campplus.onnx`")
    return CAMPPLUS_PATH


@pytest.fixture(scope="session")
def campplus_state_template(campplus_path, tmp_path_factory):
    """A read-only state directory with campplus installed and no profiles."""
    from edgeverify.installation.installer import install_model

    directory = tmp_path_factory.mktemp("campplus")
    install_model(directory, "campplus", campplus_path.read_bytes())
    return directory


@pytest.fixture(scope="session")
def campplus(campplus_state_template):
    """The `Model` with CAM++ as its second pass, and the shipped calibration."""
    return edgeverify.load_model("campplus", campplus_state_template, apply_overrides=False)


@pytest.fixture
def campplus_state_directory(campplus_state_template, state_directory):
    """The test's `state_directory` with campplus installed. Request it after any fixture that adds profiles."""
    return shutil.copytree(campplus_state_template, state_directory, dirs_exist_ok=True)
