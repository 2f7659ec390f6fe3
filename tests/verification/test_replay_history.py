"""Replay detection on known speech boundaries."""

from pathlib import Path

import msgspec
import numpy as np
import pytest

from edgeverify import EdgeVerifyError, ReplayHistory, Take, read_audio
from edgeverify.demo.clips import get_clip_path
from edgeverify.model.fingerprints import FRAME_BYTES, MAX_HISTORY_FRAMES, FingerprintHistory
from tests.support.digits import DIGIT_WORDS
from tests.support.playback import simulate_playback


@pytest.fixture
def full_history():
    """A history in which ada has the maximum number of random frames."""
    frames = np.random.default_rng(0).integers(0, 256, (FRAME_BYTES, MAX_HISTORY_FRAMES), np.uint8)
    fingerprints = [(fingerprint, None) for fingerprint in np.split(frames, 1000, axis=1)]
    history = ReplayHistory()
    history.import_profile("ada", FingerprintHistory().append_fingerprints(fingerprints).to_bytes())
    return history


@pytest.fixture(scope="module")
def read_digits(corpus_directory):
    def read_digits(digits, take_indices):
        directory = corpus_directory / "dev/digits/mnist-02"
        paths = [
            directory / DIGIT_WORDS[int(digit)] / f"{take_index:02}.opus"
            for digit, take_index in zip(digits, np.broadcast_to(take_indices, len(digits)), strict=True)
        ]
        return np.pad(np.concatenate([read_audio(path) for path in paths]), 3200)

    return read_digits


@pytest.mark.parametrize(("mode", "clip"), [("phrase", "ada-phrase"), ("free", "ada-free")])
def test_copy_matches_at_any_searched_speed_and_only_for_its_profile(full_history, mode, clip):
    samples = read_audio(get_clip_path(clip))
    assert not full_history.check_utterance("ada", mode, samples)
    stored_data = full_history.export_profile("ada")
    for speed in (0.96, 0.987, 1, 1.022, 1.04):
        assert full_history.check_utterance("ada", mode, simulate_playback(samples, speed)), speed
    assert full_history.export_profile("ada") == stored_data
    assert not full_history.is_replay("ben", mode, samples)


def test_excerpt_of_long_enrollment_take_matches():
    samples = read_audio(get_clip_path("ada-enroll-free"))
    history = ReplayHistory()
    history.add_takes("ada", [Take(samples)])
    for start in (0, 120_077, len(samples) - 32_000):
        assert history.is_replay("ada", "free", simulate_playback(samples[start : start + 32_000]))
    assert not history.is_replay("ada", "free", read_audio(get_clip_path("ada-free")))


def test_history_of_format_1_matches_and_is_written_back_unchanged():
    data = (Path(__file__).parents[1] / "stored/replay-history-format-1.bin").read_bytes()
    history = ReplayHistory()
    history.import_profile("ada", data)
    assert history.is_replay("ada", "phrase", simulate_playback(read_audio(get_clip_path("ada-phrase"))))
    assert not history.is_replay("ada", "phrase", read_audio(get_clip_path("ada-enroll-phrase-0")))
    assert msgspec.msgpack.decode(history.export_profile("ada")) == msgspec.msgpack.decode(data)


def test_weakest_real_playbacks_match_in_reverberation_and_noise(full_history, corpus_directory):
    """This speaker's 15 playbacks include those with the lowest scores at the simulated door."""
    room_paths = sorted((corpus_directory / "dev/rooms").iterdir())
    noise = read_audio(corpus_directory / "dev/noise/rain.opus")

    def capture_takes(directory, phrase, rng):
        for path in sorted((corpus_directory / "dev" / directory / "red-M0018" / phrase).iterdir()):
            speech = np.convolve(np.pad(read_audio(path), 3200), read_audio(rng.choice(room_paths))[:4000])
            excerpt = noise[rng.integers(len(noise) - len(speech)) :][: len(speech)]
            yield 0.03 * (speech / speech.std() + 0.125 * excerpt / excerpt.std())  # 18 dB SNR

    match_count = 0
    for phrase in ("S01", "S02", "S03"):
        rng = np.random.default_rng(0)
        for samples in capture_takes("passphrases", phrase, rng):
            assert not full_history.check_utterance("ada", "phrase", samples)
        for samples in capture_takes("playback", phrase, rng):
            match_count += full_history.is_replay("ada", "phrase", samples)
    assert match_count >= 14


def test_spliced_answer_matches(full_history, read_digits):
    for take_index, digits in enumerate(["01234", "56789", "97531"]):
        assert not full_history.check_utterance("ada", "challenge", read_digits(digits, take_index))
    for speed in (0.97, 1, 1.03):
        spliced = simulate_playback(read_digits("48105", [0, 1, 2, 0, 2]), speed)
        assert full_history.is_replay("ada", "challenge", spliced)
    assert not full_history.is_replay("ada", "challenge", simulate_playback(read_digits("48105", 3)))


@pytest.mark.parametrize("background", ["silence", "hum", "noise"])
@pytest.mark.parametrize(("mode", "digits"), [("challenge", "62583"), ("phrase", "625")])
def test_live_repetitions_do_not_match_over_identical_background(full_history, read_digits, mode, digits, background):
    phase = 2 * np.pi * 60 * np.arange(96000) / 16000
    noise = {
        "silence": 0 * phase,
        "hum": sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 40)),
        "noise": np.random.default_rng(0).normal(size=len(phase)),
    }[background]
    for take_index in range(10):
        speech = read_digits(digits, take_index)
        samples = (speech + 0.3 * speech.std() * noise[: len(speech)]).astype(np.float32)
        assert not full_history.check_utterance("ada", mode, samples)
    assert full_history.is_replay("ada", mode, samples)


@pytest.mark.parametrize("sample_count", [0, 1, 200, 16000])
@pytest.mark.parametrize("mode", ["free", "phrase", "challenge"])
def test_silence_of_any_length_is_not_a_replay(mode, sample_count):
    history = ReplayHistory()
    for _ in range(2):
        assert not history.check_utterance("ada", mode, np.zeros(sample_count, np.float32))


def test_corrupt_import_is_an_error_and_keeps_the_history(full_history):
    data = full_history.export_profile("ada")
    with pytest.raises(EdgeVerifyError, match="replay history of 'ada' is corrupt"):
        full_history.import_profile("ada", data[:-1])
    assert full_history.export_profile("ada") == data
