import json

import numpy as np
import soundfile

from edgeverify import read_audio
from edgeverify.demo.clips import get_clip_path


def verify_clip(run_cli, path, *options):
    result = run_cli("verify", path, "--json", *options)
    return result.exit_code, json.loads(result.stdout)["reason"]


def test_only_the_flag_reads_and_extends_the_history(enrolled_state_directory, run_cli):
    path = get_clip_path("ada-free")
    assert [verify_clip(run_cli, path) for _ in range(2)] == [(0, "match")] * 2
    assert not (enrolled_state_directory / "replay").exists()
    assert [verify_clip(run_cli, path, "--reject-replays") for _ in range(2)] == [(0, "match"), (1, "replay")]
    assert verify_clip(run_cli, path) == (0, "match")


def test_later_attempt_in_a_replayed_file_is_not_accepted(enrolled_state_directory, run_cli, tmp_path):
    clips = [read_audio(get_clip_path(name)) for name in ("ada-enroll-phrase-0", "ada-phrase")]
    soundfile.write(tmp_path / "two.wav", np.concatenate([clips[0], np.zeros(40000), clips[1]]), 16000)
    assert verify_clip(run_cli, tmp_path / "two.wav", "--mode", "phrase", "--reject-replays") == (1, "replay")


def test_history_is_independent_of_the_model(enrolled_state_directory, campplus_path, run_cli):
    arguments = get_clip_path("ada-phrase"), "--mode", "phrase", "--reject-replays"
    assert verify_clip(run_cli, *arguments) == (0, "match")
    assert run_cli("model", "install", "campplus", "--file", campplus_path).exit_code == 0
    assert verify_clip(run_cli, *arguments) == (1, "replay")


def test_corrupt_history_is_a_warning(enrolled_state_directory, run_cli):
    (enrolled_state_directory / "replay").mkdir()
    (enrolled_state_directory / "replay/ada.history").write_text("{}")
    result = run_cli("verify", get_clip_path("ada-enroll-phrase-1"), "--mode", "phrase", "--reject-replays")
    assert result.stdout.startswith("REJECT replay")
    assert "warning: the replay history of 'ada' was corrupt" in result.stderr


def test_unwritable_history_is_an_error_instead_of_an_accept(enrolled_state_directory, run_cli):
    (enrolled_state_directory / "replay").touch()
    result = run_cli("verify", get_clip_path("ada-phrase"), "--mode", "phrase", "--reject-replays")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "cannot store the replay history" in result.stderr
