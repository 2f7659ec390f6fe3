"""Capture faults are refused, and their mild or harmless counterparts are not."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import soundfile
import soxr

from edgeverify import Take, enroll
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.demo.clips import load_enrollment_takes
from edgeverify.enrollment.capture import find_capture_fault, measure_capture
from edgeverify.schema.modes import MODES
from tests.support import distortions
from tests.support.distortions import distort_takes, filter_band
from tests.support.speech import collect_decisions, get_accepted_names, read_cached_audio
from tests.support.stored_profiles import store_unchecked_profile

TARGET_ID = 1462
IMPOSTOR_ID = 1988  # a similar voice


def load_takes(mode):
    return [take for take in load_enrollment_takes("ada") if take.mode == mode]


def add_noise(samples, snr_db):
    deviation = distortions.compute_speech_rms(samples) * 10 ** (-snr_db / 20)
    return samples + np.random.default_rng(0).normal(0, deviation, len(samples)).astype(np.float32)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("distort", "expected_cause"),
    [
        (distortions.apply_telephone_band, r"bandwidth is 4\d+ Hz"),
        (lambda samples: add_noise(distortions.resample_through_8_khz(samples), 40), r"bandwidth is 4\d+ Hz"),
        (partial(filter_band, low_hz=1, high_hz=1200, order=4), r"bandwidth is \d+ Hz"),
        (partial(filter_band, low_hz=1000, high_hz=1e5, order=4), r"band starts at \d+ Hz"),
        (distortions.clip_at_speech_rms, r"clipped \(\d+%"),
        (lambda samples: distortions.clip_at_speech_rms(samples) / 100 + 0.1, "clipped"),
        (lambda samples: np.minimum(samples, distortions.compute_speech_rms(samples)), "clipped"),
        (distortions.saturate_softly, "clipped"),
        (distortions.apply_gate, "gated"),
        (partial(distortions.suppress_noise, threshold_db=-10), "noise suppression"),
        (partial(soxr.resample, in_rate=SAMPLE_RATE, out_rate=48000), "48 kHz"),
        (partial(soxr.resample, in_rate=SAMPLE_RATE, out_rate=44100), "44.1"),
    ],
    ids=[
        "telephone",
        "8 kHz with hiss",
        "muffled",
        "high-pass",
        "clipped",
        "clipped at a low level with DC",
        "clipped on one side",
        "saturated",
        "gated",
        "noise suppression",
        "48 kHz",
        "44.1 kHz",
    ],
)
def test_gross_fault_is_refused_with_its_cause(model, mode, distort, expected_cause):
    with pytest.raises(UnsafeEnrollmentError, match=expected_cause):
        enroll(model, "ada", distort_takes(load_takes(mode), distort))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "distort",
    [
        partial(filter_band, low_hz=1, high_hz=5500, order=16),
        partial(filter_band, low_hz=300, high_hz=1e5, order=4),
        lambda samples: np.pad(add_noise(samples, 15), SAMPLE_RATE),
        lambda samples: samples / 300 + 0.1,
    ],
    ids=["5.5 kHz low-pass", "300 Hz high-pass", "noise padded with digital silence", "low level with DC"],
)
def test_mild_fault_is_accepted(model, mode, distort):
    assert find_capture_fault(model, distort_takes(load_takes(mode), distort)) is None


@pytest.mark.parametrize(
    "distort",
    [
        distortions.resample_through_8_khz,
        lambda samples: 0.9 * np.clip(32 * samples, -1, 1),
        distortions.apply_gate,
        distortions.suppress_noise,
        partial(soxr.resample, in_rate=SAMPLE_RATE, out_rate=48000),
    ],
    ids=["narrowband", "clipped", "gated", "noise suppression", "48 kHz"],
)
def test_impostor_is_not_accepted_through_a_shared_fault(model, read_reader, distort):
    try:
        voiceprint = enroll(model, "target", [Take(distort(read_reader(TARGET_ID, 0)))])
    except UnsafeEnrollmentError:
        return
    test_samples = distort(read_reader(IMPOSTOR_ID, 1)[: 8 * SAMPLE_RATE])
    assert not get_accepted_names(collect_decisions(model, [voiceprint], test_samples))


@pytest.mark.parametrize("band", [(300, 3400, 16), (1, 1500, 4)], ids=["telephone", "muffled"])
def test_band_limit_is_detected_for_every_reader(model, corpus_directory, band):
    """Strong sibilants leak through a filter's stopband."""
    for directory in sorted((corpus_directory / "dev/read").iterdir()):
        samples = filter_band(read_cached_audio(min(directory.iterdir()))[: 30 * SAMPLE_RATE], *band)
        assert "bandwidth" in (find_capture_fault(model, [Take(samples)]) or ""), directory.name


