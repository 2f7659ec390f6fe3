"""End-to-end tests of a door whose microphone passes only the telephone band."""

import subprocess

import numpy as np

from tests.daemon.test_diagnostics import contains_line, run_doctor
from tests.support.distortions import apply_telephone_band, distort_takes
from tests.support.environment import EDGEVERIFY_COMMAND
from tests.support.stored_profiles import store_unchecked_profile


def test_live_enrollment_is_refused_within_a_few_takes(start_daemon, loopback, door_directory, bo, run_cli):
    start_daemon(loopback)
    command = [*EDGEVERIFY_COMMAND, "enroll", "guest", "--mode", "phrase", "--takes", "20"]
    with subprocess.Popen(command, env=loopback.env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            for take_index in range(10):
                loopback.play_samples(np.pad(apply_telephone_band(bo.read_passphrase(take_index)), 8000))
                if process.poll() is not None:
                    break
            assert process.poll() == 2
        finally:
            process.kill()
        assert b"the audio's bandwidth is" in process.stderr.read()
    assert "guest" not in run_cli("list").stdout


def test_profile_from_an_earlier_release_opens_nothing(
    start_daemon, loopback, model, state_directory, ada, bo, impostor
):
    phrase_takes = [take for take in ada.read_enrollment_takes() if take.mode == "phrase"]
    store_unchecked_profile(state_directory, model, "ada", distort_takes(phrase_takes, apply_telephone_band))
    store_unchecked_profile(state_directory, model, "bo", bo.read_enrollment_takes())
    daemon = start_daemon(loopback)
    for speaker in impostor, ada:
        loopback.play_samples(apply_telephone_band(speaker.read_passphrase()))
    loopback.play_samples(bo.read_passphrase())  # shows that the door was listening
    daemon.expect_event("opened", name="bo")
    assert not daemon.find_events("opened", name="ada")


def test_doctor_reports_the_bandwidth(tmp_path, loopback, bo):
    speech = np.concatenate([bo.read_passphrase(index)[4000:-8000] for index in range(10)])
    loopback.start_playback(np.tile(apply_telephone_band(speech), 6))
    exit_code, lines = run_doctor(tmp_path, loopback.env, '[microphone]\ndevice = "mic"\n[lock]\nline = "dry-run"\n')
    assert exit_code == 1
    assert contains_line(lines, "FAIL microphone channel 1:", "the audio's bandwidth is")
