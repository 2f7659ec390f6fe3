"""Feed the default door a day of noise and speech, faster than real time.

Every replay history is full. Exits 1 if memory grows, if the background audio opens the door, if the same visits get
different decisions or scores afterward, or if a repeated passphrase is not refused as a replay.

Usage: make bench-soak
"""

import ctypes
import itertools
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from corpus import list_directory, list_sessions_by_speaker, read_multi_speaker_audio
from door_simulation import AcousticChannel, CorpusSpeaker, DoorSimulator, draw_household, read_cached_audio

from edgeverify.common.constants import SAMPLE_RATE, STEP_SAMPLES
from edgeverify.door.messages import LockoutCleared
from edgeverify.installation.installer import install_model
from edgeverify.model.fingerprints import FRAMES_PER_SECOND, MAX_HISTORY_FRAMES
from edgeverify.storage.installed_models import CAMPPLUS
from edgeverify.storage.model_files import load_model
from edgeverify.verification.replay_history import ReplayHistory

MAX_MEMORY_GROWTH_MB = 5
EXTRA_VISIT_COUNT = 200
UTTERANCE_SECONDS = 3  # of each entry in the full replay history
CLIP_SECONDS = 20  # of each background recording, and of the noise before it
# `DoorEvent` rounds `score` to 0.01 and `llr` to 0.001. These tolerances allow one rounding step.
SCORE_TOLERANCES = {"score": 0.015, "llr": 0.0015}


