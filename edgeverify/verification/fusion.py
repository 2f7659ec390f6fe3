"""Linear score fusion: from the measurements of a hypothesis to a speaker LLR, a text LLR and a decision score."""

from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Floats, Ints
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.calibration import ModeCalibration, TextCalibration
from edgeverify.schema.events import NO_SCORE
from edgeverify.schema.prompts import PROMPT_DIGITS
from edgeverify.verification.fusion_terms import DERIVED_INPUTS, SPEAKER_TERMS, TEXT_TERMS, TermTable, derive_inputs
from edgeverify.verification.hypotheses import HYPOTHESIS_DTYPE, MEASUREMENT_FIELDS, Hypotheses, Hypothesis

FusedScore = np.void
FusedScores = NDArray[np.void]
FUSED_SCORE_DTYPE = np.dtype(
    [
        ("speaker_llr", np.float32),  # nats
        ("text_llr", np.float32),  # nats; 0 if the calibration scores no text
        ("score", np.float32),  # compared with the accept threshold; NO_SCORE if the hypothesis is ineligible
        ("is_text_match", np.bool_),  # text_llr reaches the text threshold, or the calibration scores no text
        ("is_too_noisy", np.bool_),
        ("has_extra_digits", np.bool_),
    ],
    align=True,
)
_NO_FUSED_SCORES = np.zeros(0, FUSED_SCORE_DTYPE)

f32 = np.float32
MIN_SNR_DB = f32(3)
# Each early hypothesis is another chance of a false accept, so deciding during speech requires this margin.
_EARLY_DECISION_PENALTY_NATS = f32(2)
# Extra digits within these two limits only lower the text LLR.
_MAX_LEADING_DIGIT_RATIO = f32(0.45)
_MAX_DIGIT_COUNT = PROMPT_DIGITS + 2

# A hypothesis followed by its derived inputs. Every field has 4 bytes, so kernels also index it as a float32 vector.
_INPUT_DTYPE = np.dtype([*HYPOTHESIS_DTYPE.descr, *((name, f32) for name in DERIVED_INPUTS)], align=True)
_INPUT_INDICES = {name: _INPUT_DTYPE.descr.index((name, "<f4")) for name in (*MEASUREMENT_FIELDS, *DERIVED_INPUTS)}


class _TermList(KernelStruct):
    """Term n is the product of the inputs at `input_indices[offsets[n] : offsets[n + 1]]`."""

    def __init__(self, table: TermTable, names: Collection[str]) -> None:
        if unknown_names := [name for name in names if name not in table]:
            raise EdgeVerifyError(
                f"The calibration has a weight for the unknown fusion term {unknown_names[0]!r}: "
                "upgrade edgeverify, or delete the calibration file and calibrate again."
            )
        self.offsets: Ints = np.cumsum([0, *(len(table[name]) for name in names)], dtype=np.int64)
        self.input_indices = np.array([_INPUT_INDICES[factor] for name in names for factor in table[name]], np.int64)


class _LinearFusion(KernelStruct):
    def __init__(self, table: TermTable, weights: Mapping[str, float]) -> None:
        self.terms = _TermList(table, weights.keys())
        self.weights = np.array(list(weights.values()), f32)


class ScoreFusion(KernelStruct):
    """Applies the fusion weights and text bounds of `calibration`. Raises `EdgeVerifyError` for an unknown term."""

    def __init__(self, calibration: ModeCalibration) -> None:
        # With no text weights, every text LLR is 0 and meets both bounds.
        text = calibration.text or TextCalibration(weights={}, min_llr=0, threshold=0)
        self.speaker_fusion = _LinearFusion(SPEAKER_TERMS, calibration.speaker_weights)
        self.text_fusion = _LinearFusion(TEXT_TERMS, text.weights)
        self.min_text_llr = np.float64(text.min_llr)
        self.text_threshold = np.float64(text.threshold)
        self.inputs = np.zeros(1, _INPUT_DTYPE)

    def compute_scores(self, hypotheses: Hypotheses) -> FusedScores:
        """Return one `FUSED_SCORE_DTYPE` record for each of `hypotheses`."""
        if not len(hypotheses):
            return _NO_FUSED_SCORES
        scores = np.zeros(len(hypotheses), FUSED_SCORE_DTYPE)
        _fuse_hypotheses(self, np.ascontiguousarray(hypotheses), scores)
        return scores


