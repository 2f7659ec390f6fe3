"""run_with_prompts.py with inference slowed `SLOWDOWN` times.

Creating the file `CONFIG.burst` adds an attempt's worst case to the next `Verifier.feed`: five calls on 8 s of audio.
Its start and end are logged as events.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np

from edgeverify.backends.onnx_extractor import OnnxEmbeddingExtractor
from edgeverify.daemon import controller

SLOWDOWN = 15
CPU_SECONDS_PER_SAMPLE = 0.024 / 16000  # measured on one x86 core; a constant keeps the test independent of the host

extract_embedding = OnnxEmbeddingExtractor.extract_embedding
burst_path = Path(sys.argv[1]).with_suffix(".burst")


def extract_embedding_slowly(self, samples):
    end_time = time.monotonic() + SLOWDOWN * CPU_SECONDS_PER_SAMPLE * len(samples)
    embedding = extract_embedding(self, samples)
    time.sleep(max(end_time - time.monotonic(), 0))
    return embedding


def log_event(event_type):
    sys.stdout.write(json.dumps({"event": event_type}) + "\n")
    sys.stdout.flush()


class BurstVerifier(controller.Verifier):
    def __init__(self, model, *arguments, **options):
        super().__init__(model, *arguments, **options)
        self.burst_extractor = model.second_pass

    def feed(self, samples):
        if burst_path.exists():
            burst_path.unlink()
            log_event("burst-started")
            for _ in range(5):
                self.burst_extractor.extract_embedding(np.random.default_rng(0).random(8 * 16000, np.float32))
            log_event("burst-ended")
        return super().feed(samples)


OnnxEmbeddingExtractor.extract_embedding = extract_embedding_slowly
controller.Verifier = BurstVerifier
runpy.run_path(str(Path(__file__).with_name("run_with_prompts.py")), run_name="__main__")
