"""Compare CPU time with Kaldi's, in one run on one core. Exits 1 if a goal is missed.

Usage: make bench-kaldi
"""

import operator
import tempfile
import time
import tracemalloc
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer
from corpus import list_sessions_by_speaker, load_phrase_takes, read_multi_speaker_audio, read_sessions
from kaldi import KaldiBenchmark
from processes import require_single_core

from edgeverify.enrollment.enroll import enroll
from edgeverify.evaluation.benchmark import (
    FILE_BLOCK_HOPS,
    FREE_1_PROFILE,
    FREE_50_PROFILES,
    LLR_BY_HOP,
    LLR_IN_BLOCKS,
    PHRASE_5_PROFILES,
    VerifierBenchmark,
)
from edgeverify.features.cmvn import OnlineCmvn
from edgeverify.features.frontend import StreamingFrontend
from edgeverify.gmm.em import EmConfig, train_mixture
from edgeverify.schema.requests import EnrollmentRequest
from edgeverify.schema.takes import Take
from edgeverify.service.local import LocalSpeakerService
from edgeverify.storage.model_files import load_model

WORKLOADS = {
    "LLR path, in blocks": LLR_IN_BLOCKS,
    "LLR path, 1 hop per call": LLR_BY_HOP,
    "phrase, 5 profiles, 4 hops per call": PHRASE_5_PROFILES,
    "phrase, 5 profiles, in blocks": replace(PHRASE_5_PROFILES, block_hops=FILE_BLOCK_HOPS),
    "free, 1 profile, 4 hops per call": FREE_1_PROFILE,
    "free, 50 profiles, 4 hops per call": FREE_50_PROFILES,
    "free, 1 profile, in blocks": replace(FREE_1_PROFILE, block_hops=FILE_BLOCK_HOPS),
    "free, 50 profiles, in blocks": replace(FREE_50_PROFILES, block_hops=FILE_BLOCK_HOPS),
}
ENROLLMENT_SECONDS = 30
# EM is timed at two iteration counts, and the difference excludes initialization.
SHORT_EM_ITERATIONS = 2
LONG_EM_ITERATIONS = 5
COMPARISONS = {">=": operator.ge, "<=": operator.le}


class Measurements(NamedTuple):
    seconds_per_hop: dict[str, float]  # by label; for EM, per frame and iteration
    phrase_hop_seconds_p999: float  # the 99.9th percentile, at one hop per call
    enrollment_seconds: float
    em_heap_mb: float
    em_heap_mb_at_10x_frames: float


def measure_cpu_seconds(function, *arguments):
    start_time = time.process_time()
    function(*arguments)
    return time.process_time() - start_time


def run_em(model, frames, iteration_count):
    config = EmConfig(len(model.ubm.weights), max_iterations=iteration_count, tolerance=0)
    train_mixture(frames, config, initial_mixture=model.ubm)


def measure_em_heap_mb(model, frames, copy_count, work_directory):
    """Return the peak allocation of GMM training on `copy_count` copies of `frames`, memory-mapped as in `train`."""
    path = work_directory / f"frames-{copy_count}"
    np.tile(frames, (copy_count, 1)).tofile(path)
    mapped_frames = np.memmap(path, np.float32, "r").reshape(-1, frames.shape[1])
    tracemalloc.start()
    train_mixture(mapped_frames, EmConfig(len(model.ubm.weights), max_iterations=1))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 2**20


def compute_gmm_frames(model, speech):
    """Return the normalized features of every hop of `speech`: (frames, dimensions)."""
    features = StreamingFrontend(model.config.frontend, model.vad_network).process_clip(speech).features
    cmvn = OnlineCmvn(model.cmvn_prior, model.config.frontend.cmvn_prior_hops)
    return cmvn.normalize_frames(features, np.ones(len(features), np.bool_))


