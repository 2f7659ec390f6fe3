"""Searches a fingerprint history for a segment of an utterance, at every position and several playback speeds.

The similarity is the sum of the stored signs times the segment's weights, divided by the norm of the weights, so that
its spread by chance is the same however many cells noise leaves. A coarse pass compares the signs of the most salient
cells with the whole history, and its best positions are scored with all the weights.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Doubles, Floats, Ints
from edgeverify.features.fingerprint import FRAME_HOPS, STORED_BINS, FineSpectrogram, compute_scaled_bins, pack_cells
from edgeverify.kernels.jit import kernel
from edgeverify.kernels.simd import (
    accumulate_bit_distances,
    convert_to_float,
    copy_elements,
    create_zeros,
    load_vector,
    store_vector,
)
from edgeverify.model.fingerprints import FRAME_BYTES, Fingerprint

_Bytes = NDArray[np.uint8]
_Shorts = NDArray[np.int16]
_SALIENT_FRACTION = 0.1
_PRIOR_CELL_COUNT = 20  # shrinks the similarity of a segment that has few cells above the noise
_GROUP_BYTES = 31  # the most bytes whose distance fits in a uint8
_LANE_COUNT = 128
_TILE_POSITIONS = 8 * _LANE_COUNT  # keeps a tile of the history in the L1 cache
_BLOCK_POSITIONS = 32
_MIN_PEAK_DISTANCE = 8  # in frames
_REFINED_SHIFTS = np.arange(-1, 2)
_REFINED_LANE_COUNT = 64
_CANDIDATE_COUNT = _REFINED_LANE_COUNT // len(_REFINED_SHIFTS)
_PADDING_BYTE = 0b01010101  # uncorrelated with any segment


class SearchConfig(NamedTuple):
    """The playback speeds to search. The cost is proportional to their number and to `coarse_bytes_per_frame`."""

    speeds: Doubles
    coarse_bytes_per_frame: float


class _Patterns(NamedTuple):
    """The most salient bytes of a segment as it would be stored. Arrays have shape (patterns, bytes)."""

    signs: _Bytes
    masks: _Bytes
    rows: Ints  # with `frames`, the index of each byte in the segment's fingerprint
    frames: Ints
    frame_count: int


def search_segment(segment: FineSpectrogram, history_frames: Fingerprint, config: SearchConfig) -> Floats:
    """Return the similarities of `segment` to its best matches, with shape (speeds, matches)."""
    hops = _map_frames_to_hops(len(segment.weights), config.speeds)
    segment = FineSpectrogram._make(np.append(cells, np.zeros_like(cells[:1]), axis=0) for cells in segment)
    # numba compiles a kernel again for each combination of array flags.
    history_frames = np.ascontiguousarray(history_frames).view()
    history_frames.flags.writeable = False
    patterns = _create_patterns(segment, hops, config)
    candidates = _find_peaks(_compute_coarse_similarities(patterns, history_frames)) - patterns.frame_count
    return _score_candidates(segment.weights, hops, history_frames, config.speeds, candidates)


def _map_frames_to_hops(hop_count: int, speeds: Doubles) -> Ints:
    """Return the hop of each stored frame, or `hop_count` for none, with shape (speeds, FRAME_HOPS phases, frames)."""
    # The center is the origin of time scaling, so that a match has the same position at every speed.
    center = hop_count / 2
    stored_hops = np.arange(FRAME_HOPS)[:, None] + np.arange(0, hop_count, FRAME_HOPS) - center
    hops = np.floor(stored_hops / speeds[:, None, None] + center + 0.5).astype(np.intp)
    return np.where((hops < 0) | (hops > hop_count), hop_count, hops)


def _create_patterns(segment: FineSpectrogram, hops: Ints, config: SearchConfig) -> _Patterns:
    # Adjacent speeds are similar enough to skip every other one, and to share the phases between the rest.
    speeds = config.speeds[::2]
    hops = hops[::2]
    speed_count, _, frame_count = hops.shape
    pattern_indices = np.arange(max(speed_count, FRAME_HOPS))
    speed_indices = pattern_indices % speed_count
    rows = speed_indices[:, None, None] * FRAME_BYTES + np.arange(FRAME_BYTES)[:, None]
    byte_indices = rows * len(segment.salience) + hops[speed_indices, pattern_indices % FRAME_HOPS, None]
    byte_indices = byte_indices.reshape(len(pattern_indices), -1)
    ranked_salience = np.sort(segment.salience[:, STORED_BINS], axis=None)
    is_salient = segment.salience > ranked_salience[int((1 - _SALIENT_FRACTION) * len(ranked_salience))]
    signs, masks = (pack_cells(cells, speeds) for cells in (segment.is_positive, is_salient))
    byte_count = _GROUP_BYTES * math.ceil(config.coarse_bytes_per_frame * frame_count / _GROUP_BYTES)
    selected = np.argsort(np.bitwise_count(masks.take(byte_indices)), axis=1, kind="stable")[:, -byte_count:]
    byte_indices = np.take_along_axis(byte_indices, selected, axis=1)
    selected_rows, selected_frames = np.divmod(selected, frame_count)
    return _Patterns(signs.take(byte_indices), masks.take(byte_indices), selected_rows, selected_frames, frame_count)


def _compute_coarse_similarities(patterns: _Patterns, history_frames: Fingerprint) -> _Shorts:
    """Return the similarity at each position. Position n starts at frame `n - patterns.frame_count` of the history."""
    tile = np.empty((FRAME_BYTES, _TILE_POSITIONS + patterns.frame_count), np.uint8)
    tile_count = math.ceil((history_frames.shape[1] + patterns.frame_count) / _TILE_POSITIONS)
    similarities = np.zeros((tile_count, _TILE_POSITIONS), np.int16)
    addresses = patterns.rows * tile.shape[1] + patterns.frames
    cell_counts = np.bitwise_count(patterns.masks).sum(axis=1, dtype=np.int16)
    buffers = tile, np.empty(_TILE_POSITIONS, np.uint8), np.empty(_TILE_POSITIONS, np.int16)
    _scan_history(history_frames, addresses, patterns.signs, patterns.masks, cell_counts, *buffers, similarities)
    return similarities.ravel()


def _find_peaks(similarities: _Shorts) -> Ints:
    """Return the positions of the highest peaks, at most one in each block of `_BLOCK_POSITIONS`."""
    blocks = similarities.reshape(-1, _BLOCK_POSITIONS)
    peaks = blocks.argmax(axis=1) + _BLOCK_POSITIONS * np.arange(len(blocks))
    # A match on the boundary of two blocks would otherwise be its own runner-up.
    pairs = np.flatnonzero(np.diff(peaks) < _MIN_PEAK_DISTANCE)
    peaks = np.delete(peaks, pairs + (similarities[peaks[pairs]] > similarities[peaks[pairs + 1]]))
    return np.asarray(peaks[np.argsort(similarities[peaks], kind="stable")[-_CANDIDATE_COUNT:]])


def _score_candidates(
    weights: Floats, hops: Ints, history_frames: Fingerprint, speeds: Doubles, candidates: Ints
) -> Floats:
    """Return the similarities around each of `candidates`, with shape (speeds, candidates)."""
    positions = (candidates[:, None] + _REFINED_SHIFTS).ravel()
    sums = np.zeros((len(speeds), FRAME_HOPS, _REFINED_LANE_COUNT), np.float32)
    buffers = np.zeros(_REFINED_LANE_COUNT, np.uint8), np.empty((len(STORED_BINS), _REFINED_LANE_COUNT), np.int8)
    _correlate_weights(weights, hops, compute_scaled_bins(speeds), history_frames, positions, *buffers, sums)
    best_sums = sums.max(axis=1)[:, : len(positions)].reshape(len(speeds), len(candidates), -1).max(axis=2)
    squares = np.square(weights[:, STORED_BINS], dtype=np.float64)
    if not (energy := squares.sum()):
        return np.zeros_like(best_sums)
    variance = energy / FRAME_HOPS + _PRIOR_CELL_COUNT * np.square(squares).sum() / energy
    return np.asarray(best_sums / math.sqrt(variance))


@kernel
def _scan_history(
    history_frames: Fingerprint,
    addresses: Ints,
    signs: _Bytes,
    masks: _Bytes,
    cell_counts: _Shorts,
    tile: _Bytes,
    group_distances: _Bytes,
    sums: _Shorts,
    similarities: _Shorts,
) -> None:
    """Raise `similarities[tile, position]` to the most agreeing minus disagreeing bits of any pattern.

    Byte n of a pattern is compared with the flat index `addresses[pattern, n] + position` of `tile`.
    """
    pattern_count, byte_count = masks.shape
    for tile_index in range(len(similarities)):
        first_frame = (tile_index + 1) * _TILE_POSITIONS - tile.shape[1]
        start = max(first_frame, 0)
        count = min(first_frame + tile.shape[1], history_frames.shape[1]) - start
        for row in range(FRAME_BYTES):
            tile[row, :] = _PADDING_BYTE
            if count > 0:
                copy_elements(tile[row], start - first_frame, history_frames[row], start, count)
        best = similarities[tile_index]
        for pattern in range(pattern_count):
            sums[:] = cell_counts[pattern]
            for group_start in range(0, byte_count, _GROUP_BYTES):
                for lane_offset in range(0, _TILE_POSITIONS, _LANE_COUNT):
                    distances = create_zeros(np.uint8, _LANE_COUNT)
                    for index in range(group_start, min(group_start + _GROUP_BYTES, byte_count)):
                        vector = load_vector(tile, addresses[pattern, index] + lane_offset, _LANE_COUNT)
                        distances = accumulate_bit_distances(
                            distances, vector, signs[pattern, index], masks[pattern, index]
                        )
                    store_vector(group_distances, lane_offset, distances)
                for position in range(_TILE_POSITIONS):
                    sums[position] -= 2 * group_distances[position]
            for position in range(_TILE_POSITIONS):
                best[position] = max(best[position], sums[position])


@kernel
def _correlate_weights(
    weights: Floats,
    hops: Ints,
    bins: Ints,
    history_frames: Fingerprint,
    positions: Ints,
    lane_bytes: _Bytes,
    lane_signs: NDArray[np.int8],
    sums: Floats,
) -> None:
    """Add to `sums[speed, phase, n]` the weights times the stored signs that start at frame `positions[n]`."""
    for frame in range(hops.shape[2]):
        for row in range(FRAME_BYTES):
            for lane in range(len(positions)):
                index = positions[lane] + frame
                lane_bytes[lane] = history_frames[row, index] if 0 <= index < history_frames.shape[1] else _PADDING_BYTE
            for bit in range(8):
                bin_signs = lane_signs[8 * row + bit]
                bit_mask = np.uint8(128 >> bit)
                for lane in range(_REFINED_LANE_COUNT):
                    bin_signs[lane] = 1 if lane_bytes[lane] & bit_mask else -1
        for speed in range(len(hops)):
            for phase in range(FRAME_HOPS):
                hop_weights = weights[hops[speed, phase, frame]]
                lane_sums = load_vector(sums[speed, phase], 0, _REFINED_LANE_COUNT)
                for stored_bin in range(len(lane_signs)):
                    weight = hop_weights[bins[speed, stored_bin]]
                    if weight != 0:
                        signs = load_vector(lane_signs, stored_bin * _REFINED_LANE_COUNT, _REFINED_LANE_COUNT)
                        lane_sums += convert_to_float(signs) * weight
                store_vector(sums[speed, phase], 0, lane_sums)
