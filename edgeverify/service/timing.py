"""Times the second pass on this machine, for `bench` and `doctor`."""

import time

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.model.extractor import SpeakerEmbeddingExtractor

SECOND_PASS_SPEECH_SECONDS = 3  # about one answer


def measure_second_pass_seconds(extractor: SpeakerEmbeddingExtractor, speech: Floats) -> float:
    """Return the wall time of one embedding of `speech`, cut or repeated to `SECOND_PASS_SPEECH_SECONDS`."""
    samples = np.resize(speech, SECOND_PASS_SPEECH_SECONDS * SAMPLE_RATE)
    extractor.extract_embedding(samples)  # the first call allocates buffers
    start_time = time.perf_counter()
    extractor.extract_embedding(samples)
    return time.perf_counter() - start_time
