"""The verifier in challenge mode."""

import re

import numpy as np
import pytest

from edgeverify import Decision, Reason, Take, Verifier, enroll, new_prompt
from edgeverify.acoustic.embedding import StreamingEmbeddingExtractor
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import DEMO_PROMPT, load_enrollment_takes
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from tests.support.speech import (
    change_tempo,
    collect_decisions,
    get_accepted_names,
    pad_and_add_noise,
    read_cached_audio,
    read_demo_clip,
)

ALL_DIGITS = "0123456789"
OTHER_PROMPT = "62583"
ANSWER_CLIP = f"ada-digits-{DEMO_PROMPT}"
NEAR_COUNTING_PROMPTS = ["01243", "10234", "03691", "24681"]  # the closest to counting that new_prompt returns
COUNTING_PROMPTS = ["01234", "01235", "02468"]  # new_prompt never returns these


def verify_answer(speaker, spoken_digits, prompt=DEMO_PROMPT):
    [decision] = speaker.verify_audio(pad_and_add_noise(speaker.read_digits(spoken_digits)), prompt)
    return decision


def test_prompts_are_five_distinct_uniform_digits():
    prompts = [new_prompt() for _ in range(3000)]
    assert all(len(prompt) == len(set(prompt) & set(ALL_DIGITS)) == 5 for prompt in prompts)
    assert len(set(prompts)) > 2700  # of nearly 30,000
    for index in range(5):
        counts = np.bincount([int(prompt[index]) for prompt in prompts], minlength=10)
        assert np.abs(counts - 300).max() < 110  # more than six standard deviations
    for prompt in prompts:
        counting_sequence = (2 * ALL_DIGITS)[int(prompt[0]) :][:10]
        assert not re.search(".*".join(prompt), counting_sequence)


@pytest.mark.parametrize(("prompt", "max_reject_count"), [(DEMO_PROMPT, 0), (OTHER_PROMPT, 3)])
def test_target_answer_is_accepted(word_speakers, prompt, max_reject_count):
    """The bounds are the measured counts among the 18 speakers."""
    assert sum(not verify_answer(speaker, prompt, prompt).accepted for speaker in word_speakers) <= max_reject_count


@pytest.mark.parametrize(
    ("tempo", "min_text_match_rate", "min_accept_rate"), [(0.5, 0.94, 0.35), (1.3, 0.98, 0.88), (2, 0.75, 0.29)]
)
def test_answer_is_accepted_at_half_to_twice_the_enrolled_tempo(
    word_speakers, tempo, min_text_match_rate, min_accept_rate
):
    """At the extreme tempos the text mostly matches, but the speaker LLR is lower."""
    decisions = []
    for speaker in word_speakers:
        for prompt, take_index in ((DEMO_PROMPT, 7), (OTHER_PROMPT, 8), ("91358", 5)):
            samples = pad_and_add_noise(change_tempo(speaker.read_digits(prompt, take_index), tempo))
            decisions += speaker.verify_audio(samples, prompt)
    assert (
        np.mean([decision.reason in (Reason.MATCH, Reason.WRONG_VOICE) for decision in decisions])
        >= min_text_match_rate
    )
    assert np.mean([decision.accepted for decision in decisions]) >= min_accept_rate


def test_answer_with_unusually_high_similarity_is_accepted(model, demo_voiceprints):
    rng = np.random.default_rng(0)
    for _ in range(30):
        prompt = "".join(rng.permutation(list(ALL_DIGITS))[:5])
        digit_clips = [read_demo_clip(f"ada-enroll-digit-{digit}-{rng.integers(3)}")[3200:-6400] for digit in prompt]
        samples = pad_and_add_noise(*digit_clips)
        [decision] = collect_decisions(model, demo_voiceprints[:1], samples, "challenge", prompt=prompt)
        assert decision.reason == Reason.MATCH, prompt


def test_score_is_invariant_to_the_gain_of_each_enrollment_take(model):
    def compute_score(takes):
        voiceprint = enroll(model, "ada", takes)
        [decision] = collect_decisions(
            model, [voiceprint], read_demo_clip(ANSWER_CLIP), "challenge", prompt=DEMO_PROMPT
        )
        return decision.score

    takes = [take for take in load_enrollment_takes("ada") if take.mode == "challenge"]
    scaled_takes = [Take(take.samples / 2 ** (index % 7), take.mode, take.digit) for index, take in enumerate(takes)]
    assert compute_score(scaled_takes) == pytest.approx(compute_score(takes), abs=0.1)


def test_enrollment_embedding_is_weighted_toward_the_prompted_digits(model, demo_voiceprints):
    speaker_model = demo_voiceprints[0].speaker_models["challenge"]
    extractor = StreamingEmbeddingExtractor(model.speaker_networks[0], 1)
    answer = TakeAnalyzer(model, "challenge").analyze_take(Take(read_demo_clip(ANSWER_CLIP), "challenge"))
    test_embedding, _ = extractor.extract_embedding(answer.pooling_statistics[0])

    def compute_cosine(prompt):
        enrollment_embedding, _ = extractor.extract_embedding(speaker_model.combine_pooling_statistics(prompt)[0])
        return test_embedding @ enrollment_embedding

    assert compute_cosine(DEMO_PROMPT) > compute_cosine(None) > compute_cosine(OTHER_PROMPT)


