"""Measure the CPU time and memory of five full replay histories: replay_cost.py"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from edgeverify import read_audio
from edgeverify.demo.clips import DEMO_PROMPT, get_clip_path
from edgeverify.model.fingerprints import FRAME_BYTES, MAX_HISTORY_FRAMES, FingerprintHistory
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.service.stored_replay_history import StoredReplayHistory
from edgeverify.storage.profiles import ProfileStore
from edgeverify.storage.replay_files import ReplayFiles

NAMES = [f"person-{index}" for index in range(5)]
MAX_SAMPLES = 80000  # free speech is decided within 5 s
CLIPS = {"phrase": "ada-other-phrase", "challenge": f"ada-digits-{DEMO_PROMPT}", "free": "ada-free"}


def create_full_histories(state_directory):
    """Enroll `NAMES` with histories of random frames. The cost of a search does not depend on their values."""
    service = LocalSpeakerService(state_directory, "default", None)
    takes = [Take(read_audio(get_clip_path(f"ada-enroll-phrase-{index}")), "phrase") for index in range(5)]
    frames = np.random.default_rng(0).integers(0, 256, (FRAME_BYTES, MAX_HISTORY_FRAMES), np.uint8)
    history = FingerprintHistory().append_fingerprints([(part, None) for part in np.split(frames, 1000, axis=1)])
    files = ReplayFiles(state_directory)
    for name in NAMES:
        service.enroll_from_takes(EnrollmentRequest(name), takes, [name] * len(takes))
        with files.acquire_write_lock():
            files.write_history(name, history.to_bytes(), is_replacing_corrupt=False)


def measure_decision(history, name, mode):
    """Return the CPU seconds to check and add a new utterance, and those to write the file."""
    samples = read_audio(get_clip_path(CLIPS[mode]))[:MAX_SAMPLES]
    start_time = time.process_time()
    assert not history.check_utterance(name, mode, samples)
    check_end_time = time.process_time()
    history.save_changes()
    return check_end_time - start_time, time.process_time() - check_end_time


def main():
    with tempfile.TemporaryDirectory() as directory:
        create_full_histories(Path(directory))
        profiles, _ = ProfileStore(Path(directory)).read_all_profiles()
        history = StoredReplayHistory(Path(directory))
        history.load_profiles(profiles)
        for mode, clip in CLIPS.items():
            check_ms, write_ms = 1000 * np.median([measure_decision(history, name, mode) for name in NAMES[1:]], axis=0)
            audio_seconds = len(read_audio(get_clip_path(clip))[:MAX_SAMPLES]) / 16000
            print(f"{mode}, {audio_seconds:.1f} s of audio: {check_ms:.0f} ms to check, {write_ms:.0f} ms to write")

        tracemalloc.start()
        history = StoredReplayHistory(Path(directory))
        history.load_profiles(profiles)
        measure_decision(history, NAMES[0], "challenge")
        held_bytes, peak_bytes = tracemalloc.get_traced_memory()
        print(f"memory: {held_bytes / 1e6:.1f} MB, and {peak_bytes / 1e6:.1f} MB at the peak of a decision")


if __name__ == "__main__":
    main()
