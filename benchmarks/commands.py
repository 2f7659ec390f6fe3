"""Measure the CPU time and peak memory of each command, as a whole process, on a small and a large input.

Usage: make bench-commands
"""

import os
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import soundfile
import typer
from corpus import list_sessions_by_speaker, load_phrase_takes, read_multi_speaker_audio, read_sessions
from processes import ResourceUsage, measure_process, require_single_core

from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.schema.history import HistoryEntry
from edgeverify.schema.profiles import MAX_PROFILE_SECONDS
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.storage.history_files import append_history_entry
from edgeverify.storage.profiles import MAX_PROFILES

ENROLLMENT_SECONDS = 30
HISTORY_ENTRY_COUNT = 5400  # nearly fills both files


def measure_command(state_directory, *arguments, env=os.environ):
    """Return the `ResourceUsage` of `edgeverify ARGUMENTS`. A reject from `verify` is not a failure."""
    return measure_process(
        sys.executable,
        "-m",
        "edgeverify",
        *arguments,
        expected_exit_codes=(0, 1) if arguments[0] == "verify" else (0,),
        env={**env, "EDGEVERIFY_STATE": str(state_directory)},
    )


def write_audio(path, samples):
    soundfile.write(path, samples, SAMPLE_RATE)
    return path


def populate_store(state_directory, corpus_directory, profile_count):
    """Enroll profiles named "0", "1" and so on, and return `state_directory`."""
    service = LocalSpeakerService(state_directory, "default", open_microphone=None)
    takes = [
        Take(read_sessions(sessions, ENROLLMENT_SECONDS), "free")
        for sessions in list_sessions_by_speaker(corpus_directory)[:profile_count]
    ]
    for index in range(profile_count):
        service.enroll_from_takes(EnrollmentRequest(str(index)), [takes[index % len(takes)]], [str(index)])
    return state_directory


def populate_history(state_directory):
    entry = HistoryEntry(
        time=datetime.now(UTC),
        clock_synchronized=True,
        outcome="refused",
        reason="wrong-voice",
        name=None,
        claimed="0",
        score=-3.25,
        threshold=4.68,
        snr_db=14.5,
    )
    for _ in range(HISTORY_ENTRY_COUNT):
        append_history_entry(state_directory, entry)


def build_profile_commands(archive_path, clip_path):
    """Return `{label: arguments}`. Running all of them in order leaves the store unchanged."""
    return {
        "list": ["list"],
        "verify 3 s": ["verify", clip_path],
        "disable": ["disable", "0"],
        "enable": ["enable", "0"],
        "export": ["export", archive_path, "--replace"],
        "remove": ["remove", "0"],
        "import": ["import", archive_path, "--replace"],
        "list after import": ["list"],
        "list --check after import": ["list", "--check"],
    }


def print_usage(label, usage):
    print(f"{label:44}{usage.cpu_seconds:8.2f}{usage.peak_mb:8.0f}", flush=True)


def report_commands(state_directory, commands, round_count, label_suffix=""):
    """Run `commands` in order, `round_count` times, and print the minimum CPU time and memory of each."""
    usages_by_label = {label: [] for label in commands}
    for _ in range(round_count):
        for label, arguments in commands.items():
            usages_by_label[label].append(measure_command(state_directory, *arguments))
    for label, usages in usages_by_label.items():
        minimum = ResourceUsage(min(usage.cpu_seconds for usage in usages), min(usage.peak_mb for usage in usages))
        print_usage(label + label_suffix, minimum)


def main(corpus_directory: Path, rounds: int = 3):
    require_single_core()
    print(f"{f'Best of {rounds}':44}{'CPU s':>8}{'MB':>8}")
    with tempfile.TemporaryDirectory() as directory_name:
        work_directory = Path(directory_name)
        empty_store = work_directory / "empty"
        cold_cache_env = {**os.environ, "NUMBA_CACHE_DIR": str(work_directory / "cache")}
        print_usage("demo, compiling", measure_command(empty_store, "demo", env=cold_cache_env))
        report_commands(empty_store, {"demo": ["demo"], "--help": ["--help"], "bench": ["bench"]}, rounds)

        speech = read_multi_speaker_audio(corpus_directory, 3600)
        clip_paths = {
            seconds: write_audio(work_directory / f"{seconds}.wav", speech[: seconds * SAMPLE_RATE])
            for seconds in (3, 360, 3600)
        }
        stores = {
            profile_count: populate_store(work_directory / str(profile_count), corpus_directory, profile_count)
            for profile_count in (1, MAX_PROFILES)
        }
        profile_commands = build_profile_commands(work_directory / "profiles.zip", clip_paths[3])
        for profile_count, state_directory in stores.items():
            report_commands(state_directory, profile_commands, rounds, f", {profile_count} enrolled")

        populate_history(stores[1])
        report_commands(stores[1], {"history, full": ["history"]}, rounds)
        streaming_commands = {
            "scan 6 min": ["scan", clip_paths[360]],
            "scan 60 min": ["scan", clip_paths[3600]],
            "meter 3 s, piped": ["meter", clip_paths[3]],
            "meter 6 min, piped": ["meter", clip_paths[360]],
        }
        report_commands(stores[1], streaming_commands, rounds)
        sessions = list_sessions_by_speaker(corpus_directory)[0]
        for seconds in (ENROLLMENT_SECONDS, MAX_PROFILE_SECONDS):
            take_path = write_audio(work_directory / "take.wav", read_sessions(sessions, seconds))
            report_commands(stores[1], {f"enroll {seconds} s": ["enroll", "0", take_path, "--replace"]}, rounds)
        [takes] = load_phrase_takes(corpus_directory, 1)
        take_paths = [
            write_audio(work_directory / f"{index}.wav", takes[index % len(takes)].samples) for index in range(200)
        ]
        for take_count in (20, 200):
            arguments = ["enroll", "1", *take_paths[:take_count], "--mode", "phrase", "--replace"]
            report_commands(stores[1], {f"enroll {take_count} phrase takes": arguments}, rounds)


if __name__ == "__main__":
    typer.run(main)
