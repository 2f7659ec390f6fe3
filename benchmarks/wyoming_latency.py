"""Measure the wall-clock time that `edgeverify wyoming` adds to a 3 s command, with five profiles.

python -m benchmarks.wyoming_latency CORPUS CAMPPLUS_FILE

The client sends each command without pacing and the upstream server answers at once, so no work of the proxy overlaps
with speech or with transcription. Exits 1 if the median exceeds the goal, or a transcript changes.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import edgeverify as ev
from benchmarks.corpus import list_sessions_by_speaker, read_sessions
from tests.assistant.peers import HOST, TRANSCRIPT, SpeechToTextServer, build_command, exchange_events, run_in_thread
from tests.support.environment import EDGEVERIFY_COMMAND

GOAL_MILLISECONDS = 150
PROFILE_COUNT = 5
ROUND_COUNT = 8


def measure_exchange(port, command):
    """Return the milliseconds from connecting to the transcript."""
    start_time = time.perf_counter()
    assert exchange_events(port, command) == [TRANSCRIPT]
    return 1000 * (time.perf_counter() - start_time)


def enroll_speakers(store, corpus_directory):
    """Enroll each speaker's first session, and return a command from their last session by name."""
    speakers = [sessions for sessions in list_sessions_by_speaker(corpus_directory) if len(sessions) > 1]
    commands = {}
    for index, sessions in enumerate(speakers[:PROFILE_COUNT]):
        store.enroll(f"person-{index}", [ev.Take(read_sessions(sessions[:1], 25))])
        commands[f"person-{index}"] = build_command(read_sessions(sessions[-1:], 3))
    return commands


def main():
    corpus_directory, model_path = sys.argv[1:]
    with tempfile.TemporaryDirectory() as directory, run_in_thread(SpeechToTextServer().listen()) as upstream:
        install_command = [*EDGEVERIFY_COMMAND, "model", "install", "campplus", "--file", model_path]
        subprocess.run([*install_command, "--state", directory], check=True, stdout=subprocess.DEVNULL)
        commands = enroll_speakers(ev.SpeakerStore(directory), Path(corpus_directory))
        options = [f"--uri=tcp://{HOST}:0", f"--upstream=tcp://{HOST}:{upstream.port}", f"--state={directory}"]
        with subprocess.Popen([*EDGEVERIFY_COMMAND, "wyoming", *options], stdout=subprocess.PIPE) as proxy:
            try:
                port = json.loads(proxy.stdout.readline())["port"]
                delays = []
                right_count = 0
                for name, command in [*commands.items()] * ROUND_COUNT:
                    delays.append(measure_exchange(port, command) - measure_exchange(upstream.port, command))
                    right_count += json.loads(proxy.stdout.readline())["name"] == name
            finally:
                proxy.terminate()
    print(f"Right name: {right_count} of {len(delays)}")
    print(f"Added ms: median {np.median(delays):.0f}, maximum {max(delays):.0f}, first command {delays[0]:.0f}")
    sys.exit(int(np.median(delays) > GOAL_MILLISECONDS))


if __name__ == "__main__":
    main()
