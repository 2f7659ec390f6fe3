"""Splits an utterance of several digits into one take for each, by forced alignment with the speaker's own digits."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SAMPLES, STEP_HOPS, STEP_SAMPLES
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from edgeverify.enrollment.take_similarity import compute_text_similarities
from edgeverify.enrollment.templates import align_template, select_speech_steps
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import concatenate_step_features
from edgeverify.schema.takes import Take

_FEATURE_DELAY_STEPS = 1  # of the step features, relative to the audio
_CUT_SEARCH_HOPS = 4  # a cut may lie this far inside either word's aligned span
_MAX_MARGIN_HOPS = 24  # of the recording on each side of a word, for weak fricatives and reverberation
_BACKGROUND_HOPS = 32
# An exponential fade of 80 ms and 48 dB. An abrupt cut in a quiet room would be measured as a noise gate.
_FADE_IN = np.geomspace(10 ** (-48 / 20), 1, 2 * STEP_SAMPLES, dtype=np.float32)
_MIN_SIMILARITY = 0.5


class DigitSegmenter:
    """`reference_takes` are one speaker's challenge takes with speech, at least one for each digit."""

    def __init__(self, model: Model, reference_takes: Sequence[Take]) -> None:
        self._analyzer = TakeAnalyzer(model, "challenge")
        self._reference_digits = [take.digit for take in reference_takes]
        self._references = [self._analyzer.analyze_take(take).step_features for take in reference_takes]

    def extract_takes(self, samples: Floats, digits: Sequence[int]) -> list[Take]:
        """Return a take for each of `digits` that is recognized at its position in `samples`, in order."""
        takes = [
            Take(clip, "challenge", digit)
            for digit, clip in _cut_words(samples, self._align_digits(samples, digits)).items()
        ]
        sequences = [self._analyzer.analyze_take(take).step_features for take in takes]
        similarities = compute_text_similarities(sequences, self._references)
        return [
            take
            for take, row in zip(takes, similarities, strict=True)
            if self._reference_digits[row.argmax()] == take.digit and row.max() >= _MIN_SIMILARITY
        ]

    def _align_digits(self, samples: Floats, digits: Sequence[int]) -> dict[int, tuple[int, int]]:
        """Return the first and end hop of each of the distinct `digits` that the alignment does not skip."""
        features = self._analyzer.analyze_take(Take(samples, "challenge"))
        if not features.speech_seconds or len(samples) < _BACKGROUND_HOPS * HOP_SAMPLES:
            return {}
        templates = [select_speech_steps(self._references[self._reference_digits.index(digit)]) for digit in digits]
        [alignment] = align_template(concatenate_step_features(templates), [features.step_features])
        state_digits = np.repeat(digits, [template.step_count for template in templates])
        steps = np.flatnonzero(alignment.path_states >= 0)
        step_digits = state_digits[alignment.path_states[steps]]
        hops = np.maximum(0, steps + features.origin_step - _FEATURE_DELAY_STEPS) * STEP_HOPS
        return {
            digit: (int(digit_hops[0]), int(digit_hops[-1]) + STEP_HOPS)
            for digit in digits
            if len(digit_hops := hops[step_digits == digit])
        }


def _cut_words(samples: Floats, spans: dict[int, tuple[int, int]]) -> dict[int, Floats]:
    """Return the audio of each of `spans`, in hops, cut from its neighbors at the hop of lowest power."""
    if not spans:
        return {}
    powers = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)
    cuts = [0]
    for (_, end_hop), (next_first_hop, _) in pairwise(spans.values()):
        first_hop = min(max(cuts[-1], end_hop - _CUT_SEARCH_HOPS), len(powers) - 1)
        cuts.append(first_hop + int(powers[first_hop : next_first_hop + _CUT_SEARCH_HOPS].argmin()))
    cuts.append(len(powers))
    background_start = int(sliding_window_view(powers, _BACKGROUND_HOPS).sum(axis=1).argmin()) * HOP_SAMPLES
    background = samples[background_start : background_start + _BACKGROUND_HOPS * HOP_SAMPLES]
    return {
        digit: _embed_in_background(
            samples,
            max(first_cut, first_hop - _MAX_MARGIN_HOPS) * HOP_SAMPLES,
            min(end_cut, end_hop + _MAX_MARGIN_HOPS) * HOP_SAMPLES,
            background,
        )
        for (digit, (first_hop, end_hop)), (first_cut, end_cut) in zip(spans.items(), pairwise(cuts), strict=True)
    }


def _embed_in_background(samples: Floats, start: int, end: int, background: Floats) -> Floats:
    """Return `samples[start:end]`, cross-faded into `background` at both ends, for the noise floor estimate."""
    fade_length = len(_FADE_IN)
    padded = np.concatenate([background[:fade_length], samples, background[-fade_length:]])
    word = padded[start : max(start, end) + 2 * fade_length].copy()
    word[:fade_length] = _FADE_IN * word[:fade_length] + (1 - _FADE_IN) * background[-fade_length:]
    word[-fade_length:] = _FADE_IN[::-1] * word[-fade_length:] + (1 - _FADE_IN[::-1]) * background[:fade_length]
    return np.concatenate([background[:-fade_length], word, background[fade_length:]])
