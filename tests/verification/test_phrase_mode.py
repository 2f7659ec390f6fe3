"""The verifier in phrase mode.

Accepts are asserted as rates over all speakers, because a single take may be poor. Rejects must hold for each speaker.
"""

import numpy as np
import pytest

from edgeverify import Reason
from edgeverify.common.constants import HOP_SAMPLES, HOP_SECONDS, SAMPLE_RATE
from tests.support.speech import (
    OTHER_PHRASE,
    PHRASE,
    change_tempo,
    collect_decisions,
    get_accepted_names,
    pad_and_add_noise,
    read_cached_audio,
)


def is_accepted(speaker, samples):
    return bool(get_accepted_names(speaker.verify_audio(samples)))


def compute_accept_rate(speakers, create_utterance):
    return np.mean([is_accepted(speaker, create_utterance(speaker)) for speaker in speakers])


def read_phrase(speaker):
    return pad_and_add_noise(speaker.read_words(PHRASE))


@pytest.mark.parametrize("tempo", [0.5, 0.7, 1, 1.4, 2])
def test_phrase_is_accepted_at_half_to_twice_the_enrolled_tempo(word_speakers, tempo):
    def create_utterance(speaker):
        return pad_and_add_noise(change_tempo(speaker.read_words(PHRASE), tempo))

    assert compute_accept_rate(word_speakers, create_utterance) >= 0.75


@pytest.mark.parametrize("preceding_sound", ["impostor-speech", "target-speech", "false-start", "dog", "chainsaw"])
def test_phrase_is_accepted_directly_after_other_sounds(
    word_speakers, read_speech_speakers, corpus_directory, preceding_sound
):
    def create_utterance(speaker):
        sound = {
            "impostor-speech": read_speech_speakers[0].read_test_speech(4),
            "target-speech": speaker.read_words(OTHER_PHRASE),
            "false-start": speaker.read_words(PHRASE[:2], take_index=8),
            "dog": read_cached_audio(corpus_directory / "dev/events/dog-bark-4-182395-A.opus"),
            "chainsaw": read_cached_audio(corpus_directory / "dev/events/chainsaw-4-149294-A.opus"),
        }[preceding_sound]
        phrase = speaker.read_words(PHRASE)
        return pad_and_add_noise(sound * phrase.std() / sound.std(), phrase)

    assert compute_accept_rate(word_speakers, create_utterance) >= 0.75


@pytest.mark.parametrize("pause_seconds", [0.9, 1.0, 1.1, 1.2])
def test_words_before_a_pause_are_not_aligned_with_the_phrase(word_speakers, pause_seconds):
    def create_utterance(speaker):
        preceding_words = speaker.read_words(["cancel", "rotate", "receive"])
        pause_samples = round(pause_seconds * SAMPLE_RATE)
        return pad_and_add_noise(np.pad(preceding_words, (0, pause_samples)), speaker.read_words(PHRASE))

    assert compute_accept_rate(word_speakers, create_utterance) >= compute_accept_rate(word_speakers, read_phrase)


def test_phrase_is_accepted_with_pauses_between_words(word_speakers):
    def create_utterance(speaker):
        return pad_and_add_noise(*(np.pad(speaker.read_words([word]), (0, SAMPLE_RATE // 2)) for word in PHRASE))

    assert compute_accept_rate(word_speakers, create_utterance) >= 0.75


def test_phrase_is_accepted_without_trailing_silence(word_speakers):
    def create_utterance(speaker):
        phrase = speaker.read_words(PHRASE)
        return phrase[: np.flatnonzero(np.abs(phrase) > 0.03 * np.abs(phrase).max())[-1]]

    assert compute_accept_rate(word_speakers, create_utterance) >= 0.85


def test_accept_latency_after_the_last_word_is_short(word_speakers):
    latencies = []
    for speaker in word_speakers:
        samples = read_phrase(speaker)
        hop_powers = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)
        speech_end_seconds = (np.flatnonzero(hop_powers > hop_powers.max() / 100)[-1] + 1) * HOP_SECONDS
        decisions = speaker.verify_audio(samples)
        latencies += [decision.seconds - speech_end_seconds for decision in decisions if decision.accepted]
    assert min(latencies) > -0.1  # a take may end in a click or a breath
    assert 0 < np.median(latencies) < 0.35


@pytest.mark.parametrize("words", [OTHER_PHRASE, PHRASE[:2], PHRASE[1:], PHRASE[::-1]], ids=" ".join)
def test_wrong_text_from_the_target_is_rejected_as_wrong_words(word_speakers, words):
    reasons = {
        decision.reason
        for speaker in word_speakers
        for decision in speaker.verify_audio(pad_and_add_noise(speaker.read_words(words)))
    }
    assert reasons == {Reason.WRONG_WORDS}


def test_one_substituted_word_is_usually_rejected(word_speakers):
    phrases = [[*PHRASE[:index], word, *PHRASE[index + 1 :]] for index, word in enumerate(["send", "six", "receive"])]
    outcomes = [
        is_accepted(speaker, pad_and_add_noise(speaker.read_words(words)))
        for speaker in word_speakers
        for words in phrases
    ]
    assert np.mean(outcomes) < 0.08  # measured: 3 of 54


def test_correct_text_from_an_impostor_is_rejected_as_wrong_voice(word_speakers):
    reasons = [
        decision.reason
        for target, impostor in zip(word_speakers, word_speakers[1:] + word_speakers[:1], strict=True)
        for decision in target.verify_audio(read_phrase(impostor))
    ]
    assert set(reasons) <= {Reason.WRONG_VOICE, Reason.WRONG_WORDS}
    assert reasons.count(Reason.WRONG_VOICE) >= 0.6 * len(word_speakers)


def test_profiles_with_the_same_phrase_are_identified_by_voice(model, word_speakers):
    voiceprints = [speaker.voiceprint for speaker in word_speakers[:5]]
    accept_count = 0
    for speaker in word_speakers:
        names = get_accepted_names(collect_decisions(model, voiceprints, read_phrase(speaker), "phrase"))
        assert names in ([], [speaker.directory.name])
        accept_count += len(names)
    assert accept_count >= 4
