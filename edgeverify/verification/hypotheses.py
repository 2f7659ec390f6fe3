"""Hypotheses, the output of the first pass.

A hypothesis states that one profile spoke over one span of steps. It is a record of raw, uncalibrated measurements.
A field that a mode does not measure is 0. Steps are counted from the start of the attempt.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edgeverify.common.arrays import Floats
from edgeverify.model.voiceprint import SpeakerModel

Hypothesis = np.void
Hypotheses = NDArray[np.void]

_INDEX_FIELDS = (
    "step",  # at which the hypothesis was nominated
    "profile_index",
    "first_step",  # the span, with end_step exclusive
    "end_step",
)
# Each of these is available as an input of a fusion term.
MEASUREMENT_FIELDS = (
    # From create_initial_hypotheses: constants of the profile.
    "enrollment_snr_db",
    # From PrefixNominator.
    "early_decision_weight",  # 1 during the first 3 s of continuing speech; 0 from 4 s, and in a pause
    # From SpeakerScorer.
    "speech_seconds",  # non-looped speech in the span
    "snr_db",
    "mean_vad_logit",
    "llr",  # mean frame LLR of the GMM-UBM
    "normalized_llr",  # the same with each frame's LLR clipped, minus that of the pseudo-impostor GMM
    "cosine",  # of the test embedding with the enrollment's, minus its mean cosine with the pseudo-impostors'
    "test_cohort_score",  # soft maximum of the test embedding's cosines with the cohort
    "enrollment_cohort_score",  # the same for the enrollment embedding
    "mean_normalized_cosine",  # the same three fields for the mean-normalized speaker network
    "mean_normalized_test_cohort_score",
    "mean_normalized_enrollment_cohort_score",
    # From measure_text_similarity.
    "state_count",  # of the template
    "state_similarity",  # mean over states of the similarity to the best aligned step
    "state_speaker_similarity",  # the same, in the speaker network's features only
    "min_window_similarity",  # lowest mean state similarity over a window of about one word
    "step_similarity",  # mean over steps of the similarity to the aligned state
    "state_order_gap",  # gain in state_similarity if the alignment ignored order
    "step_order_gap",  # the same for step_similarity
    "max_mismatch_run",  # largest similarity deficit over consecutive steps: an inserted or substituted word
    # From measure_aligned_similarity.
    "aligned_speaker_similarity",  # power-weighted similarity to the aligned states, net of the pseudo-impostors'
    "expected_similarity",  # the target's expected similarity to the aligned states, from the enrollment takes
    # From measure_digit_sequence.
    "competitor_margin",  # path score of the best digit sequence minus that of the prompt
    "leading_digit_ratio",  # score gain of the best digit before the span, relative to the mean prompted digit
    "digit_count",  # clearly decoded digits of any value
    # From SecondPassScorer.
    "second_pass_cosine",  # between the test and enrollment embeddings
    "second_pass_pseudo_impostor_cosine",  # the test embedding's mean cosine with the pseudo-impostors'
)
HYPOTHESIS_DTYPE = np.dtype(
    [(name, np.int32) for name in _INDEX_FIELDS] + [(name, np.float32) for name in MEASUREMENT_FIELDS], align=True
)


def create_hypotheses(count: int) -> Hypotheses:
    """Return `count` hypotheses with every field set to 0."""
    return np.zeros(count, HYPOTHESIS_DTYPE)


NO_HYPOTHESES = create_hypotheses(0)


def copy_hypotheses(hypotheses: Hypotheses) -> Hypotheses:
    """Return a writable copy. `ndarray.copy` copies records field by field, and takes five times as long."""
    return np.frombuffer(bytearray(hypotheses.tobytes()), HYPOTHESIS_DTYPE)


def create_initial_hypotheses(speaker_models: Sequence[SpeakerModel]) -> Hypotheses:
    """Return one record per profile that holds its constants. Each nominated hypothesis starts as a copy of one."""
    hypotheses = create_hypotheses(len(speaker_models))
    hypotheses["profile_index"] = np.arange(len(speaker_models))
    hypotheses["enrollment_snr_db"] = [speaker_model.snr_db for speaker_model in speaker_models]
    return hypotheses


class AttemptSummary(NamedTuple):
    """Totals over an attempt.

    Attributes:
        speech_seconds: The duration of non-looped speech.
        looped_seconds: The duration of speech that the loop detector flagged.
        digit_count: The number of decoded digits; 0 outside challenge mode.
        mean_llrs: Shape (profiles,). The mean frame LLR of each profile.
    """

    speech_seconds: float
    looped_seconds: float
    digit_count: int
    mean_llrs: Floats


class HypothesisBatch(Struct, frozen=True):
    """The first-pass result for consecutive steps of one attempt.

    Attributes:
        origin_step: The stream step at which the attempt started.
        end_step: The number of attempt steps processed so far.
        is_first: Whether this batch starts the attempt.
        hypotheses: Ordered by `step`, then by `profile_index`.
        summary: Present only if this batch ends the attempt.
        first_pass_llrs: The first-pass speaker LLR of each hypothesis. Only free mode's second pass sets it.
    """

    origin_step: int
    end_step: int
    is_first: bool
    hypotheses: Hypotheses
    summary: AttemptSummary | None
    first_pass_llrs: Floats | None = None
