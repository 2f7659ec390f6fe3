"""Compare the CPU time of `campplus` with sherpa-onnx's, in one run on one core. Exits 1 if a goal is missed.

Usage: make bench-sherpa-onnx
"""

import json
import subprocess
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from corpus import list_directory, list_sessions_by_speaker, read_sessions
from processes import require_single_core

from edgeverify import Decision, Take, Verifier, enroll, load_model, read_audio
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE, STEP_HOPS
from edgeverify.daemon.config import DoorConfig
from edgeverify.evaluation.benchmark import FILE_BLOCK_HOPS
from edgeverify.installation.installer import install_model
from edgeverify.service.warm_up import compile_kernels

PROFILE_COUNT = 5
ENROLLMENT_SECONDS = 30
TURN_SECONDS = 10  # of one reader
PAUSE = np.random.default_rng(0).normal(0, 1e-4, SAMPLE_RATE).astype(np.float32)


class Scenario(NamedTuple):
    label: str
    speedup_goal: float
    verifier_options: dict
    block_hops: int
    speech: np.ndarray


def list_multi_session_speakers(corpus_directory):
    return [sessions for sessions in list_sessions_by_speaker(corpus_directory) if len(sessions) > 1]


def read_turns(speakers):
    """Yield excerpts of the last session of each of `speakers` in turn, without end."""
    for index, sessions in enumerate(cycle(speakers)):
        end_seconds = (index // len(speakers) + 1) * TURN_SECONDS
        yield read_sessions(sessions[-1:], end_seconds)[-TURN_SECONDS * SAMPLE_RATE :]


def create_listening_scenario(model, corpus_directory, minutes):
    """Five real passphrases at the default door, through continuous talk with one attempt in each minute."""
    voiceprints = []
    attempts = []
    for index, speaker in enumerate(list_directory(corpus_directory / "months")[:PROFILE_COUNT]):
        first_session, later_session = list_directory(list_directory(speaker)[index])
        takes = [Take(read_audio(path), "phrase") for path in list_directory(first_session)]
        voiceprints.append(enroll(model, speaker.name, takes))
        attempts.append(read_audio(list_directory(later_session)[0]))
    turns = read_turns(list_sessions_by_speaker(corpus_directory))
    parts = []
    for attempt, _ in zip(cycle(attempts), range(minutes)):
        parts += [*(next(turns) for _ in range(60 // TURN_SECONDS)), attempt]
    options = {
        "voiceprints": voiceprints,
        "mode": "phrase",
        "false_accept_rate": DoorConfig().passphrase_false_accept_rate,
    }
    return Scenario("listening", 10, options, STEP_HOPS, np.concatenate([*parts, PAUSE]))


def create_scan_scenario(model, corpus_directory, minutes):
    """Five free-mode profiles, on turns that alternate between enrolled and other readers."""
    speakers = list_multi_session_speakers(corpus_directory)
    voiceprints = [
        enroll(model, str(index), [Take(read_sessions(sessions[:1], ENROLLMENT_SECONDS))])
        for index, sessions in enumerate(speakers[:PROFILE_COUNT])
    ]
    sources = cycle([read_turns(speakers[:PROFILE_COUNT]), read_turns(speakers[PROFILE_COUNT:])])
    parts = [part for _ in range(minutes * 60 // TURN_SECONDS) for part in (next(next(sources)), PAUSE)]
    return Scenario("scan", 2, {"voiceprints": voiceprints}, FILE_BLOCK_HOPS, np.concatenate(parts))


def measure_verifier(model, scenario):
    """Return the CPU seconds for the scenario's speech, and the decisions."""
    verifier = Verifier(model, **scenario.verifier_options)
    block_size = scenario.block_hops * HOP_SAMPLES
    events = []
    start_time = time.process_time()
    for start in range(0, len(scenario.speech), block_size):
        events += verifier.feed(scenario.speech[start : start + block_size])
    return time.process_time() - start_time, [event for event in events if isinstance(event, Decision)]


def main(corpus_directory: Path, environment_directory: Path, model_path: Path, minutes: int = 5, rounds: int = 3):
    require_single_core()
    is_missed = False
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        install_model(work_directory, "campplus", model_path.read_bytes())
        model = load_model("campplus", work_directory)
        compile_kernels(model)
        speech_path = work_directory / "speech.npy"
        script = Path(__file__).with_name("time_sherpa_onnx.py")
        for create_scenario in (create_listening_scenario, create_scan_scenario):
            scenario = create_scenario(model, corpus_directory, minutes)
            np.save(speech_path, scenario.speech)
            timings = []
            for _ in range(rounds):  # the systems alternate, so background load affects both
                seconds, decisions = measure_verifier(model, scenario)
                output = subprocess.check_output(
                    [environment_directory / "bin/python", script, model_path, speech_path]
                )
                timings.append({"edgeverify": seconds} | json.loads(output))
            hop_count = len(scenario.speech) / HOP_SAMPLES
            microseconds = {label: min(row[label] for row in timings) / hop_count * 1e6 for label in timings[0]}
            own_microseconds = microseconds.pop("edgeverify")
            accept_count = sum(decision.accepted for decision in decisions)
            print(f"{scenario.label}: {own_microseconds:.1f} us per hop, {accept_count} of {len(decisions)} accepted")
            for label, value in microseconds.items():
                speedup = value / own_microseconds
                is_missed |= speedup < scenario.speedup_goal
                print(f"  sherpa-onnx {label}: {value:.1f} us, speedup {speedup:.2f}, goal {scenario.speedup_goal}")
    raise typer.Exit(1 if is_missed else 0)


if __name__ == "__main__":
    typer.run(main)
