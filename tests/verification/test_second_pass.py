"""The cascade with CAM++."""

from dataclasses import replace

import numpy as np
import pytest
import soxr

from edgeverify import Decision, Progress, Take, Verifier, enroll
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import DEMO_PROMPT, load_enrollment_takes
from edgeverify.verification.first_pass import FirstPassScorer
from edgeverify.verification.second_pass import SecondPassScorer, create_span_embedder, discard_skipped_cosines
from tests.support.speech import ReadSpeechSpeaker, collect_decisions, get_accepted_names, read_demo_clip

pytestmark = pytest.mark.campplus

# The mode, the prompt, a clip that must be accepted, and clips that must not be.
CASES = [
    ("free", None, "ada-free", ["stranger-free", "ben-free"]),
    ("phrase", None, "ada-phrase", ["ben-phrase", "ada-other-phrase"]),
    ("challenge", DEMO_PROMPT, f"ada-digits-{DEMO_PROMPT}", ["ada-digits-62583"]),
]


class CountingExtractor:
    def __init__(self, extractor):
        self.extractor = extractor
        self.min_sample_count = extractor.min_sample_count
        self.input_seconds = []

    def extract_embedding(self, samples):
        self.input_seconds.append(len(samples) / SAMPLE_RATE)
        return self.extractor.extract_embedding(samples)


@pytest.fixture(scope="module")
def voiceprint(campplus):
    return enroll(campplus, "ada", load_enrollment_takes("ada"))


@pytest.fixture
def counting_model(campplus):
    return replace(campplus, second_pass=CountingExtractor(campplus.second_pass))


@pytest.mark.parametrize(("mode", "prompt", "target_clip", "rejected_clips"), CASES)
def test_only_target_with_correct_text_is_accepted(campplus, voiceprint, mode, prompt, target_clip, rejected_clips):
    accepted_names = [
        get_accepted_names(collect_decisions(campplus, [voiceprint], read_demo_clip(clip), mode, prompt=prompt))
        for clip in (target_clip, *rejected_clips)
    ]
    assert accepted_names == [["ada"]] + [[]] * len(rejected_clips)


@pytest.mark.parametrize(("mode", "prompt", "clip"), [case[:3] for case in CASES])
def test_second_pass_embedding_changes_score(campplus, voiceprint, mode, prompt, clip):
    speaker_model = voiceprint.speaker_models[mode]
    negated_model = replace(speaker_model, second_pass_embeddings=-speaker_model.second_pass_embeddings)
    negated_voiceprint = replace(voiceprint, speaker_models={mode: negated_model})
    assert not get_accepted_names(
        collect_decisions(campplus, [negated_voiceprint], read_demo_clip(clip), mode, prompt=prompt)
    )


@pytest.mark.parametrize(("mode", "prompt", "clip"), [case[:3] for case in CASES])
def test_events_are_independent_of_block_boundaries(campplus, voiceprint, mode, prompt, clip):
    # Outside challenge mode, the recording is longer than the sample buffer.
    silence = np.zeros(0 if prompt else 22 * SAMPLE_RATE, np.float32)
    samples = np.concatenate([read_demo_clip(clip), silence, read_demo_clip(clip), silence])
    verifier = Verifier(campplus, [voiceprint], mode, prompt=prompt)
    blocks = np.split(samples, np.sort(np.random.default_rng(0).integers(len(samples), size=300)))
    events = [event for block in blocks for event in verifier.feed(block)] + verifier.finish()
    decisions = [event for event in events if isinstance(event, Decision)]
    assert get_accepted_names(decisions) == ["ada"] * (1 if prompt else 2)
    assert decisions == collect_decisions(campplus, [voiceprint], samples, mode, prompt=prompt)


def test_unrelated_speech_and_llr_only_run_no_inference(counting_model, voiceprint):
    collect_decisions(counting_model, [voiceprint], read_demo_clip("ben-enroll-free"), "phrase")
    assert get_accepted_names(
        collect_decisions(counting_model, [voiceprint], read_demo_clip("ada-phrase"), "phrase", llr_only=True)
    )
    assert counting_model.second_pass.input_seconds == []


