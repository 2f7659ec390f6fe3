"""Runs the daemon's second-pass inference on one worker thread, so that the audio loop stays responsive."""

import concurrent.futures
import threading
import time
from collections.abc import Callable

from edgeverify.common.arrays import Floats
from edgeverify.model.extractor import SpeakerEmbeddingExtractor

WAIT_INTERVAL_SECONDS = 0.1


class InferenceWorker:
    """A `SpeakerEmbeddingExtractor` that serializes calls to `extractor`, which bounds memory for any client count.

    A call from `priority_thread` waits for at most one other call. Until its result is ready, that thread runs
    `on_wait(elapsed_seconds)` every `WAIT_INTERVAL_SECONDS`, and an exception from `on_wait` ends the wait.
    """

    def __init__(self, extractor: SpeakerEmbeddingExtractor, on_wait: Callable[[float], None]) -> None:
        self.dimension = extractor.dimension
        self.min_sample_count = extractor.min_sample_count
        self.priority_thread: threading.Thread | None = None
        self._extractor = extractor
        self._on_wait = on_wait
        self._executor = concurrent.futures.ThreadPoolExecutor(max_workers=1)
        self._other_threads_mutex = threading.Lock()

    def extract_embedding(self, samples: Floats) -> Floats:
        """See `SpeakerEmbeddingExtractor.extract_embedding`."""
        if threading.current_thread() is not self.priority_thread:
            with self._other_threads_mutex:
                return self._executor.submit(self._extractor.extract_embedding, samples).result()
        start_time = time.monotonic()
        future = self._executor.submit(self._extractor.extract_embedding, samples)
        while not future.done():
            self._on_wait(time.monotonic() - start_time)
            concurrent.futures.wait([future], WAIT_INTERVAL_SECONDS)
        return future.result()
