"""Measure the CPU time of each call of the Python interface, on a small and a large input.

python_interface.py CORPUS MODEL...
"""

import sys
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import soxr
from corpus import list_sessions_by_speaker, read_sessions

import edgeverify as ev
from edgeverify.common.constants import SAMPLE_RATE

PCM_RATE = 48_000
PCM_BLOCK_BYTES = 2 * PCM_RATE // 50  # 20 ms
ROUND_COUNT = 3
STORED_PROFILE_COUNT = 20


def feed_pcm(model, voiceprint, pcm):
    verifier = ev.Verifier(model, [voiceprint], sample_rate=PCM_RATE)
    for offset in range(0, len(pcm), PCM_BLOCK_BYTES):
        verifier.feed(pcm[offset : offset + PCM_BLOCK_BYTES])
    verifier.finish()


def generate_calls(model, speech, state_directory):
    """Yield (label, call). `speech` is one speaker's 16 kHz audio, of at least a minute."""
    clip = speech[-3 * SAMPLE_RATE :]
    for seconds in (20, 120):
        takes = [ev.Take(speech[: 20 * SAMPLE_RATE])] * (seconds // 20)
        voiceprint = ev.enroll(model, "ada", takes)
        yield f"`enroll` | {seconds} s", partial(ev.enroll, model, "ada", takes)
        for include_takes in (True, False):
            data = ev.export_voiceprint(voiceprint, include_takes=include_takes)
            label = f"{seconds} s, {'with' if include_takes else 'without'} takes, {len(data) / 1e6:.2f} MB"
            yield (
                f"`export_voiceprint` | {label}",
                partial(ev.export_voiceprint, voiceprint, include_takes=include_takes),
            )
            yield f"`import_voiceprint` | {label}", partial(ev.import_voiceprint, model, data)
    for seconds in (3, 60):
        samples = speech[-seconds * SAMPLE_RATE :]
        pcm = (soxr.resample(samples, SAMPLE_RATE, PCM_RATE) * 2**14).astype("<i2").tobytes()
        yield f"`Take` | {seconds} s of 48 kHz PCM", partial(ev.Take, pcm, sample_rate=PCM_RATE)
        yield f"`Verifier` | {seconds} s of 48 kHz PCM", partial(feed_pcm, model, voiceprint, pcm)
        yield f"`extract_embedding` | {seconds} s", partial(ev.extract_embedding, model, samples)
        yield f"`identify` | {seconds} s, 1 profile", partial(ev.identify, model, [voiceprint], samples)
    for count in (100, 1000):
        voiceprints = [replace(voiceprint, name=str(index)) for index in range(count)]
        yield f"`identify` | 3 s, {count} profiles", partial(ev.identify, model, voiceprints, clip)
    store = ev.SpeakerStore(state_directory, model)
    takes = [ev.Take(speech[: 20 * SAMPLE_RATE])]
    for count in range(1, STORED_PROFILE_COUNT + 1):
        store.enroll(str(count), takes)
        if count in (1, STORED_PROFILE_COUNT):
            yield f"`SpeakerStore.enroll` | 20 s, {count} stored", partial(store.enroll, "1", takes, "replace")
            yield f"`SpeakerStore.identify` | 3 s, {count} stored", partial(store.identify, clip)


def main():
    corpus_directory, *model_names = sys.argv[1:]
    speech = read_sessions(list_sessions_by_speaker(Path(corpus_directory))[0], 60)
    for model_name in model_names:
        print(f"| Call | Input | Milliseconds with {model_name} |")
        with tempfile.TemporaryDirectory() as directory:
            for label, call in generate_calls(ev.load_model(model_name), speech, Path(directory)):
                seconds = min(timeit.repeat(call, timer=time.process_time, repeat=ROUND_COUNT, number=1))
                print(f"| {label} | {1000 * seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