def test_free_mode_inference_is_bounded_per_attempt(counting_model, voiceprint):
    decisions = collect_decisions(counting_model, [voiceprint], read_demo_clip("ada-enroll-free"))
    input_seconds = counting_model.second_pass.input_seconds
    assert 1 <= len(input_seconds) <= 5 * len(decisions)
    assert max(input_seconds) <= 8


def test_free_mode_runs_no_inference_after_the_decision(counting_model, voiceprint):
    speech = read_demo_clip("ada-enroll-free")[: 7 * SAMPLE_RATE]
    [decision] = collect_decisions(counting_model, [voiceprint], speech)
    assert decision.seconds < 2.5
    assert max(counting_model.second_pass.input_seconds) < 2.5


def test_free_mode_embeds_an_impostor_at_most_once_per_attempt(counting_model, voiceprint):
    speaker_model = voiceprint.speaker_models["free"]
    # The first pass nominates every prefix, and only the second pass can tell that the speaker is another.
    unrelated_model = replace(speaker_model, second_pass_embeddings=0 * speaker_model.second_pass_embeddings)
    speech = read_demo_clip("ada-enroll-free")[: 7 * SAMPLE_RATE]
    decisions = collect_decisions(
        counting_model, [replace(voiceprint, speaker_models={"free": unrelated_model})], speech
    )
    assert not get_accepted_names(decisions)
    assert len(counting_model.second_pass.input_seconds) == len(decisions) == 1


@pytest.mark.parametrize("clip", ["ada-free", "ben-free", "stranger-free"])
@pytest.mark.parametrize("accept_threshold", [0.0, 6.0, 30.0])
def test_discarding_cosines_is_equivalent_to_skipping_them(campplus, voiceprint, clip, accept_threshold):
    samples = read_demo_clip(clip)
    embed_span = create_span_embedder(campplus.second_pass, samples.__getitem__)
    speaker_models = [voiceprint.speaker_models["free"]]
    complete_scorer = SecondPassScorer(campplus, speaker_models, "free")
    skipping_scorer = SecondPassScorer(campplus, speaker_models, "free", accept_threshold)
    cosines = []
    for batch in FirstPassScorer(campplus, [voiceprint], "free").score_clip(samples):
        expected = skipping_scorer.rescore_batch(batch, embed_span).hypotheses
        actual = discard_skipped_cosines(complete_scorer.rescore_batch(batch, embed_span), accept_threshold)
        assert actual.hypotheses.tolist() == expected.tolist()
        cosines += expected["second_pass_cosine"].tolist()
    if clip == "ada-free":
        assert any(cosines) == (accept_threshold < 30)


def test_progress_reports_both_passes(campplus, model, voiceprint, demo_voiceprints):
    def collect_progress(verifier):
        return [event for event in verifier.feed(read_demo_clip("ada-free")) if isinstance(event, Progress)]

    progress = collect_progress(Verifier(campplus, [voiceprint], progress=True))
    assert any(step.first_pass_score is not None and step.score is None for step in progress)
    assert any(step.first_pass_score is not None and step.score is not None for step in progress)
    progress = collect_progress(Verifier(model, demo_voiceprints, progress=True))
    assert {step.first_pass_score for step in progress} == {None}


def test_telephone_band_separates_target_from_impostor(campplus, corpus_directory):
    def limit_band(samples):
        return soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE)

    target, impostor = (
        ReadSpeechSpeaker(campplus, corpus_directory / "dev/read" / name) for name in ("libri-1462", "libri-1988")
    )
    voiceprint = enroll(campplus, "target", [Take(limit_band(target.read_session(0)[: 30 * SAMPLE_RATE]))])
    accepted_names = [
        set(get_accepted_names(collect_decisions(campplus, [voiceprint], limit_band(speaker.read_test_speech(8)))))
        for speaker in (target, impostor)
    ]
    assert accepted_names == [{"target"}, set()]
