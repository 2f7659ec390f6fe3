"""Pseudo-impostors, and the score normalization that they provide."""

from itertools import permutations

import numpy as np
import pytest
import soxr

from edgeverify import Take, enroll, load_model
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.enrollment.pseudo_impostors import FREQUENCY_FACTORS, shift_voice
from tests.support.speech import PHRASE, collect_decisions, get_accepted_names, pad_and_add_noise, read_demo_clip


def apply_telephone_band(samples):
    spectrum = np.fft.rfft(samples)
    frequencies_hz = np.fft.rfftfreq(len(samples), 1 / SAMPLE_RATE)
    return np.fft.irfft(spectrum * ((frequencies_hz > 300) & (frequencies_hz < 3400))).astype(np.float32)


DISTORTIONS = {
    "telephone": apply_telephone_band,
    "clipped": lambda samples: np.clip(samples, -samples.std(), samples.std()),
    "lowpass": lambda samples: soxr.resample(soxr.resample(samples, SAMPLE_RATE, 10000), 10000, SAMPLE_RATE),
}


def compute_band_levels_db(samples):
    powers = np.abs(np.fft.rfft(samples, 1 << 20)[:-1]) ** 2 / len(samples)
    return 10 * np.log10(powers.reshape(16, -1).mean(axis=1))


@pytest.mark.parametrize("factor", FREQUENCY_FACTORS)
def test_shifted_voice_keeps_long_term_spectrum_and_band_limit(factor):
    samples = pad_and_add_noise(apply_telephone_band(read_demo_clip("ada-enroll-free")))
    shifted = shift_voice(samples, factor)
    assert len(shifted) == pytest.approx(len(samples) / factor, abs=1)
    levels_db = compute_band_levels_db(shifted)
    assert levels_db[1:5] == pytest.approx(compute_band_levels_db(samples)[1:5], abs=3)
    assert levels_db[8:].max() < levels_db.max() - 40


@pytest.mark.parametrize("sample_count", [1000, 3584, 3585, 20000])
def test_unit_factor_reproduces_samples_across_filter_blocks(sample_count):
    samples = np.random.default_rng(0).standard_normal(sample_count, np.float32)
    assert shift_voice(samples, 1.0) == pytest.approx(samples, abs=0.01)


@pytest.mark.parametrize(
    ("model_name", "llr_only", "distortion"),
    [
        pytest.param(model_name, llr_only, distortion, id=f"{model_name}-{llr_only}-{name}")
        for model_name, llr_only in (("default", False), ("default", True), ("classic", True))
        for name, distortion in DISTORTIONS.items()
        if (model_name, name) != ("classic", "telephone")  # its VAD detects too little speech to build a voiceprint
    ],
)
def test_shared_distortion_admits_no_free_speech_impostor(read_speech_speakers, distortion, model_name, llr_only):
    """`build_voiceprint` skips the checks that refuse such enrollments, so this tests the normalization alone."""
    model = load_model(model_name)
    speakers = read_speech_speakers[:6]
    voiceprints = [
        build_voiceprint(model, speaker.directory.name, [Take(distortion(speaker.read_session(0)[: 20 * SAMPLE_RATE]))])
        for speaker in speakers
    ]
    for enrolled_index, test_index in permutations(range(len(speakers)), 2):
        samples = distortion(speakers[test_index].read_test_speech(4))
        assert not get_accepted_names(
            collect_decisions(model, [voiceprints[enrolled_index]], samples, llr_only=llr_only)
        )


@pytest.mark.parametrize("distortion", [DISTORTIONS["clipped"], DISTORTIONS["lowpass"]], ids=["clipped", "lowpass"])
def test_shared_distortion_admits_no_passphrase_impostor(model, word_speakers, distortion):
    """Normalization does not suffice for a passphrase in the telephone band, which is why every model refuses that."""

    def read_phrase(speaker, take_index):
        return distortion(pad_and_add_noise(speaker.read_words(PHRASE, take_index)))

    speakers = word_speakers[:8]
    test_clips = [read_phrase(speaker, 7) for speaker in speakers]
    accepted_pairs = set()
    for enrolled_index, speaker in enumerate(speakers):
        voiceprint = build_voiceprint(model, "", [Take(read_phrase(speaker, index), "phrase") for index in (1, 2, 3)])
        for test_index, samples in enumerate(test_clips):
            if get_accepted_names(collect_decisions(model, [voiceprint], samples, "phrase")):
                accepted_pairs.add((enrolled_index, test_index))
    assert accepted_pairs <= {(index, index) for index in range(len(speakers))}
    assert len(accepted_pairs) >= len(speakers) / 2


def test_telephone_band_passphrase_of_every_speaker_is_refused(model, word_speakers):
    for speaker in word_speakers:
        clips = [apply_telephone_band(pad_and_add_noise(speaker.read_words(PHRASE, index))) for index in (1, 2, 3)]
        with pytest.raises(UnsafeEnrollmentError):
            enroll(model, "", [Take(samples, "phrase") for samples in clips])
