"""Replay detection: refuses an utterance that copies an enrollment take or an earlier utterance."""

import hashlib
import threading
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from edgeverify.common.arguments import collect_items, validate_type
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.features.fingerprint import FineSpectrogram, compute_fine_spectrogram
from edgeverify.model.fingerprints import Fingerprint, FingerprintHistory
from edgeverify.schema.modes import Mode
from edgeverify.schema.takes import Take
from edgeverify.verification.replay_score import REPLAY_CONFIGS, compute_replay_score, extract_fingerprint

_TAKE_PIECE_SAMPLES = 8 * SAMPLE_RATE  # a whole number of frames


class ReplayDetector(Protocol):
    """What a `Verifier` requires of its `replay_history`."""

    def check_utterance(self, name: str, mode: Mode, samples: Floats, is_accepted: bool) -> bool:
        """Return whether `samples`, attributed to the profile `name`, are a replay. If not, they may be stored.

        `is_accepted` is whether the utterance passed the speaker and text checks.
        """


class ReplayHistory:
    """The fingerprints of each profile's speech, in memory. Any number of verifiers and threads may share it."""

    def __init__(self) -> None:
        self._mutex = threading.RLock()
        self._histories: dict[str, FingerprintHistory] = {}

    def add_takes(self, name: str, takes: Iterable[Take]) -> None:
        """Make `takes` the enrollment takes of `name`, which are never evicted. Earlier ones become evictable."""
        takes = collect_items("takes", takes, Take, "a Take")
        samples_by_id = {hashlib.sha256(take.samples).hexdigest(): take.samples for take in takes}
        with self._mutex:
            history = self._get_history(name).retain_take_ids(samples_by_id)
            new_ids = [take_id for take_id in samples_by_id if take_id not in history.take_ids]
            fingerprints = [(compute_take_fingerprint(samples_by_id[take_id]), take_id) for take_id in new_ids]
            self._histories[name] = history.append_fingerprints(fingerprints)

    def export_profile(self, name: str) -> bytes:
        """Return the fingerprints of `name`, for `import_profile`."""
        return self._get_history(name).to_bytes()

    def import_profile(self, name: str, data: bytes) -> None:
        """Replace the fingerprints of `name` with the result of `export_profile`."""
        validate_type("name", name, str, "a string")
        validate_type("data", data, bytes | bytearray | memoryview, "the bytes from export_profile")
        try:
            history = FingerprintHistory.from_bytes(data)
        except ValueError as error:
            raise EdgeVerifyError(
                f"the replay history of {name!r} is corrupt ({error}): start a new one with add_takes"
            ) from None
        with self._mutex:
            self._histories[name] = history

    def remove_profile(self, name: str) -> None:
        """Discard the fingerprints of `name`, if there are any."""
        validate_type("name", name, str, "a string")
        with self._mutex:
            self._histories.pop(name, None)

    def check_utterance(self, name: str, mode: Mode, samples: Floats, is_accepted: bool = True) -> bool:
        """Return `is_replay`, and store an utterance that is not one, whether or not it `is_accepted`."""
        spectrogram = compute_fine_spectrogram(samples)
        with self._mutex:
            if self._matches_history(name, mode, spectrogram):
                return True
            fingerprint = extract_fingerprint(spectrogram, mode)
            del spectrogram  # lowers the peak memory, since adding copies the history
            self._add_fingerprint(name, fingerprint)
            return False

    def is_replay(self, name: str, mode: Mode, samples: Floats) -> bool:
        """Return whether 16 kHz `samples` copy earlier speech of `name`, without storing them."""
        return self._matches_history(name, mode, compute_fine_spectrogram(samples))

    def add_utterance(self, name: str, mode: Mode, samples: Floats) -> None:
        """Store the fingerprint of 16 kHz `samples` without checking them."""
        fingerprint = extract_fingerprint(compute_fine_spectrogram(samples), mode)
        with self._mutex:
            self._add_fingerprint(name, fingerprint)

    def _get_history(self, name: str) -> FingerprintHistory:
        validate_type("name", name, str, "a string")
        return self._histories.get(name) or FingerprintHistory()

    def _matches_history(self, name: str, mode: Mode, spectrogram: FineSpectrogram) -> bool:
        return compute_replay_score(spectrogram, mode, self._get_history(name).frames) >= REPLAY_CONFIGS[mode].threshold

    def _add_fingerprint(self, name: str, fingerprint: Fingerprint) -> None:
        self._histories[name] = self._get_history(name).append_fingerprints([(fingerprint, None)])


def compute_take_fingerprint(samples: Floats) -> Fingerprint:
    """Return the fingerprint of all of `samples`, analyzed in pieces so that a long take needs little memory."""
    pieces = np.split(samples, range(_TAKE_PIECE_SAMPLES, len(samples), _TAKE_PIECE_SAMPLES))
    # The last sample is dropped, since a frame centered on the end of a piece would repeat the start of the next.
    return np.concatenate([extract_fingerprint(compute_fine_spectrogram(piece[:-1])) for piece in pieces], axis=1)
