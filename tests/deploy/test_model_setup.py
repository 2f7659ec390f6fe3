"""install.sh's model step, with the real `edgeverify model` and stubs for pip, the self-test and systemd."""

import shlex
import socket
import subprocess

import pytest

from edgeverify.storage.installed_models import read_model_index
from tests.support.environment import EDGEVERIFY_COMMAND, REPOSITORY_ROOT

SCRIPT = """
source deploy/common.sh
source deploy/model.sh
PREFIX=$1 STATE_DIRECTORY=$EDGEVERIFY_STATE failing_step=$2 unit_state=active
run_step() { echo "step $1 with $(get_selected_model)"; [[ $failing_step != "$1" ]]; }
install_onnx_extra() { [[ $failing_step != pip ]]; }
run_self_test() { run_step self-test; }
systemctl() {
    case $1 in
    show) echo "$unit_state" ;;
    restart) run_step restart || { unit_state=failed; return 1; } ;;
    *) [[ $unit_state == active ]] ;;
    esac
}
set_up_model "${@:3}" || echo "step failed"
"""


@pytest.fixture
def set_up_model(tmp_path, monkeypatch):
    """Run `set_up_model` and return its steps. The hub is a local port that refuses connections."""
    command_path = tmp_path / "current" / "bin" / "edgeverify"
    command_path.parent.mkdir(parents=True)
    command_path.write_text(f'#!/bin/sh\nexec {shlex.join(EDGEVERIFY_COMMAND)} "$@"\n')
    command_path.chmod(0o755)

    def run_script(*arguments, failing_step=""):
        command = ["bash", "-c", SCRIPT, "deploy/install.sh", tmp_path, failing_step, *arguments]
        lines = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).splitlines()
        return [line.removeprefix("step ") for line in lines if line.startswith("step ")]

    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield run_script


@pytest.mark.parametrize("failing_step", ["pip", "download"])
def test_failed_download_leaves_the_service_alone(set_up_model, state_directory, failing_step):
    assert set_up_model(failing_step=failing_step) == ["failed"]
    assert not (state_directory / "models.json").exists()


def test_choice_of_built_in_model_survives_the_next_run(set_up_model):
    assert set_up_model("default") == []
    assert set_up_model() == []


def test_model_file_is_tested_before_the_restart(set_up_model, campplus_path):
    assert set_up_model("campplus", "--file", campplus_path) == ["self-test with campplus", "restart with campplus"]


@pytest.mark.parametrize(
    ("failing_step", "expected_steps"),
    [("self-test", []), ("restart", ["restart with campplus", "restart with default"])],
)
def test_model_that_fails_is_rolled_back(set_up_model, campplus_path, state_directory, failing_step, expected_steps):
    steps = set_up_model("campplus", "--file", campplus_path, failing_step=failing_step)
    assert steps == ["self-test with campplus", *expected_steps, "failed"]
    assert read_model_index(state_directory).selected == "default"
