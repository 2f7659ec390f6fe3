import msgspec
import numpy as np
import pytest

from edgeverify.model.fingerprints import FRAME_BYTES, FRAMES_PER_SECOND, MAX_HISTORY_FRAMES, FingerprintHistory
from edgeverify.verification.replay_score import REPLAY_CONFIGS


def create_fingerprint(value, frame_count):
    return np.full((FRAME_BYTES, frame_count), value, np.uint8)


def test_oldest_utterances_are_evicted_but_current_takes_are_not():
    history = FingerprintHistory().append_fingerprints([(create_fingerprint(9, 5), "take")])
    for value in (1, 2, 3):
        history = history.append_fingerprints([(create_fingerprint(value, MAX_HISTORY_FRAMES // 2), None)])
    assert (np.unique(history.frames).tolist(), history.frames.shape[1]) == ([2, 3, 9], MAX_HISTORY_FRAMES + 5)
    history = history.retain_take_ids(["other"]).append_fingerprints([(create_fingerprint(4, 5), "other")])
    assert (np.unique(history.frames).tolist(), history.take_ids) == ([2, 3, 4], {"other"})


def test_bound_covers_90_days_of_four_entries_and_15_megabytes_for_five_profiles():
    entry_seconds = (REPLAY_CONFIGS["phrase"].max_stored_hops + 1.5 * REPLAY_CONFIGS["challenge"].max_stored_hops) / 100
    assert 90 * 4 * entry_seconds * FRAMES_PER_SECOND <= MAX_HISTORY_FRAMES
    assert 5 * MAX_HISTORY_FRAMES * FRAME_BYTES < 15e6


def test_serialization_round_trip_and_detection_of_any_damage():
    frames = np.random.default_rng(0).integers(0, 256, (FRAME_BYTES, 7), np.uint8)
    history = FingerprintHistory().append_fingerprints([(frames[:, :3], "take"), (frames[:, 3:], None)])
    data = history.to_bytes()
    restored = FingerprintHistory.from_bytes(data)
    assert restored.entries == ((3, "take"), (4, None))
    assert np.array_equal(restored.frames, frames)
    assert FingerprintHistory.from_bytes(FingerprintHistory().to_bytes()).entries == ()
    truncations = [data[:index] for index in range(len(data))]
    bit_flips = [data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :] for index in range(len(data))]
    later_format = msgspec.msgpack.encode(msgspec.msgpack.decode(data) | {"format": 2})
    for damaged in [*truncations, *bit_flips, later_format]:
        with pytest.raises(ValueError):
            FingerprintHistory.from_bytes(damaged)
