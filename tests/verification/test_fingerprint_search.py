import numpy as np
import pytest

from edgeverify.features.fingerprint import FRAME_HOPS, STORED_BINS, FineSpectrogram, pack_cells
from edgeverify.model.fingerprints import FRAME_BYTES
from edgeverify.verification.fingerprint_search import SearchConfig, search_segment

CONFIG = SearchConfig(speeds=np.ones(1), coarse_bytes_per_frame=3)
HISTORY_FRAMES = 3000
SEGMENT_FRAMES = 20


@pytest.fixture(scope="module")
def segment():
    """Random cells with equal weights. Each lasts two frames, so that a match spans adjacent positions."""
    rng = np.random.default_rng(0)
    weights = rng.choice(np.float32([-1, 1]), (SEGMENT_FRAMES // 2, 456)).repeat(2 * FRAME_HOPS, axis=0)
    return FineSpectrogram(weights > 0, rng.random(weights.shape, np.float32), weights)


def search_copy(segment, first_frame):
    """Return the sorted similarities to a random history with the part of `segment` that fits at `first_frame`."""
    frames = np.random.default_rng(1).integers(0, 256, (FRAME_BYTES, HISTORY_FRAMES + 2 * SEGMENT_FRAMES), np.uint8)
    frames[:, SEGMENT_FRAMES + first_frame :][:, :SEGMENT_FRAMES] = pack_cells(segment.is_positive[::FRAME_HOPS])
    return np.sort(search_segment(segment, frames[:, SEGMENT_FRAMES:-SEGMENT_FRAMES], CONFIG)[0])


def test_exact_copy_matches_once_at_every_position(segment):
    expected = np.sqrt(SEGMENT_FRAMES * len(STORED_BINS))
    for first_frame in [0, *range(980, 1030), HISTORY_FRAMES - SEGMENT_FRAMES]:  # crosses a block and a tile
        *_, runner_up, best = search_copy(segment, first_frame)
        assert best == pytest.approx(expected, rel=0.01), first_frame
        assert runner_up < 6, first_frame


@pytest.mark.parametrize("first_frame", [-SEGMENT_FRAMES // 2, HISTORY_FRAMES - SEGMENT_FRAMES // 2])
def test_copy_that_overlaps_an_end_of_the_history_matches_in_proportion(segment, first_frame):
    assert search_copy(segment, first_frame)[-1] == pytest.approx(search_copy(segment, 0)[-1] / 2, rel=0.1)


def test_segment_without_weights_matches_nothing(segment):
    assert not search_copy(segment._replace(weights=0 * segment.weights), 0).any()
