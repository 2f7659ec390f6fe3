"""Measure replay detection on real loudspeaker playback: replay_playback.py SHARED SET ... [--held-out]

Each SET is a rendered `passphrase` trial set. As in replay.py, the speech boundaries are known, and the speaker and
text checks do not run.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

from replay import MARGIN_SAMPLES, Scoreboard, Simulator, build_filler, list_directory, score_live_takes

from edgeverify import read_audio
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.features.fingerprint import compute_fine_spectrogram

MAX_CORPUS_TAKES = 13  # a directory with this many is truncated, and may lack the source of a playback


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def list_playback_profiles(simulator, set_directory):
    """Yield the audio paths by label, for each profile that has playbacks and all of their source takes."""
    paths = defaultdict(lambda: defaultdict(list))
    for row in read_rows(set_directory / "enroll.tsv") + read_rows(set_directory / "trials.tsv"):
        paths[row["profile"]][row.get("label", "enrollment")].append(set_directory / row["path"])
    for speaker in simulator.list_speakers("passphrases"):
        for phrase in list_directory(speaker):
            profile_paths = paths[f"{speaker.name}-{phrase.name}"]
            if profile_paths["playback"] and len(list_directory(phrase)) < MAX_CORPUS_TAKES:
                yield profile_paths


def measure_playback(simulator, scoreboard, set_directory):
    file_rows = {set_directory / row["path"]: row for row in read_rows(set_directory / "files.tsv")}
    channel = set_directory.name.rpartition("-")[2]

    def analyze_speech(path):
        start, end = (round(float(file_rows[path][key]) * SAMPLE_RATE) for key in ("speech_start", "speech_end"))
        return compute_fine_spectrogram(read_audio(path)[max(start - MARGIN_SAMPLES, 0) : end + MARGIN_SAMPLES])

    for paths in list_playback_profiles(simulator, set_directory):
        spectrograms = [analyze_speech(path) for path in paths["enrollment"] + paths["target"]]
        fingerprints = score_live_takes(scoreboard, f"sentences, {channel}", "phrase", spectrograms)
        for path in paths["playback"]:
            scoreboard.add_trial(f"real playback, {channel}", "phrase", analyze_speech(path), fingerprints)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared_directory", type=Path)
    parser.add_argument("set_directories", type=Path, nargs="+", help="sets with the same last word share their rows")
    parser.add_argument("--held-out", action="store_true", help="use only every third speaker")
    arguments = parser.parse_args()
    simulator = Simulator(arguments.shared_directory / "speech" / "dev", arguments.held_out)
    scoreboard = Scoreboard(build_filler(simulator.corpus_directory))
    for set_directory in arguments.set_directories:
        measure_playback(simulator, scoreboard, set_directory)
    scoreboard.print_table()


if __name__ == "__main__":
    main()
