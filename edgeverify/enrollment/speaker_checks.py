"""Checks that all takes are from one speaker. A voiceprint of two people accepts both.

Each segment of speech gets a unit vector. A split of the segments into two groups is scored by the mean similarity
across the groups divided by that within them. This ratio is about 1 for one speaker in one session, whatever the
duration and the noise, and about 0.2 for two speakers.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from edgeverify.acoustic.embedding import StreamingEmbeddingExtractor
from edgeverify.common.arrays import Bools, Doubles, Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.enrollment.labels import join_labels
from edgeverify.enrollment.take_analysis import TakeAnalyzer, TakeFeatures
from edgeverify.gmm.statistics import accumulate_statistics
from edgeverify.model.model import Model
from edgeverify.schema.modes import MODE_CONFIGS, MODES, Mode
from edgeverify.schema.takes import Take

_SEGMENT_SECONDS = 3  # of free speech; any other take is one segment
_MIN_SEGMENT_SPEECH_SECONDS = 0.1
_MAX_SEGMENTS = 256  # bounds the size of the similarity matrix; more segments are checked in interleaved subsets
_COHORT_WHITENING_EXPONENT = -0.25
_MIN_WITHIN_SIMILARITY = 0.05
_MIN_CROSS_MODE_COSINE = 0.12  # of mean embeddings


class _RatioLimit(NamedTuple):
    """A split separates two speakers if its ratio plus the ratio's uncertainty is below `min_ratio`."""

    min_ratio: float
    uncertainty: float  # for a group with 1 s of speech; it falls with the square root of the duration
    single_segment_uncertainty: float = 0.0  # added for a group of one segment, which may be an atypical take


_EMBEDDING_LIMITS: dict[Mode, _RatioLimit] = {
    "free": _RatioLimit(0.63, 0.5),
    "phrase": _RatioLimit(0.5, 0.15, 0.15),
    "challenge": _RatioLimit(0.52, 0.15, 0.15),
}
_DIGIT_ROUND_LIMIT = _RatioLimit(0.62, 0.15)
# Supervectors depend more on the words and the room than embeddings do.
_SUPERVECTOR_LIMITS: dict[Mode, _RatioLimit] = {
    "free": _RatioLimit(0.585, 0.5),
    "phrase": _RatioLimit(0.5, 0.4),
    "challenge": _RatioLimit(0.49, 0.6),
}


class _Segment(NamedTuple):
    take_index: int
    digit: int | None
    speech_seconds: float
    pooling_statistics: Floats
    vector: Doubles


