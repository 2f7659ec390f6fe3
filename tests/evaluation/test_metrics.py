"""Detection metrics, compared with llreval and with a small worked example."""

import numpy as np
import pytest
from llreval.cllr import cllr as compute_reference_cllr
from llreval.pav_rocch import PAV, ROCCH

from edgeverify.evaluation.metrics import RankedScores, SpeakerBootstrap, compute_cllr


@pytest.fixture(params=[None, 1], ids=["distinct scores", "tied scores"])
def labeled_scores(request):
    rng = np.random.default_rng(0)
    is_target = rng.random(20000) < 0.2
    scores = rng.normal(np.where(is_target, 2.5, -3), np.where(is_target, 2.5, 2))
    return scores if request.param is None else scores.round(request.param), is_target


def compute_curve(scores, is_target, trial_weights=None):
    return RankedScores(scores, is_target, ~is_target).compute_det_curve(trial_weights)


def test_error_rates_match_worked_example():
    # By descending score, with T for a target and I for an impostor: T T I T I T I I.
    curve = compute_curve(np.arange(8.0, 0, -1), np.array([1, 1, 0, 1, 0, 1, 0, 0], bool))
    assert curve.compute_eer() == 0.25
    assert [curve.compute_false_reject_rate(rate) for rate in (0, 0.2, 0.25, 0.5)] == [0.5, 0.5, 0.25, 0]
    assert curve.compute_min_dcf(0.01) == pytest.approx(0.5)


def test_eer_is_slightly_above_convex_hull_eer(labeled_scores):
    scores, is_target = labeled_scores
    convex_hull_eer = ROCCH(PAV(scores, is_target.astype(int))).EER()
    assert 0 <= compute_curve(scores, is_target).compute_eer() - convex_hull_eer + 1e-9 < 0.002


@pytest.mark.parametrize("prior", [0.01, 0.5, 0.9])
def test_min_dcf_matches_llreval(labeled_scores, prior):
    scores, is_target = labeled_scores
    bayes_error_rate = ROCCH(PAV(scores, is_target.astype(int))).Bayes_error_rate(np.log(prior / (1 - prior)))
    expected = bayes_error_rate / min(prior, 1 - prior)
    assert compute_curve(scores, is_target).compute_min_dcf(prior) == pytest.approx(expected, abs=1e-9)


def test_cllr_matches_llreval(labeled_scores):
    scores, is_target = labeled_scores
    expected = compute_reference_cllr(scores[is_target], scores[~is_target])
    assert compute_cllr(scores, is_target, ~is_target) == pytest.approx(expected, abs=1e-9)
    assert compute_cllr(0 * scores, is_target, ~is_target) == pytest.approx(1)


def test_integer_trial_weight_equals_repeating_the_trial(labeled_scores):
    scores, is_target = labeled_scores
    repeat_counts = np.random.default_rng(1).integers(3, size=len(scores))
    expected = compute_curve(np.repeat(scores, repeat_counts), np.repeat(is_target, repeat_counts)).compute_eer()
    assert compute_curve(scores, is_target, repeat_counts).compute_eer() == pytest.approx(expected)


def test_errors_clustered_by_speaker_widen_the_interval():
    speakers = np.repeat(np.arange(20), 100)
    bootstrap = SpeakerBootstrap(speakers.astype(str), speakers.astype(str))
    all_trials = np.ones(2000, bool)
    assert bootstrap.estimate_rate(np.arange(2000) % 5 == 0, all_trials) == pytest.approx((0.2, 0.2, 0.2))
    # For 4 of 20 speakers, the central 95% of the binomial distribution runs from 1 to 8.
    assert bootstrap.estimate_rate(speakers < 4, all_trials) == pytest.approx((0.2, 0.05, 0.4), abs=0.051)
