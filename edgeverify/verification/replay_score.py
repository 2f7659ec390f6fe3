"""Scores an utterance against a fingerprint history, and reduces it to the fingerprint that the history stores."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.features.fingerprint import (
    FRAME_HOPS,
    STORED_BINS,
    FineSpectrogram,
    compute_moving_average,
    pack_cells,
)
from edgeverify.model.fingerprints import Fingerprint
from edgeverify.schema.modes import Mode
from edgeverify.verification.fingerprint_search import SearchConfig, search_segment


class ReplayConfig(NamedTuple):
    """How one mode's utterances are matched and stored. Durations are in 10 ms hops."""

    segment_hops: int  # each segment is matched at a position of its own
    max_segments: int
    averaged_segments: int  # the score is the mean over this many of the best-matching segments
    max_stored_hops: int
    stores_pauses: bool  # if so, the stored hops are contiguous
    threshold: float  # a score from this value is a replay
    max_segment_score: float = math.inf  # keeps one recurring sound, such as a bell, from deciding alone


class _Match(NamedTuple):
    similarities: Floats  # the best at each speed
    cohort_similarity: float


REPLAY_CONFIGS: Mapping[Mode, ReplayConfig] = {
    # A segment is one second, since a recording need not start, or be accepted, where the original did.
    "free": ReplayConfig(100, 3, 2, 600, True, 2.4),
    "phrase": ReplayConfig(100, 3, 2, 250, True, 2.4),
    # A segment is about one digit, so that an answer spliced from several earlier ones matches.
    "challenge": ReplayConfig(36, 6, 3, 260, False, 2.0, max_segment_score=3.5),
}

# A step in speed moves the highest bin by about its own width.
_ANY_SPEED = SearchConfig(speeds=1 + 0.005 * np.arange(-8, 9), coarse_bytes_per_frame=1.2)
_ORIGINAL_SPEED = SearchConfig(speeds=np.ones(1), coarse_bytes_per_frame=3)
_MAX_UNEDITED_HOPS = 300
_UNEDITED_SCORE_OFFSET = 0.7  # one match varies more by chance than a mean over segments

# The runners-up estimate the best similarity of live speech, which grows with the history, and with how closely the
# speaker repeats. A new history has too few of them, so the estimate has a floor. It is also capped, so that several
# stored copies of an utterance cannot hide another one.
_COHORT_RANKS = slice(1, 3)
_COHORT_SIMILARITY_RANGE = (4.0, 10.0)
_MIN_SEGMENT_SPACING = 0.8  # in segment lengths
_MIN_RELATIVE_SALIENCE = 0.15  # of a segment, relative to the most salient one


def compute_replay_score(spectrogram: FineSpectrogram, mode: Mode, history_frames: Fingerprint) -> float:
    """Return how much better `spectrogram` matches `history_frames` than live speech would, at its best speed."""
    config = REPLAY_CONFIGS[mode]
    matches = [
        _match_segment(segment, history_frames, _ANY_SPEED)
        for segment in _select_segments(spectrogram, config.segment_hops, config.max_segments)
    ]
    margins = [match.similarities - match.cohort_similarity for match in matches]
    best_margins = np.sort(np.minimum(margins, config.max_segment_score), axis=0)[-config.averaged_segments :]
    # A mean over fewer segments varies more by chance, so it is scaled down.
    score = best_margins.sum(axis=0).max() / np.sqrt(len(best_margins) * config.averaged_segments)
    if config.stores_pauses:
        # An unedited copy keeps its timing throughout, so one long match detects it in more noise than segments do.
        (utterance,) = _select_segments(spectrogram, _MAX_UNEDITED_HOPS, 1)
        long_match = _match_segment(utterance, history_frames, _ORIGINAL_SPEED)
        # Few live takes share the whole timing, so the segments show better how closely the speaker repeats.
        cohort_similarity = max(match.cohort_similarity for match in [long_match, *matches])
        score = max(score, long_match.similarities[0] - cohort_similarity - _UNEDITED_SCORE_OFFSET)
    return float(score)


def extract_fingerprint(spectrogram: FineSpectrogram, mode: Mode | None = None) -> Fingerprint:
    """Return the most salient frames of an utterance in `mode`, or all frames if `mode` is None."""
    is_positive = spectrogram.is_positive
    if mode is not None:
        config = REPLAY_CONFIGS[mode]
        if not config.stores_pauses:
            salience = _compute_segment_salience(spectrogram, config.segment_hops)[::FRAME_HOPS]
            frames = np.sort(np.argsort(salience)[-config.max_stored_hops // FRAME_HOPS :])
            return pack_cells(is_positive[frames * FRAME_HOPS])
        is_positive = _select_segments(spectrogram, config.max_stored_hops, 1)[0].is_positive
    return pack_cells(is_positive[::FRAME_HOPS])


def _match_segment(segment: FineSpectrogram, history_frames: Fingerprint, config: SearchConfig) -> _Match:
    similarities = search_segment(segment, history_frames, config)
    cohort_similarity = np.sort(similarities.max(axis=0))[::-1][_COHORT_RANKS].mean()
    return _Match(similarities.max(axis=1), float(np.clip(cohort_similarity, *_COHORT_SIMILARITY_RANGE)))


def _compute_segment_salience(spectrogram: FineSpectrogram, segment_hops: int) -> Floats:
    """Return the mean salience of the segment that is centered on each hop."""
    hop_salience = spectrogram.salience[:, STORED_BINS].sum(axis=1)
    return compute_moving_average(hop_salience, segment_hops)


def _select_segments(spectrogram: FineSpectrogram, segment_hops: int, max_segments: int) -> list[FineSpectrogram]:
    """Return from 1 to `max_segments` segments, in order of decreasing salience."""
    hop_count = len(spectrogram.salience)
    if hop_count <= segment_hops:
        return [spectrogram]
    salience = _compute_segment_salience(spectrogram, segment_hops)[segment_hops // 2 :][: hop_count - segment_hops + 1]
    min_salience = _MIN_RELATIVE_SALIENCE * salience.max()
    spacing = round(_MIN_SEGMENT_SPACING * segment_hops)
    segments: list[FineSpectrogram] = []
    while len(segments) < max_segments and salience.max() >= min_salience:
        start = int(salience.argmax())
        segments.append(FineSpectrogram._make(cells[start : start + segment_hops] for cells in spectrogram))
        salience[max(start - spacing + 1, 0) : start + spacing] = -1
    return segments
