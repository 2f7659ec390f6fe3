"""Checks that the enrolled digits can be told apart. Otherwise one recording answers many prompts."""

from collections.abc import Sequence

import numpy as np

from edgeverify.common.arrays import Doubles
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from edgeverify.enrollment.take_similarity import compute_text_similarities
from edgeverify.model.model import Model
from edgeverify.schema.prompts import DIGITS
from edgeverify.schema.takes import MIN_TAKES, Take

# Noise lowers the similarity of takes of one word and raises that of different words. So each limit on the similarity
# with another digit is linear in the similarity within the own digit: (slope, intercept).
_DIGIT_PAIR_LIMIT = (0.5, 0.342)
_SINGLE_TAKE_LIMIT = (0.7, 0.32)
_MAX_WITHIN_SIMILARITY = 0.85  # only copies of one recording exceed it


def find_digit_fault(model: Model, takes: Sequence[Take], labels: Sequence[str]) -> str | None:
    """Return the cause and the fix if two digits have the same word, or a take has another digit's word, else None.

    `takes` are challenge takes, at least two with speech for each digit. Each is compared with the first MIN_TAKES
    takes of every digit, so the cost is linear in their number.
    """
    analyzer = TakeAnalyzer(model, "challenge", use_speaker_networks=False)
    sequences = {
        index: features.step_features
        for index, take in enumerate(takes)
        if (features := analyzer.analyze_take(take)).speech_seconds
    }
    take_indices = list(sequences)
    digits = np.array([takes[index].digit for index in take_indices])
    reference_rows = [np.flatnonzero(digits == digit)[:MIN_TAKES] for digit in DIGITS]
    if min(map(len, reference_rows)) < 2:
        return None
    rows = np.concatenate(reference_rows)
    similarities = compute_text_similarities([*sequences.values()], [sequences[take_indices[row]] for row in rows])
    similarities[rows, np.arange(len(rows))] = np.nan
    blocks = [similarities[:, digits[rows] == digit] for digit in DIGITS]

    digit_similarities = np.array([[np.nanmedian(block[rows]) for block in blocks] for rows in reference_rows])
    if confused_digits := _find_confused_digits(digit_similarities):
        *others, last = map(str, confused_digits)
        return (
            f"the digits {', '.join(others)} and {last} cannot be told apart: "
            "record each digit's own word, in a quiet place"
        )

    take_similarities = np.stack([np.nanmedian(block, axis=1) for block in blocks], axis=1)
    for index, digit, row in zip(take_indices, digits, take_similarities, strict=True):
        limit = _compute_limit(row[digit], _SINGLE_TAKE_LIMIT)
        if row.argmax() != digit and row.max() > limit:
            return f"{labels[index]} is enrolled as the digit {digit}, but sounds like {row.argmax()}: record it again"
    return None


def _compute_limit(within_similarity: Doubles, coefficients: tuple[float, float]) -> Doubles:
    slope, intercept = coefficients
    return slope * np.minimum(within_similarity, _MAX_WITHIN_SIMILARITY) + intercept


def _find_confused_digits(similarities: Doubles) -> list[int]:
    """Return the digits that are too similar to another one. `similarities` is (10, 10), between the digits' takes."""
    within_similarities = np.diag(similarities)
    limits = _compute_limit(np.maximum.outer(within_similarities, within_similarities), _DIGIT_PAIR_LIMIT)
    is_confused = similarities > limits
    np.fill_diagonal(is_confused, False)
    return [digit for digit in DIGITS if is_confused[digit].any() or is_confused[:, digit].any()]