def measure_systems(corpus_directory, kaldi_prefix, minutes, round_count, work_directory):
    """Return the minimum of each timing over the rounds. The systems alternate, so background load affects all."""
    model = load_model()
    speech = read_multi_speaker_audio(corpus_directory, minutes * 60)
    free_takes = [
        [Take(read_sessions(sessions, ENROLLMENT_SECONDS), "free")]
        for sessions in list_sessions_by_speaker(corpus_directory)
    ]
    takes_by_speaker = free_takes + load_phrase_takes(corpus_directory, PHRASE_5_PROFILES.profile_count)
    benchmark = VerifierBenchmark(model, [enroll(model, "", takes) for takes in takes_by_speaker], speech)
    frames = compute_gmm_frames(model, speech)
    kaldi = KaldiBenchmark(kaldi_prefix, work_directory, model, speech, frames)
    service = LocalSpeakerService(work_directory / "state", model, open_microphone=None)
    request = EnrollmentRequest("target", on_existing="replace")

    hop_timings = defaultdict(list)
    em_timings = defaultdict(list)
    enrollment_timings = []
    for _ in range(round_count):
        for stage, seconds in kaldi.measure_llr_seconds_per_hop().items():
            hop_timings[f"Kaldi {stage}"].append(seconds)
        for label, workload in WORKLOADS.items():
            hop_timings[label].append(benchmark.measure_seconds_per_hop(workload))
        for iteration_count in (SHORT_EM_ITERATIONS, LONG_EM_ITERATIONS):
            em_timings["Kaldi", iteration_count].append(kaldi.measure_em_seconds(iteration_count))
            em_timings["edgeverify", iteration_count].append(
                measure_cpu_seconds(run_em, model, frames, iteration_count)
            )
        enrollment_timings.append(measure_cpu_seconds(service.enroll_from_takes, request, free_takes[0], [""]))

    seconds_per_hop = {label: min(timings) for label, timings in hop_timings.items()}
    for system in ("Kaldi", "edgeverify"):
        difference = min(em_timings[system, LONG_EM_ITERATIONS]) - min(em_timings[system, SHORT_EM_ITERATIONS])
        seconds_per_hop[f"EM, {system}"] = difference / (LONG_EM_ITERATIONS - SHORT_EM_ITERATIONS) / len(frames)
    kaldi_total = sum(seconds for label, seconds in seconds_per_hop.items() if label.startswith("Kaldi "))
    return Measurements(
        {"Kaldi": kaldi_total, **seconds_per_hop},
        np.quantile(benchmark.measure_call_durations(replace(PHRASE_5_PROFILES, block_hops=1)), 0.999),
        min(enrollment_timings),
        measure_em_heap_mb(model, frames, 1, work_directory),
        measure_em_heap_mb(model, frames, 10, work_directory),
    )


def list_goals(measurements):
    """Return (label, measured value, key of `COMPARISONS`, bound) for each goal."""
    seconds = measurements.seconds_per_hop
    profile_cost_ratio = seconds["free, 50 profiles, 4 hops per call"] / seconds["free, 1 profile, 4 hops per call"]
    heap_ratio = measurements.em_heap_mb_at_10x_frames / measurements.em_heap_mb
    return [
        ("LLR path in blocks, speedup over Kaldi", seconds["Kaldi"] / seconds["LLR path, in blocks"], ">=", 5),
        ("LLR path by hop, speedup over Kaldi", seconds["Kaldi"] / seconds["LLR path, 1 hop per call"], ">=", 3),
        ("phrase mode, ms per hop, 99.9th percentile", measurements.phrase_hop_seconds_p999 * 1e3, "<=", 1),
        ("50 profiles, cost relative to 1", profile_cost_ratio, "<=", 3),
        ("EM, speedup over Kaldi", seconds["EM, Kaldi"] / seconds["EM, edgeverify"], ">=", 3),
        ("EM heap at 10x frames, relative to 1x", heap_ratio, "<=", 1.1),
        (f"enrollment from {ENROLLMENT_SECONDS} s, seconds", measurements.enrollment_seconds, "<=", 0.3),
    ]


def main(corpus_directory: Path, kaldi_prefix: Path, minutes: int = 10, rounds: int = 5):
    require_single_core()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as work_directory:
        measurements = measure_systems(corpus_directory, kaldi_prefix, minutes, rounds, Path(work_directory))

    print(f"CPU microseconds per hop (EM: per frame and iteration), on {minutes} minutes of speech, best of {rounds}")
    for label, seconds in measurements.seconds_per_hop.items():
        print(f"  {label:44}{seconds * 1e6:8.2f}")
    print(f"EM heap: {measurements.em_heap_mb:.1f} MB, {measurements.em_heap_mb_at_10x_frames:.1f} MB at 10x frames")

    print("Goals")
    missed_count = 0
    for label, value, comparison, bound in list_goals(measurements):
        is_met = COMPARISONS[comparison](value, bound)
        missed_count += not is_met
        print(f"  {label:44}{value:8.2f}  {comparison} {bound:<4} {'met' if is_met else 'MISSED'}")
    raise typer.Exit(1 if missed_count else 0)


if __name__ == "__main__":
    typer.run(main)
