"""The verifier in free mode."""

import numpy as np
import pytest

from edgeverify import Reason
from edgeverify.common.constants import SAMPLE_RATE
from tests.support.speech import collect_decisions, get_accepted_names, pad_and_add_noise, read_cached_audio

SAMPLE_TIMES = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE


def synthesize_hum(fundamental_hz):
    return sum(
        0.1 / harmonic * np.sin(2 * np.pi * fundamental_hz * harmonic * SAMPLE_TIMES) for harmonic in range(1, 30)
    )


def synthesize_music():
    """Return a melody in the pitch range of speech, with harmonics, vibrato and percussion."""
    rng = np.random.default_rng(0)
    note_samples = SAMPLE_RATE // 4
    semitones = rng.choice([0, 2, 4, 5, 7, 9, 11, 12], len(SAMPLE_TIMES) // note_samples)
    pitch_hz = np.repeat(110 * 2 ** (semitones / 12), note_samples)
    phase = 2 * np.pi * np.cumsum(pitch_hz * (1 + 0.01 * np.sin(2 * np.pi * 5 * SAMPLE_TIMES))) / SAMPLE_RATE
    melody = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20)) * np.exp(-4 * (SAMPLE_TIMES % 0.25))
    return 0.1 * melody + rng.normal(0, 0.05, len(SAMPLE_TIMES)) * np.exp(-40 * (SAMPLE_TIMES % 0.5))


NON_SPEECH_SIGNALS = {
    "silence": np.zeros(len(SAMPLE_TIMES)),
    "white noise": np.random.default_rng(0).normal(0, 0.05, len(SAMPLE_TIMES)),
    "50 Hz hum": synthesize_hum(50),
    "120 Hz hum": synthesize_hum(120),
    "music": synthesize_music(),
}


def select_loudest_segments(speaker, segment_samples):
    """Return segments of the enrollment audio, which give the highest possible scores, by decreasing power."""
    sample_count = 10 * SAMPLE_RATE // segment_samples * segment_samples
    segments = speaker.read_session(0)[:sample_count].reshape(-1, segment_samples)
    return segments[np.argsort(-segments.var(axis=1))]


@pytest.fixture(params=[False, True], ids=["fused", "llr-only"])
def llr_only(request):
    return request.param


def test_targets_are_identified_and_impostors_are_unknown(model, read_speech_speakers):
    targets = read_speech_speakers[:5]
    voiceprints = [target.voiceprint for target in targets]
    identified_count = 0
    for target in targets:
        names = set(get_accepted_names(collect_decisions(model, voiceprints, target.read_test_speech(20))))
        assert names <= {target.voiceprint.name}
        identified_count += len(names)
    assert identified_count >= 4
    for impostor in read_speech_speakers[5:]:
        decisions = collect_decisions(model, voiceprints, impostor.read_test_speech(5))
        assert not get_accepted_names(decisions)
        assert Reason.UNKNOWN_VOICE in {decision.reason for decision in decisions}


def test_both_thresholds_decide_before_the_speech_ends(model, read_speech_speakers, llr_only):
    target, *impostors = read_speech_speakers

    def get_first_decision(samples):
        rate = 0.1 if llr_only else None  # the normalized LLR alone rarely reaches the default threshold
        return collect_decisions(model, [target.voiceprint], samples, llr_only=llr_only, false_accept_rate=rate)[0]

    target_decision = get_first_decision(target.read_session(0)[-7 * SAMPLE_RATE :])
    assert target_decision.accepted
    assert target_decision.seconds < 5
    decisions = [get_first_decision(impostor.read_test_speech(7)) for impostor in impostors]
    assert not get_accepted_names(decisions)
    assert min(decision.seconds for decision in decisions if decision.reason == Reason.UNKNOWN_VOICE) < (
        4 if llr_only else 3
    )


def test_target_is_not_accepted_below_the_minimum_duration(model, read_speech_speakers):
    target = read_speech_speakers[0]
    samples = pad_and_add_noise(select_loudest_segments(target, 9600)[0])
    decisions = collect_decisions(model, [target.voiceprint], samples)
    assert [decision.reason for decision in decisions] == [Reason.TOO_SHORT]


@pytest.mark.parametrize("signal_name", NON_SPEECH_SIGNALS)
def test_synthetic_non_speech_is_never_accepted(model, read_speech_speakers, signal_name, llr_only):
    samples = pad_and_add_noise(NON_SPEECH_SIGNALS[signal_name])
    for speaker in read_speech_speakers:
        decisions = collect_decisions(model, [speaker.voiceprint], samples, llr_only=llr_only)
        assert decisions
        assert not get_accepted_names(decisions)


def test_environmental_noise_is_never_accepted(model, read_speech_speakers, corpus_directory, llr_only):
    paths = [path for category in ("noise", "events") for path in (corpus_directory / "dev" / category).iterdir()]
    voiceprints = [speaker.voiceprint for speaker in read_speech_speakers[:5]]
    assert len(paths) > 40
    for path in paths:
        samples = read_cached_audio(path)[: 20 * SAMPLE_RATE]
        assert not get_accepted_names(collect_decisions(model, voiceprints, samples, llr_only=llr_only)), path.name


@pytest.mark.parametrize("buffer_samples", [1600, 1601, 1024, 4096], ids="{} samples".format)
def test_looped_buffer_of_target_speech_is_never_accepted(model, read_speech_speakers, buffer_samples, llr_only):
    for speaker in read_speech_speakers:
        for buffer in select_loudest_segments(speaker, buffer_samples)[:12:4]:
            samples = np.resize(buffer, 6 * SAMPLE_RATE)
            assert not get_accepted_names(collect_decisions(model, [speaker.voiceprint], samples, llr_only=llr_only))


def test_score_is_independent_of_the_previous_attempt(model, read_speech_speakers):
    target, impostor, other_impostor = read_speech_speakers[:3]

    def compute_impostor_score(previous_speaker):
        pause = np.zeros(6 * SAMPLE_RATE, np.float32)
        samples = pad_and_add_noise(previous_speaker.read_test_speech(4), pause, impostor.read_test_speech(4))
        decisions = collect_decisions(model, [target.voiceprint], samples)
        return next(decision.score for decision in decisions if decision.seconds > 10)

    assert compute_impostor_score(target) == pytest.approx(compute_impostor_score(other_impostor), abs=0.3)