class FullHistorySimulator(DoorSimulator):
    """Resets each replay history to a full one, so that each check searches all of it and each utterance evicts.

    Attributes:
        keeps_history: Whether to skip the reset, so that a repeated take is a replay.
    """

    def __init__(self, model, household, corpus_directory, rng):
        super().__init__(model, household, corpus_directory, rng)
        self.keeps_history = False
        history = ReplayHistory()
        # Reversed, so that no background clip is a replay.
        speech = read_multi_speaker_audio(corpus_directory, MAX_HISTORY_FRAMES // FRAMES_PER_SECOND)[::-1]
        for start in range(0, len(speech), UTTERANCE_SECONDS * SAMPLE_RATE):
            history.add_utterance("", "phrase", speech[start : start + UTTERANCE_SECONDS * SAMPLE_RATE].copy())
        self._full_history = history.export_profile("")

    def _clear_replay_history(self):
        if not self.keeps_history:
            for name in self.door.authorized_names:
                self._replay_history.import_profile(name, self._full_history)


def measure_resident_mb():
    ctypes.CDLL(None).malloc_trim(0)  # otherwise a leak could reuse freed pages without increasing the resident size
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def render_background_clips(corpus_directory, rng):
    """Return read speech and non-speech events, each in a random channel.

    Each clip is a whole number of steps long, so that later audio keeps its frame alignment.
    """
    paths = [sessions[0] for sessions in list_sessions_by_speaker(corpus_directory)]
    paths += list_directory(corpus_directory / "events")
    clips = [
        AcousticChannel(corpus_directory, rng).render_speech(
            read_cached_audio(path)[: CLIP_SECONDS * SAMPLE_RATE], leading_seconds=CLIP_SECONDS
        )
        for path in paths
    ]
    return [clip[: len(clip) // STEP_SAMPLES * STEP_SAMPLES] for clip in clips]


def find_drift(first_events, last_events):
    """Return a message for each difference in decision or score between two lists of scored `DoorEvent`s."""
    first_decisions = [(event.event, event.name, event.reason) for event in first_events]
    last_decisions = [(event.event, event.name, event.reason) for event in last_events]
    if not first_decisions:
        return ["the reference visits produced no scored event"]
    if first_decisions != last_decisions:
        return [f"the decisions changed from {first_decisions} to {last_decisions}"]
    return [
        f"the {key} of event {index} ({first.event}) changed from {getattr(first, key)} to {getattr(last, key)}"
        for index, (first, last) in enumerate(zip(first_events, last_events, strict=True))
        for key, tolerance in SCORE_TOLERANCES.items()
        if not abs(getattr(first, key) - getattr(last, key)) <= tolerance  # also true for NaN
    ]


def main(corpus_directory: Path, model_file: Path | None = None, hours: int = 24, visits: int = EXTRA_VISIT_COUNT):
    """MODEL_FILE is the CAM++ file. Without it, the door has the built-in model alone."""
    with tempfile.TemporaryDirectory() as state_directory:
        if model_file:
            install_model(Path(state_directory), CAMPPLUS, model_file.read_bytes())
        run_soak(load_model(None, Path(state_directory)), corpus_directory, hours, visits)


def run_soak(model, corpus_directory, hours, visit_count):
    rng = np.random.default_rng(0)
    household, unenrolled_speakers = draw_household(corpus_directory, rng)
    simulator = FullHistorySimulator(model, household, corpus_directory, rng)
    background_clips = render_background_clips(corpus_directory, rng)
    target = household[0]
    impostor = CorpusSpeaker(unenrolled_speakers[0].directory, target.passphrase)

    def run_reference_visits():
        """Play one visit by `impostor` and one by `target`, identical on every call, and return the scored events."""
        simulator.rng = np.random.default_rng(1)
        simulator.feed_audio(background_clips[0])
        simulator.controller.handle_input(LockoutCleared())
        events = []
        for speaker in (impostor, target):
            channel = AcousticChannel(corpus_directory, simulator.rng, min_snr_db=20)
            events += simulator.simulate_visit(channel, speaker, speaker).events
        return [event for event in events if event.score is not None]

    start_time = time.process_time()
    run_reference_visits()  # so that both compared runs follow a visit
    first_events = run_reference_visits()
    resident_mb = []
    background_event_counts = Counter()
    triggering_clip_indices = set()
    indexed_clips = itertools.cycle(enumerate(background_clips))
    for hour in range(1, hours + 1):
        while simulator.now < hour * 3600:
            first_event_index = len(simulator.events)
            clip_index, clip = next(indexed_clips)
            simulator.feed_audio(clip)
            event_types = [event.event for event in simulator.events[first_event_index:]]
            background_event_counts.update(event_types)
            if {"refused", "woken"} & set(event_types):
                triggering_clip_indices.add(clip_index)
        resident_mb.append(measure_resident_mb())
    last_events = run_reference_visits()
    # These come last because each visit replaces the verifier, which would hide drift in a long-lived one.
    for _ in range(visit_count // 2):
        run_reference_visits()
    resident_mb.append(measure_resident_mb())
    simulator.keeps_history = True
    run_reference_visits()
    replayed_event_types = [event.event for event in run_reference_visits()]

    print(f"{hours} h of audio with the model {model.name} in {time.process_time() - start_time:.0f} s of CPU")
    print(
        f"events from background audio: {dict(background_event_counts)}, "
        f"in {len(triggering_clip_indices)} of {len(background_clips)} clips"
    )
    print(f"memory: {resident_mb[0]:.1f} MB after hour 1, {resident_mb[-2]:.1f} MB after hour {hours}")
    print(f"after {visit_count} more visits: {resident_mb[-1]:.1f} MB; maximum {max(resident_mb):.1f} MB")
    for label, events in (("first", first_events), ("last", last_events)):
        print(f"{label} hour:", ", ".join(f"{event.event} ({event.reason}, {event.score})" for event in events))
    print("replayed visits:", ", ".join(replayed_event_types))

    failures = find_drift(first_events, last_events)
    growth_mb = max(resident_mb) - resident_mb[0]
    if growth_mb > MAX_MEMORY_GROWTH_MB:
        failures.append(f"memory grew by {growth_mb:.1f} MB, over the limit of {MAX_MEMORY_GROWTH_MB} MB")
    if "opened" in background_event_counts:
        failures.append("background audio opened the door")
    # After a replay, the simulated visitor says other takes, which may open the door.
    if next((item for item in replayed_event_types if item != "refused"), None) != "replay":
        failures.append("the repeated passphrase was not refused as a replay")
    for failure in failures:
        print(f"FAIL {failure}")
    raise typer.Exit(1 if failures else 0)


if __name__ == "__main__":
    typer.run(main)
