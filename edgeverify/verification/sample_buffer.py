"""A ring buffer of the most recent samples, for stages that need the audio of a span."""

import numpy as np

from edgeverify.common.arrays import Floats


class SampleBuffer:
    """Holds the last `capacity` samples of a stream. `sample_count` is the number appended so far."""

    def __init__(self, capacity: int) -> None:
        self.sample_count = 0
        self._samples = np.zeros(capacity, np.float32)

    def append_samples(self, samples: Floats) -> None:
        """Append at most `capacity` samples."""
        offset = self.sample_count % len(self._samples)
        head = samples[: len(self._samples) - offset]
        self._samples[offset : offset + len(head)] = head
        self._samples[: len(samples) - len(head)] = samples[len(head) :]
        self.sample_count += len(samples)

    def read_samples(self, span: slice) -> Floats:
        """Return a copy of the stream from index `span.start` to `span.stop`, or to the last appended sample."""
        if span.start < self.sample_count - len(self._samples):
            raise ValueError(f"{span} must start within the last {len(self._samples)} of {self.sample_count} samples")
        return self._samples.take(np.arange(span.start, min(span.stop, self.sample_count)), mode="wrap")
