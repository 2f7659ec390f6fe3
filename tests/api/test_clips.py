"""`identify` and `extract_embedding`."""

from dataclasses import replace

import numpy as np
import pytest
import soxr
from msgspec.structs import replace as replace_fields

from edgeverify import EdgeVerifyError, Take, enroll, extract_embedding, identify, load_model
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import ENROLLED_SPEAKERS
from edgeverify.schema.events import NO_SCORE
from tests.support.speech import read_demo_clip


def get_accepted_names(matches):
    return [match.name for match in matches if match.accepted]


def get_scores(matches):
    return {match.name: match.score for match in matches}


@pytest.mark.parametrize(("speaker", "expected_names"), [("ada", ["ada"]), ("ben", ["ben"]), ("stranger", [])])
def test_matches_are_ranked_and_only_the_speaker_is_accepted(model, demo_voiceprints, speaker, expected_names):
    matches = identify(model, demo_voiceprints, read_demo_clip(f"{speaker}-free"))
    assert sorted(get_scores(matches)) == ["ada", "ben"]
    assert matches[0].score > matches[1].score > NO_SCORE
    assert get_accepted_names(matches) == expected_names


def test_second_pass_identifies_the_first_second_of_speech(campplus):
    voiceprints = [enroll(campplus, name, [Take(read_demo_clip(f"{name}-enroll-free"))]) for name in ENROLLED_SPEAKERS]
    for speaker, expected_names in {"ada": ["ada"], "ben": ["ben"], "stranger": []}.items():
        clip = read_demo_clip(f"{speaker}-free")[: round(1.4 * SAMPLE_RATE)]
        assert get_accepted_names(identify(campplus, voiceprints, clip, false_accept_rate=0.02)) == expected_names


def test_at_most_one_match_is_accepted(model, demo_voiceprints):
    matches = identify(model, demo_voiceprints[:1] * 2, read_demo_clip("ada-free"))
    assert [match.accepted for match in matches] == [True, False]


def test_score_is_independent_of_the_other_voiceprints(model, demo_voiceprints):
    clip = read_demo_clip("ben-free")
    expected_scores = {item.name: identify(model, [item], clip)[0].score for item in demo_voiceprints}
    assert get_scores(identify(model, iter(demo_voiceprints), clip)) == pytest.approx(expected_scores, abs=1e-3)


def test_rate_is_shared_among_the_voiceprints(model, demo_voiceprints):
    clip = read_demo_clip("ada-free")
    score = identify(model, demo_voiceprints, clip)[0].score
    calibration = replace_fields(model.calibration.fused["free"], rates=(0.01, 0.02), thresholds=(score + 1, score - 1))
    model = replace(model, calibration=replace_fields(model.calibration, fused={"free": calibration}))
    assert get_accepted_names(identify(model, demo_voiceprints[:1], clip, false_accept_rate=0.02)) == ["ada"]
    assert get_accepted_names(identify(model, demo_voiceprints, clip, false_accept_rate=0.02)) == []


def test_pcm_at_48_khz_gives_the_same_scores(model, demo_voiceprints):
    clip = read_demo_clip("ada-free")
    pcm = (soxr.resample(clip, SAMPLE_RATE, 48000) * 2**14).astype("<i2").tobytes()
    expected_scores = get_scores(identify(model, demo_voiceprints, clip))
    scores = get_scores(identify(model, demo_voiceprints, pcm, sample_rate=48000))
    assert scores == pytest.approx(expected_scores, abs=0.5)


def test_long_clip_is_not_accepted_for_its_best_segment(model, demo_voiceprints):
    segments = [np.pad(read_demo_clip(f"{name}-free"), (0, 2 * SAMPLE_RATE)) for name in ["ada"] + ["stranger"] * 4]
    assert get_accepted_names(identify(model, demo_voiceprints, segments[0])) == ["ada"]
    assert get_accepted_names(identify(model, demo_voiceprints, np.concatenate(segments))) == []


def test_clip_longer_than_the_encoder_capacity_is_identified(model, demo_voiceprints):
    clip = np.concatenate([read_demo_clip("ben-enroll-free"), read_demo_clip("ben-free")])
    assert len(clip) > 25 * SAMPLE_RATE
    assert get_accepted_names(identify(model, demo_voiceprints, clip)) == ["ben"]


@pytest.mark.parametrize("kind", ["empty", "silence", "noise", "looped"])
def test_clip_without_usable_speech_has_no_score(model, demo_voiceprints, kind):
    samples = {
        "empty": b"",
        "silence": np.zeros(SAMPLE_RATE),
        "noise": np.random.default_rng(0).normal(0, 0.1, 3 * SAMPLE_RATE),
        "looped": np.tile(read_demo_clip("ada-free")[SAMPLE_RATE:][:3200], 25),
    }[kind]
    matches = identify(model, demo_voiceprints, samples, false_accept_rate=0.5)
    assert [(match.score, match.accepted) for match in matches] == [(NO_SCORE, False)] * 2


def test_no_voiceprints_give_no_matches(model):
    assert identify(model, [], read_demo_clip("ada-free")) == []


def test_voiceprint_of_another_model_raises(demo_voiceprints):
    with pytest.raises(EdgeVerifyError, match="another model"):
        identify(load_model("classic"), demo_voiceprints, read_demo_clip("ada-free"))


def assert_embeddings_separate_speakers(model):
    clip_names = ["ada-enroll-free", "ada-free", "ben-free", "stranger-free"]
    enrollment, target, *impostors = (extract_embedding(model, read_demo_clip(name)) for name in clip_names)
    assert (target.dtype, target.ndim) == (np.float32, 1)
    assert np.linalg.norm(target) == pytest.approx(1)
    assert enrollment @ target > max(impostors @ enrollment) + 0.2


def test_built_in_embeddings_separate_speakers(model):
    assert_embeddings_separate_speakers(model)


def test_second_pass_embeddings_separate_speakers(campplus):
    assert_embeddings_separate_speakers(campplus)
    assert extract_embedding(campplus, read_demo_clip("ada-free")).shape == (campplus.second_pass.dimension,)


def test_model_without_speaker_network_has_no_embedding():
    with pytest.raises(EdgeVerifyError, match="classic has none"):
        extract_embedding(load_model("classic"), read_demo_clip("ada-free"))
