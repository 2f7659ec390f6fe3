"""Print, as JSON, the CPU seconds that sherpa-onnx takes to identify the speakers in a recording.

Usage: time_sherpa_onnx.py MODEL.onnx SPEECH.npy, in an environment with sherpa-onnx and silero-vad.
"""

import json
import os
import sys
import time
from importlib.metadata import distribution

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import sherpa_onnx

SAMPLE_RATE = 16000
SEGMENT_SECONDS = 3  # without a VAD
PROFILE_COUNT = 5


def split_by_vad(vad, window_size, speech):
    for start in range(0, len(speech), window_size):
        vad.accept_waveform(speech[start : start + window_size])
        while not vad.empty():
            yield vad.front.samples
            vad.pop()


def measure_cpu_seconds(extractor, manager, segments):
    start_time = time.process_time()
    for segment in segments:
        stream = extractor.create_stream()
        stream.accept_waveform(SAMPLE_RATE, segment)
        stream.input_finished()
        manager.search(extractor.compute(stream), threshold=0.6)
    return time.process_time() - start_time


def main():
    model_path, speech_path = sys.argv[1:]
    speech = np.load(speech_path)
    extractor = sherpa_onnx.SpeakerEmbeddingExtractor(sherpa_onnx.SpeakerEmbeddingExtractorConfig(model_path, 1))
    manager = sherpa_onnx.SpeakerEmbeddingManager(extractor.dim)
    for index, embedding in enumerate(np.random.default_rng(0).normal(size=(PROFILE_COUNT, extractor.dim))):
        manager.add(str(index), embedding.tolist())  # the values do not affect the time
    config = sherpa_onnx.VadModelConfig(sample_rate=SAMPLE_RATE, num_threads=1)
    config.silero_vad.model = str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx"))
    vad = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=100)

    segments = np.array_split(speech, len(speech) // (SEGMENT_SECONDS * SAMPLE_RATE))
    measure_cpu_seconds(extractor, manager, segments[:1])  # excludes the first call's initialization
    seconds = {
        "with VAD": measure_cpu_seconds(extractor, manager, split_by_vad(vad, config.silero_vad.window_size, speech)),
        "without VAD": measure_cpu_seconds(extractor, manager, segments),
    }
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
