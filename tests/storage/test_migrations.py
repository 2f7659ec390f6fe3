"""Files that earlier releases wrote still load. `tests/stored/README.md` describes them."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from edgeverify import Decision, Verifier, enroll, load_model, read_audio
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.demo.clips import get_clip_path, load_enrollment_takes
from edgeverify.schema.modes import MODES
from edgeverify.storage.calibration_files import (
    read_model_calibration,
    read_user_calibration,
)
from edgeverify.storage.lockout_file import load_lockout_snapshot
from edgeverify.storage.model_files import CALIBRATION_FILE, WEIGHTS_FILE
from edgeverify.storage.profiles import ProfileStore

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"
REFITTED_DIRECTORY = STORED_DIRECTORY / "format-3" / "refitted"
DEFAULT_CALIBRATION_FILE = "calibration-969e0381e4a0b8cd.json"
CLASSIC_CALIBRATION_FILE = "calibration-4eb4b977825f2ce2.json"
SUPERSEDED_CALIBRATION_FILE = "calibration-09f5df01553cd17a.json"  # for the default model of 0.1.0


@pytest.fixture
def format_1_state(state_directory):
    return shutil.copytree(STORED_DIRECTORY / "format-1" / "state", state_directory)


@pytest.fixture
def format_2_calibration_path(format_1_state):
    (format_1_state / SUPERSEDED_CALIBRATION_FILE).unlink()
    return Path(shutil.copy(STORED_DIRECTORY / "format-2" / DEFAULT_CALIBRATION_FILE, format_1_state))


@pytest.fixture
def format_3_state(state_directory):
    return shutil.copytree(STORED_DIRECTORY / "format-3" / "state", state_directory)


def verify_phrase(run_cli, clip_name):
    return run_cli("verify", get_clip_path(clip_name), "--mode", "phrase", "--json")


def get_target_and_impostor_exit_codes(run_cli):
    return [verify_phrase(run_cli, clip_name).exit_code for clip_name in ("ada-phrase", "ben-phrase")]


def read_stored_modes(path, llr_only):
    return json.loads(path.read_text())["llr_only" if llr_only else "fused"]


def test_format_1_profile_verifies_without_reenrollment(format_1_state, run_cli):
    assert get_target_and_impostor_exit_codes(run_cli) == [0, 1]


def test_format_1_archive_imports(run_cli):
    assert run_cli("import", STORED_DIRECTORY / "format-1" / "profiles.zip").exit_code == 0
    assert get_target_and_impostor_exit_codes(run_cli) == [0, 1]


def test_format_1_lockout_loads(format_1_state):
    snapshot = load_lockout_snapshot(format_1_state)
    assert (snapshot.failures, snapshot.hold_seconds) == ({"ada": [86000, 86100]}, 30)


def test_rate_of_superseded_model_applies(model, format_1_state):
    user_model = load_model(state=format_1_state)
    for mode in MODES:
        calibration = user_model.get_mode_calibration(mode, False)
        assert calibration.default_rate == 0.0002
        assert calibration.get_accept_threshold() >= model.get_mode_calibration(mode, False).get_accept_threshold(
            0.0002
        )


def test_thresholds_of_superseded_model_apply_and_new_rate_takes_precedence(format_1_state, run_cli):
    path = format_1_state / SUPERSEDED_CALIBRATION_FILE
    document = json.loads(path.read_text())
    phrase_calibration = document["fused"]["phrase"]
    phrase_calibration["thresholds"] = [threshold + 30 for threshold in phrase_calibration["thresholds"]]
    path.write_text(json.dumps(document))
    assert get_target_and_impostor_exit_codes(run_cli) == [1, 1]
    assert run_cli("calibrate", "--false-accept-rate", 0.01).exit_code == 0
    assert load_model(state=format_1_state).get_mode_calibration("free", False).default_rate == 0.01
    assert get_target_and_impostor_exit_codes(run_cli) == [1, 1]


def test_format_1_challenge_bias_offset_is_applied(format_1_state):
    path = format_1_state / CLASSIC_CALIBRATION_FILE
    document = json.loads(path.read_text())
    biases = []
    for format_version in (1, 2):
        path.write_text(json.dumps(document | {"format": format_version}))
        calibration = read_model_calibration(path, document["model_hash"])
        biases.append([calibration.llr_only[mode].speaker_weights["bias"] for mode in MODES])
    assert np.subtract(*biases) == pytest.approx([0, 0, -2.5])


@pytest.mark.parametrize("llr_only", [False, True])
def test_format_2_rate_applies_to_current_fusion(model, format_2_calibration_path, llr_only):
    stored_modes = read_stored_modes(format_2_calibration_path, llr_only)
    user_model = load_model(state=format_2_calibration_path.parent)
    for mode in MODES:
        shipped = model.get_mode_calibration(mode, llr_only)
        migrated = user_model.get_mode_calibration(mode, llr_only)
        assert (migrated.default_rate, migrated.speaker_weights) == (0.0002, shipped.speaker_weights)
        assert migrated.thresholds == pytest.approx(np.maximum(stored_modes[mode]["thresholds"], shipped.thresholds))


def test_format_3_profile_and_lockout_load(format_3_state):
    [profile], problems = ProfileStore(format_3_state).read_all_profiles()
    assert not problems
    assert (profile.name, profile.enabled, profile.until) == ("ada", True, date(2999, 12, 31))
    assert [take.mode for take in profile.takes] == ["phrase"] * 3
    snapshot = load_lockout_snapshot(format_3_state)
    assert (snapshot.failures, snapshot.hold_seconds) == ({"ada": [85000, 86000]}, 45)


def test_format_3_profile_has_no_schedule_and_is_rewritten_unchanged(format_3_state, run_cli):
    manifest_path = format_3_state / "profiles/ada/profile.json"
    stored_manifest = manifest_path.read_bytes()
    assert json.loads(run_cli("list", "--json").stdout)[0]["schedule"] == []
    assert (run_cli("disable", "ada").exit_code, run_cli("enable", "ada").exit_code) == (0, 0)
    assert manifest_path.read_bytes() == stored_manifest


def test_format_3_profile_keeps_its_decisions(format_3_state, run_cli):
    decisions = [json.loads(verify_phrase(run_cli, clip_name).stdout) for clip_name in ("ada-phrase", "ben-phrase")]
    assert [decision["reason"] for decision in decisions] == ["match", "wrong-voice"]


@pytest.mark.parametrize(
    ("model_name", "llr_only", "expected_rate"),
    [("default", False, 0.0002), ("default", True, 0.0005), ("classic", True, 0.0002)],
)
def test_format_3_rate_and_thresholds_apply_without_weights(format_3_state, model_name, llr_only, expected_rate):
    user_model = load_model(model_name, format_3_state)
    file_name = CLASSIC_CALIBRATION_FILE if model_name == "classic" else DEFAULT_CALIBRATION_FILE
    stored_modes = read_stored_modes(format_3_state / file_name, llr_only)
    for mode in MODES:
        calibration = user_model.get_mode_calibration(mode, llr_only)
        shipped = load_model(model_name).get_mode_calibration(mode, llr_only)
        assert (calibration.default_rate, calibration.speaker_weights) == (expected_rate, shipped.speaker_weights)
        assert calibration.thresholds == pytest.approx(np.maximum(stored_modes[mode]["thresholds"], shipped.thresholds))


@pytest.mark.parametrize("llr_only", [False, True])
def test_lenient_refit_of_shipped_model_cannot_lower_thresholds(model, state_directory, llr_only):
    path = shutil.copytree(REFITTED_DIRECTORY, state_directory) / DEFAULT_CALIBRATION_FILE
    document = json.loads(path.read_text())
    for stored in document["llr_only" if llr_only else "fused"].values():
        stored["voice_weights"][0] += 20
        stored["thresholds"] = [threshold - 20 for threshold in stored["thresholds"]]
        stored["default_rate"] = 0.0003
    path.write_text(json.dumps(document))
    for mode in MODES:
        expected = replace(model.get_mode_calibration(mode, llr_only), default_rate=0.0003)
        assert load_model(state=state_directory).get_mode_calibration(mode, llr_only) == expected


def test_legacy_model_directory_keeps_its_decisions(tmp_path):
    shutil.copy(REFITTED_DIRECTORY / WEIGHTS_FILE, tmp_path)
    shutil.copy(REFITTED_DIRECTORY / DEFAULT_CALIBRATION_FILE, tmp_path / CALIBRATION_FILE)
    model = load_model(tmp_path)
    voiceprints = [enroll(model, "ada", load_enrollment_takes("ada"))]
    for expected in json.loads((REFITTED_DIRECTORY / "decisions.json").read_text()):
        verifier = Verifier(
            model, voiceprints, expected["mode"], prompt=expected["prompt"], llr_only=expected["llr_only"]
        )
        events = verifier.feed(read_audio(get_clip_path(expected["clip"]))) + verifier.finish()
        assert [event.accepted for event in events if isinstance(event, Decision)] == expected["accepted"], expected


def test_refit_of_user_trained_model_keeps_its_weights(tmp_path):
    document = json.loads((REFITTED_DIRECTORY / DEFAULT_CALIBRATION_FILE).read_text()) | {"model_hash": "0" * 64}
    path = tmp_path / "calibration.json"
    path.write_text(json.dumps(document))
    weights = read_user_calibration(path, "0" * 64).fused["free"].refitted.speaker_weights
    stored_weights = document["fused"]["free"]["voice_weights"]
    assert (weights["llr"], weights["cosine"]) == (stored_weights[4], stored_weights[8])
    assert weights["bias"] < stored_weights[0]


def test_legacy_file_with_wrong_weight_count_is_rejected(tmp_path):
    document = json.loads((REFITTED_DIRECTORY / DEFAULT_CALIBRATION_FILE).read_text())
    document["fused"]["free"]["voice_weights"].pop()
    path = tmp_path / CALIBRATION_FILE
    path.write_text(json.dumps(document))
    with pytest.raises(EdgeVerifyError, match="expected 21 weights, got 20"):
        read_model_calibration(path, document["model_hash"])
