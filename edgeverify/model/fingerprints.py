"""The fingerprints that one profile's speech has left. They do not depend on a model."""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

FRAME_BYTES = 24  # one bit for each frequency bin
FRAMES_PER_SECOND = 50
MAX_HISTORY_FRAMES = 40 * 60 * FRAMES_PER_SECOND  # not counting the current enrollment takes

_EMPTY_BINARY = b"\xc4\x00"  # in MessagePack
_BINARY_32_TYPE = b"\xc6"

Fingerprint = NDArray[np.uint8]  # (FRAME_BYTES, frames), so that a search reads consecutive frames


class HistoryEntry(NamedTuple):
    """One utterance of a `FingerprintHistory`."""

    frame_count: Annotated[int, msgspec.Meta(gt=0)]
    take_id: str | None  # identifies a current enrollment take, which is never evicted


class _StoredHistory(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]  # also covers the analysis in `features.fingerprint`
    entries: tuple[HistoryEntry, ...]
    checksum: int
    frames: memoryview  # last, for `to_bytes`


@dataclass(frozen=True, eq=False)
class FingerprintHistory:
    """An immutable queue of fingerprints, oldest first. `frames` is their concatenation."""

    entries: tuple[HistoryEntry, ...] = ()
    frames: Fingerprint = field(default_factory=lambda: np.zeros((FRAME_BYTES, 0), np.uint8))

    @property
    def take_ids(self) -> set[str]:
        return {entry.take_id for entry in self.entries if entry.take_id is not None}

    def to_bytes(self) -> bytes:
        """Serialize the history as MessagePack, with a format version and a checksum."""
        frames = self.frames.ravel().data
        # The encoder would allocate 1.5 times the size of `frames`, so they replace an empty last field instead.
        stored = _StoredHistory(1, self.entries, _compute_checksum(self.entries, frames), memoryview(b""))
        header = msgspec.msgpack.encode(stored).removesuffix(_EMPTY_BINARY)
        return b"".join([header, _BINARY_32_TYPE, len(frames).to_bytes(4), frames])

    @classmethod
    def from_bytes(cls, data: bytes) -> "FingerprintHistory":
        """Invert `to_bytes`. Raises ValueError if `data` is corrupt or has another format."""
        stored = msgspec.msgpack.decode(data, type=_StoredHistory)
        if stored.checksum != _compute_checksum(stored.entries, stored.frames):
            raise ValueError("the checksum does not match")
        frame_count = sum(entry.frame_count for entry in stored.entries)
        return cls(stored.entries, np.frombuffer(stored.frames, np.uint8).reshape(FRAME_BYTES, frame_count))

    def append_fingerprints(self, fingerprints: Sequence[tuple[Fingerprint, str | None]]) -> "FingerprintHistory":
        """Return the history extended by (fingerprint, take ID) pairs, evicting beyond `MAX_HISTORY_FRAMES`."""
        entries = [*self.entries, *(HistoryEntry(frames.shape[1], take_id) for frames, take_id in fingerprints)]
        excess_frames = sum(entry.frame_count for entry in entries if entry.take_id is None) - MAX_HISTORY_FRAMES
        kept_entries = []
        kept_arrays = []
        index = start = 0
        while excess_frames > 0 and index < len(self.entries):
            entry = entries[index]
            if entry.take_id is None:
                excess_frames -= entry.frame_count
            else:
                kept_entries.append(entry)
                kept_arrays.append(self.frames[:, start : start + entry.frame_count])
            index += 1
            start += entry.frame_count
        kept_entries += entries[index:]
        kept_arrays += [self.frames[:, start:], *(frames for frames, _ in fingerprints)]
        frames = np.empty((FRAME_BYTES, sum(array.shape[1] for array in kept_arrays)), np.uint8)
        return FingerprintHistory(tuple(kept_entries), np.concatenate(kept_arrays, axis=1, out=frames))

    def retain_take_ids(self, take_ids: Collection[str]) -> "FingerprintHistory":
        """Return the history in which each take that is not in `take_ids` has become an evictable utterance."""
        entries = (entry if entry.take_id in take_ids else entry._replace(take_id=None) for entry in self.entries)
        return FingerprintHistory(tuple(entries), self.frames)


def _compute_checksum(entries: Sequence[HistoryEntry], frames: memoryview) -> int:
    return zlib.crc32(frames, zlib.crc32(msgspec.msgpack.encode(entries)))
