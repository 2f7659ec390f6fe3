"""The streaming contract of `Verifier`: its events depend only on the audio."""

import numpy as np
import pytest
import soxr

from edgeverify import Decision, EdgeVerifyError, Progress, Started, Take, Verifier, enroll, load_model
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.demo.clips import DEMO_PROMPT, load_enrollment_takes
from edgeverify.schema.modes import MODE_CONFIGS, MODES
from tests.support.speech import collect_decisions, get_accepted_names, read_demo_clip

CLIP_NAMES = {
    "free": ["stranger-free", "ada-free"],
    "phrase": ["ben-phrase", "ada-other-phrase", "ada-phrase"],
    "challenge": [f"ada-digits-{DEMO_PROMPT}"],
}


def build_recording(mode):
    return np.concatenate([np.pad(read_demo_clip(name), (0, SAMPLE_RATE + 123)) for name in CLIP_NAMES[mode]])


def collect_events(model, voiceprints, mode, blocks, **options):
    enrolled_voiceprints = [voiceprint for voiceprint in voiceprints if mode in voiceprint.modes]
    prompt = DEMO_PROMPT if MODE_CONFIGS[mode].requires_prompt else None
    verifier = Verifier(model, enrolled_voiceprints, mode, prompt=prompt, **options)
    return [event for block in blocks for event in verifier.feed(block)] + verifier.finish()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "options", [{}, {"progress": True}, {"llr_only": True}], ids=["default", "progress", "llr-only"]
)
def test_events_are_independent_of_block_boundaries(model, demo_voiceprints, mode, options):
    samples = build_recording(mode)
    rng = np.random.default_rng(0)
    expected_events = collect_events(model, demo_voiceprints, mode, [samples], **options)
    assert any(isinstance(event, Started) for event in expected_events)
    regular_splits = [np.arange(0, len(samples), size) for size in (160, 639, 640, 641)]
    random_splits = [np.sort(rng.integers(len(samples), size=count)) for count in (1, 2, 5, 20, 100, 3000)]
    for split_indices in regular_splits + random_splits:
        blocks = np.split(samples, split_indices)
        assert collect_events(model, demo_voiceprints, mode, blocks, **options) == expected_events


