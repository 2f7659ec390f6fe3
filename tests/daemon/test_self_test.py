import os
import shutil

import pytest

from edgeverify.daemon import self_test
from edgeverify.schema.modes import MODES
from edgeverify.storage.model_files import WEIGHTS_FILE, get_model_directory
from edgeverify.verification.verifier import Verifier
from tests.support.environment import require_programs

BASE_CONFIG = '[microphone]\ndevice = "none"\n[loudspeaker]\n[lock]\nline = "dry-run"\n'


@pytest.fixture
def config_path(tmp_path):
    require_programs("espeak-ng")
    path = tmp_path / "door.toml"
    path.write_text(BASE_CONFIG)
    return path


def test_self_test_recomputes_voiceprints_and_drives_no_pin(door_directory, run_cli, config_path):
    for cache_path in door_directory.rglob("*.npz"):
        cache_path.unlink()
    run_cli("disable", "bo")
    result = run_cli("run", "--config", config_path, "--check")
    assert result.stdout == "ada can open the door\nbo cannot open the door: disabled\nThe self-test passed.\n"
    assert len(list(door_directory.rglob("*.npz"))) == 2


@pytest.mark.parametrize(
    ("door_config", "expected_arguments"),
    [
        ('mode = "phrase"', ("phrase", None, False)),
        ('mode = "phrase"\nfalse_accept_rate = 0.005\nllr_only = true', ("phrase", 0.005, True)),
        ("false_accept_rate = 0.005\npassphrase_false_accept_rate = 0.05", ("phrase", 0.05, False)),
        ('mode = "free"\nfalse_accept_rate = 0.005\n[button]\nline = "dry-run"', ("free", 0.005, False)),
    ],
)
def test_self_test_uses_configured_mode_rate_and_llr_only(
    enrolled_state_directory, run_cli, config_path, monkeypatch, door_config, expected_arguments
):
    run_cli("remove", "ben")  # only ada is enrolled in every mode
    config_path.write_text(f"{BASE_CONFIG}[door]\n{door_config}\n")
    recorded_arguments = set()

    def create_verifier(model, voiceprints, mode, **options):
        assert set(voiceprints[0].modes) == set(MODES)
        recorded_arguments.add((mode, options["false_accept_rate"], options["llr_only"]))
        return Verifier(model, voiceprints, mode, **options)

    monkeypatch.setattr(self_test, "Verifier", create_verifier)
    assert list(self_test.run_self_test(config_path, enrolled_state_directory)) == ["ada can open the door"]
    assert recorded_arguments == {expected_arguments}


@pytest.mark.parametrize(
    ("is_take_accepted", "expected_line"),
    [(lambda *_: False, "ada is not accepted on their own takes"), (lambda *_: 1 / 0, "ada could not be tested")],
)
def test_self_test_names_failing_profile_and_passes(
    enrolled_state_directory, run_cli, config_path, monkeypatch, is_take_accepted, expected_line
):
    monkeypatch.setattr(self_test, "_is_take_accepted", is_take_accepted)
    result = run_cli("run", "--config", config_path, "--check")
    assert result.exit_code == 0
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["ada", "ben", "The"]
    assert result.stdout.startswith(expected_line)


def test_self_test_fails_on_corrupt_model(enrolled_state_directory, run_cli, config_path, tmp_path):
    model_directory = shutil.copytree(get_model_directory("default"), tmp_path / "model")
    os.truncate(model_directory / WEIGHTS_FILE, 1000)
    config_path.write_text(f'{BASE_CONFIG}[door]\nmodel = "{model_directory}"\n')
    result = run_cli("run", "--config", config_path, "--check")
    assert (result.exit_code, "[door] model" in result.stderr) == (2, True)