class _SegmentEncoder:
    """Computes speaker embeddings, or supervectors if `model` has no speaker network."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._analyzer = TakeAnalyzer(model, "free")  # runs every speaker network
        self._extractors = [StreamingEmbeddingExtractor(item, capacity_steps=1) for item in model.speaker_networks]

    def encode_take(self, take_index: int, take: Take) -> Iterator[_Segment]:
        samples = take.samples
        segment_count = max(1, round(len(samples) / (_SEGMENT_SECONDS * SAMPLE_RATE)))
        for segment in np.array_split(samples, 1 if MODE_CONFIGS[take.mode].is_text_dependent else segment_count):
            features = self._analyzer.analyze_take(Take(segment, "free"))
            if features.speech_seconds < _MIN_SEGMENT_SPEECH_SECONDS:
                continue
            if self._extractors:
                vector = self._compute_embedding(features.pooling_statistics)
            else:
                vector = _normalize_vector(_compute_supervector(self._model, features))
            yield _Segment(take_index, take.digit, features.speech_seconds, features.pooling_statistics, vector)

    def pool_digit_rounds(self, segments: Sequence[_Segment]) -> Iterator[_Segment]:
        """Yield a segment for the first take of every digit, one for the second, and so on.

        The embedding of ten words identifies a speaker much better than the mean of ten single-word embeddings.
        """
        digits = dict.fromkeys(segment.digit for segment in segments)
        groups = [[segment for segment in segments if segment.digit == digit] for digit in digits]
        for members in zip(*groups, strict=False):
            statistics = np.sum([member.pooling_statistics for member in members], axis=0)
            speech_seconds = sum(member.speech_seconds for member in members)
            yield _Segment(members[0].take_index, None, speech_seconds, statistics, self._compute_embedding(statistics))

    def _compute_embedding(self, pooling_statistics: Floats) -> Doubles:
        parts = zip(self._extractors, pooling_statistics, _compute_whitening_matrices(self._model), strict=True)
        embeddings = [_normalize_vector(item.extract_embedding(row)[0] @ matrix) for item, row, matrix in parts]
        return _normalize_vector(np.concatenate(embeddings))


def find_speaker_fault(model: Model, takes: Sequence[Take], labels: Sequence[str]) -> str | None:
    """Return the cause and the fix if `takes` are clearly from more than one speaker, else None."""
    encoder = _SegmentEncoder(model)
    all_segments = [segment for index, take in enumerate(takes) for segment in encoder.encode_take(index, take)]
    mean_vectors: dict[Mode, Doubles] = {}
    for mode in MODES:
        segments = [segment for segment in all_segments if takes[segment.take_index].mode == mode]
        if not segments:
            continue
        limit = (_EMBEDDING_LIMITS if model.speaker_networks else _SUPERVECTOR_LIMITS)[mode]
        if fault := _find_mixed_speakers(segments, limit, labels):
            return fault
        if not model.speaker_networks:  # the remaining checks need embeddings
            continue
        if MODE_CONFIGS[mode].requires_prompt and (
            fault := _find_mixed_speakers(list(encoder.pool_digit_rounds(segments)), _DIGIT_ROUND_LIMIT, labels)
        ):
            return fault
        mean_vector = _normalize_vector(np.sum([item.speech_seconds * item.vector for item in segments], axis=0))
        for other_mode, other_vector in mean_vectors.items():
            if mean_vector @ other_vector < _MIN_CROSS_MODE_COSINE:
                return (
                    f"the {mode} takes ({join_labels(labels[segment.take_index] for segment in segments)}) are from "
                    f"another speaker than the {other_mode} takes: give each person their own profile"
                )
        mean_vectors[mode] = mean_vector
    return None


def _find_mixed_speakers(segments: Sequence[_Segment], limit: _RatioLimit, labels: Sequence[str]) -> str | None:
    subset_count = -(-len(segments) // _MAX_SEGMENTS)
    for subset in (segments[offset::subset_count] for offset in range(subset_count)):
        if (is_selected := _find_speaker_split(subset, limit)) is not None:
            return _describe_split(subset, is_selected, labels)
    return None


def _normalize_vector(vector: Doubles) -> Doubles:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-12))


@lru_cache(maxsize=1)
def _compute_whitening_matrices(model: Model) -> list[Doubles]:
    """Attenuate each cohort's principal directions, such as that of sex, in which many speakers agree."""
    matrices = []
    for weights in model.speaker_networks:
        cohort = weights.cohort.matrix * weights.cohort.scale
        eigenvalues, eigenvectors = np.linalg.eigh(cohort @ cohort.T)
        matrices.append(eigenvectors * np.maximum(eigenvalues / eigenvalues.mean(), 1) ** _COHORT_WHITENING_EXPONENT)
    return matrices


def _compute_supervector(model: Model, features: TakeFeatures) -> Doubles:
    """Return the standardized offsets of the frames from the UBM's means, without the channel's common offset."""
    ubm = model.ubm
    statistics = accumulate_statistics(ubm, features.speech_features)
    counts = statistics.counts[:, None]
    offsets = statistics.first_order - counts * ubm.means
    covariances = ubm.covariances if ubm.has_full_covariance else ubm.covariances[:, None] * np.eye(offsets.shape[1])
    precisions = np.linalg.inv(covariances)
    channel_offset = np.linalg.solve(
        np.einsum("k,kij->ij", statistics.counts, precisions), np.einsum("kij,kj->i", precisions, offsets)
    )
    return ubm.whiten_offsets((offsets - counts * channel_offset) / np.sqrt(counts + 1)).ravel()