def test_crowd_noise_is_refused(built_in_model, corpus_directory):
    samples = read_cached_audio(corpus_directory / "dev/noise/coffee-shop.opus")
    with pytest.raises(UnsafeEnrollmentError, match="no single speaker"):
        enroll(built_in_model, "crowd", [Take(np.pad(samples, 3 * SAMPLE_RATE))])


@pytest.mark.parametrize("mode", ["phrase", "challenge"])
def test_faulty_takes_are_named_among_good_ones(model, mode):
    good_takes = load_takes(mode)
    takes = good_takes + distort_takes(good_takes, distortions.resample_through_8_khz)
    with pytest.raises(UnsafeEnrollmentError, match=r"in bad\.wav, the audio's bandwidth"):
        enroll(model, "ada", takes, ["good.wav"] * len(good_takes) + ["bad.wav"] * len(good_takes))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("distort", [distortions.apply_telephone_band, distortions.resample_through_8_khz])
def test_model_with_second_pass_accepts_narrowband_takes_in_free_mode_only(model, mode, distort):
    two_pass_model = replace(model, second_pass=object())  # the checks do not run it
    takes = distort_takes(load_takes(mode), distort)
    if mode != "free":
        assert "bandwidth" in find_capture_fault(two_pass_model, takes)
        return
    assert find_capture_fault(two_pass_model, takes) is None
    muffled_takes = distort_takes(takes, partial(filter_band, low_hz=1, high_hz=1500, order=8))
    assert "needs 3000 Hz" in find_capture_fault(two_pass_model, muffled_takes)


@pytest.mark.parametrize("recordings", [[], [np.zeros(10, np.float32)], [np.full(SAMPLE_RATE, 0.5, np.float32)]])
def test_audio_without_a_signal_has_no_measurements(recordings):
    assert measure_capture(recordings) is None


def test_command_names_the_narrowband_file_and_stores_nothing(run_cli, tmp_path, state_directory):
    path = tmp_path / "call.wav"
    soundfile.write(path, soxr.resample(load_takes("free")[0].samples, SAMPLE_RATE, 8000), 8000)
    result = run_cli("enroll", "ada", path)
    assert result.exit_code == 2
    assert f"in {path}, the audio's bandwidth is 4" in result.stderr
    assert not list(state_directory.rglob("*.flac"))


def test_added_takes_cannot_mask_a_fault_in_stored_takes(model, run_cli, tmp_path, state_directory):
    takes = load_takes("free")
    store_unchecked_profile(state_directory, model, "ada", distort_takes(takes, distortions.apply_telephone_band))
    soundfile.write(tmp_path / "good.wav", takes[0].samples, SAMPLE_RATE)
    assert "must be replaced" in run_cli("enroll", "ada", tmp_path / "good.wav", "--add").stderr
    assert run_cli("enroll", "ada", tmp_path / "good.wav", "--replace").exit_code == 0


def test_passphrase_has_stricter_low_cutoff_than_free_speech(model):
    distort = partial(filter_band, low_hz=500, high_hz=9000, order=4)
    assert "must start below 340 Hz" in find_capture_fault(model, distort_takes(load_takes("phrase"), distort))
    assert find_capture_fault(model, distort_takes(load_takes("free"), distort)) is None
