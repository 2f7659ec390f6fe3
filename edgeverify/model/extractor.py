"""The interface of the second pass's speaker embedding model."""

from typing import Protocol

from edgeverify.common.arrays import Floats


class SpeakerEmbeddingExtractor(Protocol):
    """Maps an utterance to a speaker embedding. Implementations are thread-safe, and compute on the calling thread."""

    @property
    def dimension(self) -> int:
        """The length of an embedding."""

    @property
    def min_sample_count(self) -> int:
        """The length of the shortest input that `extract_embedding` accepts."""

    def extract_embedding(self, samples: Floats) -> Floats:
        """Return the unit-length float32 embedding, of shape (`dimension`,).

        Args:
            samples: 16 kHz mono audio, at any gain and DC offset.

        Raises:
            ValueError: `samples` is not one-dimensional, is not finite, or is shorter than `min_sample_count`.
        """