def _find_speaker_split(segments: Sequence[_Segment], limit: _RatioLimit) -> Bools | None:
    """Return (segments,): one side of the split with the lowest ratio, if that is below `limit`."""
    vectors = np.array([segment.vector for segment in segments])
    seconds = np.array([segment.speech_seconds for segment in segments])
    # Pairs of the same digit have no weight, because their similarity is mostly that of the word.
    text_ids = np.array([-1 - index if item.digit is None else item.digit for index, item in enumerate(segments)])
    weights = np.outer(seconds, seconds) * (text_ids[:, None] != text_ids)
    if len(segments) < 3 or not weights.any():
        return None
    similarities = vectors @ vectors.T
    weighted_similarities = weights * similarities

    splits = _propose_splits(segments, (similarities - weighted_similarities.sum() / weights.sum()) * (weights > 0))
    cross_sums = ((splits @ weighted_similarities) * ~splits).sum(axis=1)
    cross_weights = ((splits @ weights) * ~splits).sum(axis=1)
    within = (weighted_similarities.sum() - 2 * cross_sums) / np.maximum(weights.sum() - 2 * cross_weights, 1e-9)
    ratios = cross_sums / np.maximum(cross_weights, 1e-9) / np.maximum(within, _MIN_WITHIN_SIMILARITY)
    upper_bounds = ratios + limit.uncertainty * np.sqrt(1 / (splits @ seconds) + 1 / (~splits @ seconds))
    upper_bounds[(splits.sum(axis=1) == 1) | ((~splits).sum(axis=1) == 1)] += limit.single_segment_uncertainty
    upper_bounds[cross_weights == 0] = np.inf
    return splits[upper_bounds.argmin()] if upper_bounds.min() < limit.min_ratio else None


def _propose_splits(segments: Sequence[_Segment], similarities: Doubles) -> Bools:
    """Return (splits, segments): each take against the rest, then each cut in time and along the principal axis."""
    take_indices = np.array([segment.take_index for segment in segments])
    centered = similarities - similarities.mean(axis=0) - similarities.mean(axis=1)[:, None] + similarities.mean()
    principal_ranks = np.linalg.eigh(centered)[1][:, -1].argsort().argsort()
    cuts = np.arange(1, len(segments))[:, None]
    splits = np.concatenate(
        [np.unique(take_indices)[:, None] == take_indices, np.arange(len(segments)) < cuts, principal_ranks < cuts]
    )
    return np.asarray(splits[~splits.all(axis=1)])


def _describe_split(segments: Sequence[_Segment], is_selected: Bools, labels: Sequence[str]) -> str:
    """Assign each take to the side with most of its speech, and name the side with fewer takes, or the later one."""
    take_indices, rows = np.unique([segment.take_index for segment in segments], return_inverse=True)
    seconds = np.array([segment.speech_seconds for segment in segments])
    side_seconds = np.stack([np.bincount(rows, seconds * is_selected), np.bincount(rows, seconds * ~is_selected)])
    sides = side_seconds.argmax(axis=0)
    is_other = sides != sides[0]
    if not is_other.any():
        label = labels[take_indices[side_seconds.min(axis=0).argmax()]]
        return f"{label} contains more than one speaker: record one person alone"
    if is_other.mean() > 0.5:
        is_other = ~is_other
    return (
        f"the speaker in {join_labels(labels[index] for index in take_indices[is_other])} differs from the speaker in "
        f"{join_labels(labels[index] for index in take_indices[~is_other])}: "
        "enroll one person in each profile, on one microphone"
    )