@pytest.mark.parametrize("mode", MODES)
def test_progress_reporting_changes_no_decision(model, demo_voiceprints, mode):
    events_with_progress = collect_events(model, demo_voiceprints, mode, [build_recording(mode)], progress=True)
    events = collect_events(model, demo_voiceprints, mode, [build_recording(mode)])
    assert [event for event in events_with_progress if not isinstance(event, Progress)] == events
    assert [type(event) for event in events] == [Started, Decision] * (len(events) // 2)
    assert events[-1].name == "ada"


@pytest.mark.parametrize("mode", MODES)
def test_decision_uses_no_audio_after_its_timestamp(model, demo_voiceprints, mode):
    samples = build_recording(mode)
    decision = collect_events(model, demo_voiceprints, mode, [samples])[-1]
    blocks = [samples[: round(decision.seconds * SAMPLE_RATE)], np.full(SAMPLE_RATE, 0.5)]
    assert decision in collect_events(model, demo_voiceprints, mode, blocks)


def test_reported_llr_is_the_mean_of_the_frame_llrs(model, demo_voiceprints):
    events = collect_events(model, demo_voiceprints[:1], "free", [read_demo_clip("ada-free")], progress=True)
    reports = [event for event in events if isinstance(event, Progress) and event.frame_llrs]
    llr_sums = np.cumsum([sum(report.frame_llrs) for report in reports])
    frame_counts = np.cumsum([len(report.frame_llrs) for report in reports])
    assert frame_counts[-1] > 200
    np.testing.assert_allclose([report.llr for report in reports], llr_sums / frame_counts, atol=1e-4)


def test_accept_threshold_rises_with_profile_count_and_lower_rate(model, demo_voiceprints):
    def get_threshold(profile_count, rate):
        verifier = Verifier(model, demo_voiceprints[:profile_count], false_accept_rate=rate, progress=True)
        return verifier.feed(np.zeros(SAMPLE_RATE))[0].accept_at

    assert get_threshold(1, 0.01) < get_threshold(1, 0.001) == get_threshold(1, None)
    assert get_threshold(1, None) < get_threshold(2, None) < get_threshold(1, 0.0001)


@pytest.fixture(scope="module")
def classic_decisions():
    """The decisions of `classic` on the target's speech, and on an impostor's."""
    classic_model = load_model("classic")
    voiceprint = enroll(classic_model, "ada", load_enrollment_takes("ada"))
    return [
        collect_decisions(classic_model, [voiceprint], read_demo_clip(name)) for name in ("ada-free", "stranger-free")
    ]


@pytest.mark.xfail(strict=True, reason="the shipped calibration of classic separates these clips by only 1.8 nats")
def test_classic_model_scores_target_two_nats_above_impostor(classic_decisions):
    target_decisions, impostor_decisions = classic_decisions
    assert target_decisions[0].score > impostor_decisions[0].score + 2


def test_classic_model_separates_target_from_impostor(classic_decisions):
    target_decisions, impostor_decisions = classic_decisions
    assert target_decisions[0].llr > max(0, impostor_decisions[0].llr) + 0.35  # measured: 0.357 and 0.000
    assert target_decisions[0].score > 0 > impostor_decisions[0].score
    assert not get_accepted_names(impostor_decisions)


def test_voiceprint_of_another_model_raises(demo_voiceprints):
    with pytest.raises(EdgeVerifyError, match="another model"):
        Verifier(load_model("classic"), demo_voiceprints)


@pytest.mark.parametrize(("block", "message"), [(np.full(800, np.nan), "NaN"), (np.zeros((800, 2)), "one channel")])
def test_invalid_block_raises_and_leaves_the_verifier_usable(model, demo_voiceprints, block, message):
    verifier = Verifier(model, demo_voiceprints)
    with pytest.raises(EdgeVerifyError, match=message):
        verifier.feed(block)
    events = verifier.feed(read_demo_clip("ada-free"))
    assert get_accepted_names(event for event in events if isinstance(event, Decision)) == ["ada"]


def encode_pcm(samples, sample_rate):
    return (soxr.resample(samples, SAMPLE_RATE, sample_rate) * 2**14).astype("<i2").tobytes()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sample_rate", [16000, 22050, 44100, 48000.0])
def test_pcm_at_any_rate_gives_the_same_decisions_in_any_blocks(model, demo_voiceprints, mode, sample_rate):
    pcm = encode_pcm(build_recording(mode), sample_rate)
    events = collect_events(model, demo_voiceprints, mode, [pcm], sample_rate=sample_rate)
    assert events[-1].name == "ada"
    assert events[-1].seconds == pytest.approx(
        collect_events(model, demo_voiceprints, mode, [build_recording(mode)])[-1].seconds, abs=0.2
    )
    blocks = [bytearray(pcm[offset : offset + 961]) for offset in range(0, len(pcm), 961)]
    assert collect_events(model, demo_voiceprints, mode, blocks, sample_rate=sample_rate) == events


def test_resampling_verifier_is_usable_after_nan_interrupt_and_finish(model, demo_voiceprints):
    verifier = Verifier(model, demo_voiceprints, sample_rate=48000)
    with pytest.raises(EdgeVerifyError, match="NaN"):
        verifier.feed(np.full(4800, np.nan))
    for end_stream in (verifier.interrupt, verifier.finish, verifier.finish):
        # The extra byte is half of a sample, which must not shift the samples after the discontinuity.
        events = verifier.feed(encode_pcm(read_demo_clip("ada-free"), 48000) + b"\0") + end_stream()
        assert get_accepted_names(event for event in events if isinstance(event, Decision)) == ["ada"]


def test_take_at_48_khz_enrolls_the_same_speaker(model):
    take = Take(encode_pcm(read_demo_clip("ada-enroll-free"), 48000), sample_rate=48000)
    voiceprints = [enroll(model, "ada", [take])]
    assert get_accepted_names(collect_decisions(model, voiceprints, read_demo_clip("ada-free"))) == ["ada"]
    assert get_accepted_names(collect_decisions(model, voiceprints, read_demo_clip("stranger-free"))) == []