def compute_term_matrix(hypotheses: Hypotheses, table: TermTable) -> Floats:
    """Return the design matrix for fitting weights, of shape (hypotheses, terms), with columns in `table` order."""
    matrix = np.empty((len(hypotheses), len(table)), f32)
    inputs = np.zeros(1, _INPUT_DTYPE)
    _fill_term_matrix(_TermList(table, table.keys()), np.ascontiguousarray(hypotheses), inputs, matrix)
    return matrix


@inline_kernel
def _load_inputs(hypotheses: Hypotheses, index: int, inputs: NDArray[np.void]) -> None:
    """Fill the one record of `inputs` from `hypotheses[index]`."""
    fields = hypotheses[index : index + 1].view(np.float32)
    input_values = inputs.view(np.float32)
    for field_index in range(len(fields)):
        input_values[field_index] = fields[field_index]
    derive_inputs(inputs[0])


@inline_kernel
def _compute_term(terms: _TermList, term_index: int, input_values: Floats) -> np.float32:
    product = f32(1)
    for factor_index in range(terms.offsets[term_index], terms.offsets[term_index + 1]):
        product *= input_values[terms.input_indices[factor_index]]
    return product


@inline_kernel
def _compute_llr(fusion: _LinearFusion, input_values: Floats) -> np.float32:
    llr = f32(0)
    for term_index in range(len(fusion.weights)):
        llr += fusion.weights[term_index] * _compute_term(fusion.terms, term_index, input_values)
    return llr


@inline_kernel
def _has_extra_digits(hypothesis: Hypothesis) -> bool:
    return bool(
        hypothesis["leading_digit_ratio"] > _MAX_LEADING_DIGIT_RATIO or hypothesis["digit_count"] > _MAX_DIGIT_COUNT
    )


@kernel
def _fill_term_matrix(terms: _TermList, hypotheses: Hypotheses, inputs: NDArray[np.void], matrix: Floats) -> None:
    input_values = inputs.view(np.float32)
    for index in range(len(hypotheses)):
        _load_inputs(hypotheses, index, inputs)
        for term_index in range(matrix.shape[1]):
            matrix[index, term_index] = _compute_term(terms, term_index, input_values)


@kernel
def _fuse_hypotheses(fusion: ScoreFusion, hypotheses: Hypotheses, scores: FusedScores) -> None:
    input_values = fusion.inputs.view(np.float32)
    for index in range(len(hypotheses)):
        hypothesis = hypotheses[index]
        fused = scores[index]
        _load_inputs(hypotheses, index, fusion.inputs)
        speaker_llr = _compute_llr(fusion.speaker_fusion, input_values)
        text_llr = _compute_llr(fusion.text_fusion, input_values)
        fused["speaker_llr"] = speaker_llr
        fused["text_llr"] = text_llr
        fused["is_text_match"] = text_llr >= fusion.text_threshold
        fused["is_too_noisy"] = hypothesis["snr_db"] < MIN_SNR_DB
        fused["has_extra_digits"] = _has_extra_digits(hypothesis)

        score = speaker_llr - _EARLY_DECISION_PENALTY_NATS * hypothesis["early_decision_weight"]
        if not fused["is_text_match"]:  # a high speaker LLR must not compensate for wrong text
            score = min(score, text_llr)
        is_ineligible = text_llr < fusion.min_text_llr or fused["is_too_noisy"] or fused["has_extra_digits"]
        fused["score"] = NO_SCORE if is_ineligible else score
