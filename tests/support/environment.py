"""Repository paths, and checks for the optional programs, packages and data that tests depend on."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
CORPUS_DIRECTORY = REPOSITORY_ROOT.parent / "shared" / "speech"
EDGEVERIFY_COMMAND = [sys.executable, "-m", "edgeverify"]


def require_condition(is_met: object, reason: str) -> None:
    """Skip the test with `reason` if `is_met` is false. With CI=true, fail it instead."""
    if is_met:
        return
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def require_programs(*programs: str) -> None:
    """Require each of `programs` on PATH or in /usr/sbin."""
    for program in programs:
        require_condition(shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin"), f"needs the program {program}")


def require_module(name: str) -> ModuleType:
    """Require the module `name`, and import it."""
    require_condition(importlib.util.find_spec(name), f"needs the package {name}")
    return importlib.import_module(name)