@pytest.mark.parametrize("spoken_digits", [OTHER_PROMPT, "91704", "4071", "0719", "47019"])
def test_wrong_digits_from_the_target_are_rejected_as_wrong_words(word_speakers, spoken_digits):
    assert {verify_answer(speaker, spoken_digits).reason for speaker in word_speakers} == {Reason.WRONG_WORDS}


def test_one_substituted_digit_is_rejected(word_speakers):
    answers = [DEMO_PROMPT[:index] + digit + DEMO_PROMPT[index + 1 :] for index, digit in enumerate("23568")]
    assert not any(verify_answer(speaker, answer).accepted for speaker in word_speakers for answer in answers)


def test_correct_digits_from_an_impostor_are_rejected_as_wrong_voice(word_speakers):
    reasons = [
        decision.reason
        for target, impostor in zip(word_speakers, word_speakers[1:] + word_speakers[:1], strict=True)
        for decision in target.verify_audio(pad_and_add_noise(impostor.read_digits(DEMO_PROMPT)), DEMO_PROMPT)
    ]
    assert Reason.MATCH not in reasons
    assert reasons.count(Reason.WRONG_VOICE) >= 0.6 * len(word_speakers)


def test_background_babble_is_not_decoded_as_extra_digits(word_speakers, corpus_directory):
    cafe_noise = read_cached_audio(corpus_directory / "dev/noise/coffee-shop.opus")
    reasons = []
    for index, speaker in enumerate(word_speakers):
        answer = speaker.read_digits(DEMO_PROMPT)
        speech = np.pad(answer / answer.std(), (3 * SAMPLE_RATE, SAMPLE_RATE))
        babble = np.resize(np.roll(cafe_noise, 3 * index * SAMPLE_RATE), len(speech))
        samples = 0.03 * (speech + 0.15 * babble / babble.std())
        reasons += [decision.reason for decision in speaker.verify_audio(samples, DEMO_PROMPT)]
    assert Reason.EXTRA_DIGITS not in reasons
    assert reasons.count(Reason.MATCH) > len(word_speakers) / 2


@pytest.mark.parametrize("spoken_digits", ["340719", "8640719", "440719", "430719", "402719", "407519", "407169"])
def test_leading_or_inserted_digits_are_rejected(word_speakers, spoken_digits):
    reasons = {verify_answer(speaker, spoken_digits).reason for speaker in word_speakers}
    assert reasons <= {Reason.EXTRA_DIGITS, Reason.WRONG_WORDS}


@pytest.mark.parametrize("tempo", [1, 2])
def test_repeated_counting_is_never_accepted(word_speakers, tempo):
    for speaker in word_speakers:
        samples = pad_and_add_noise(np.tile(change_tempo(speaker.read_digits(ALL_DIGITS), tempo), 4))
        for prompt in NEAR_COUNTING_PROMPTS + COUNTING_PROMPTS:
            assert not get_accepted_names(speaker.verify_audio(samples, prompt)), (speaker.directory.name, prompt)


@pytest.mark.parametrize("first_answer", [DEMO_PROMPT, OTHER_PROMPT])
def test_challenge_takes_one_answer(model, demo_voiceprints, first_answer):
    verifier = Verifier(model, demo_voiceprints[:1], "challenge", prompt=DEMO_PROMPT)
    events = verifier.feed(np.pad(read_demo_clip(f"ada-digits-{first_answer}"), (0, 3 * SAMPLE_RATE)))
    assert [event.accepted for event in events if isinstance(event, Decision)] == [first_answer == DEMO_PROMPT]
    answer = read_demo_clip(ANSWER_CLIP)
    assert verifier.feed(answer) + verifier.interrupt() + verifier.feed(answer) + verifier.finish() == []
    assert verifier.feed(answer) + verifier.finish() == []


@pytest.mark.parametrize(
    ("delay_seconds", "expected_reason"), [(4, Reason.MATCH), (8.5, Reason.EXPIRED), (11, Reason.EXPIRED)]
)
def test_challenge_expires_after_ten_seconds(model, demo_voiceprints, delay_seconds, expected_reason):
    samples = np.pad(read_demo_clip(ANSWER_CLIP), (round(delay_seconds * SAMPLE_RATE), 0))
    [decision] = collect_decisions(model, demo_voiceprints[:1], samples, "challenge", prompt=DEMO_PROMPT)
    assert decision.reason == expected_reason
    assert decision.seconds <= 10


def test_answer_is_not_joined_across_a_discontinuity(model, demo_voiceprints):
    verifier = Verifier(model, demo_voiceprints[:1], "challenge", prompt=DEMO_PROMPT)
    first_half, second_half = np.array_split(read_demo_clip(ANSWER_CLIP), 2)
    events = verifier.feed(first_half) + verifier.interrupt() + verifier.feed(second_half) + verifier.finish()
    assert [event.reason for event in events if isinstance(event, Decision)] == [Reason.INTERRUPTED]
