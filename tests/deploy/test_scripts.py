"""The deployment scripts' precondition checks. `make rig-systemd` tests their normal operation."""

import shutil
import subprocess

import pytest

from tests.support.environment import REPOSITORY_ROOT, require_programs

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


@pytest.fixture
def run_script(tmp_path):
    """Run a script with stubs for `getconf` and `id`. Its PATH has no program that could modify the system."""
    for program in "dirname", "realpath":
        (tmp_path / program).symlink_to(shutil.which(program))

    def run_with_stubs(script_name, *arguments, word_bits=64, user_id=1000):
        for program, output in {"getconf": word_bits, "id": user_id}.items():
            (tmp_path / program).write_text(f"#!/bin/sh\necho {output}\n")
            (tmp_path / program).chmod(0o755)
        command = [DEPLOY_DIRECTORY / script_name, *arguments]
        return subprocess.run(command, env={"PATH": tmp_path}, capture_output=True, text=True)

    return run_with_stubs


@pytest.mark.parametrize(
    ("command", "stub_values", "expected_message"),
    [
        ("install.sh", {"word_bits": 32}, "flash the 64-bit Raspberry Pi OS"),
        ("install.sh", {}, "run it with sudo"),
        ("install.sh", {"user_id": 0}, "systemd is not running"),
        ("install.sh --help", {}, "usage"),
        ("install.sh --built-in-model --model-file a.onnx", {}, "usage"),
        ("install.sh --model-file absent.onnx", {}, "is not a file"),
        ("install.sh --built-in-model", {}, "run it with sudo"),
        ("uninstall.sh", {}, "run it with sudo"),
        ("uninstall.sh --help", {"user_id": 0}, "takes no arguments"),
        ("backup.sh", {}, "usage"),
        ("backup.sh door.zip", {}, "run it with sudo"),
        ("restore.sh door.zip --yes", {}, "usage"),
        ("restore.sh door.zip --replace", {}, "run it with sudo"),
    ],
)
def test_failed_precondition_exits_2_with_one_error_line(run_script, command, stub_values, expected_message):
    result = run_script(*command.split(), **stub_values)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert expected_message in line


def test_scripts_pass_shellcheck():
    require_programs("shellcheck")
    command = ["shellcheck", "--external-sources", *DEPLOY_DIRECTORY.rglob("*.sh")]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
