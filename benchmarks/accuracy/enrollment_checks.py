"""Measures how often the enrollment checks refuse honest enrollments, and how often they detect each fault.

Usage: enrollment_checks.py SETS_DIRECTORY CORPUS_DIRECTORY [--model NAME] [--rows REGEX]

SETS_DIRECTORY holds rendered trial sets. The limits were chosen on two thirds of each corpus directory's speakers.
The others, and enrollments in three of the street noises, are counted separately as held out.
"""

import argparse
import csv
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import soxr

from edgeverify import Model, Take, load_model, read_audio
from edgeverify.common.arrays import Floats
from edgeverify.common.constants import HOP_SAMPLES, SAMPLE_RATE
from edgeverify.common.errors import UnsafeEnrollmentError
from edgeverify.enrollment.enroll import check_sample_rate, check_takes
from edgeverify.schema.modes import MODES, Mode

CHILDREN_PATH = Path(__file__).parents[2] / "models/held-out-speakers.txt"
SPEAKER_DIRECTORIES = ("read", "words/arabic", "words/english", "digits", "months", "passphrases", "emotions")
HELD_OUT_NOISES = ("chirping-birds", "crow", "insects")
KINDS: dict[Mode, str] = {"free": "free", "phrase": "months", "challenge": "digits"}
HONEST_CHANNELS = ("clean", "door", "street", "fixed")
OTHER_HONEST_SETS = ("emotion-clean", "passphrase-clean", "challenge-clean", "challenge-door")
ADDED_TAKE_COUNT = 5
MAX_FAULT_PROFILES = 20  # of each mode, for a fault that is applied here


@dataclass(frozen=True)
class Enrollment:
    profile: str
    speaker: str
    takes: list[Take]
    is_held_out: bool


class Corpus:
    """Reads enrollments from the trial sets in `sets_directory`, which were rendered from `corpus_directory`."""

    def __init__(self, sets_directory: Path, corpus_directory: Path) -> None:
        self.sets_directory = sets_directory
        self.corpus_directory = corpus_directory
        self._held_out_speakers = {
            path.name
            for name in SPEAKER_DIRECTORIES
            for path in sorted((corpus_directory / "dev" / name).iterdir())[2::3]
        }

    def read_enrollments(self, set_name: str, added_take_count: int = 0) -> Iterator[Enrollment]:
        """Yield each profile's enrollment takes, followed by `added_take_count` of its target trials."""
        directory = self.sets_directory / set_name
        files = {row["path"]: row for row in read_rows(directory / "files.tsv")}
        rows_by_profile = defaultdict(list)
        for row in read_rows(directory / "enroll.tsv"):
            rows_by_profile[row["profile"]].append(row)
        added_paths = defaultdict(list)
        for row in read_rows(directory / "trials.tsv") if added_take_count else ():
            if row["label"] == "target":
                added_paths[row["profile"]].append(row["path"])
        for profile, rows in rows_by_profile.items():
            if added_take_count and not added_paths[profile]:
                continue
            entries = [(row["path"], int(row["digit"]) if row["digit"] else None) for row in rows]
            entries += [(path, None) for path in added_paths[profile][:added_take_count]]
            mode = next(mode for mode in MODES if mode == rows[0]["mode"])
            file = files[rows[0]["path"]]
            takes = [Take(read_audio(directory / path), mode, digit) for path, digit in entries]
            is_held_out = file["speaker"] in self._held_out_speakers or file["noise"] in HELD_OUT_NOISES
            yield Enrollment(profile, file["speaker"], takes, is_held_out)

    def read_children(self, half_count: int) -> Iterator[Enrollment]:
        """Yield the first `half_count` halves of each child's recording, as one take each."""
        for index, speaker in enumerate(sorted(CHILDREN_PATH.read_text().split())):
            samples = read_audio(min((self.corpus_directory / "train/speech" / speaker).iterdir()))
            takes = [Take(half) for half in np.array_split(samples, 2)[:half_count]]
            yield Enrollment(speaker, speaker, takes, index % 3 == 2)


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def compute_speech_rms(samples: Floats) -> float:
    powers = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES).var(axis=1)
    return float(np.sqrt(powers[powers > 1e-3 * powers.max()].mean()))


def apply_high_pass(samples: Floats, cutoff_hz: float) -> Floats:
    length = len(samples) + -len(samples) % 4096
    gains = (1 + (cutoff_hz / (np.fft.rfftfreq(length, 1 / SAMPLE_RATE) + 1)) ** 8) ** -0.5
    return np.fft.irfft(np.fft.rfft(samples, length) * gains).astype(np.float32)


def apply_gate(samples: Floats, threshold_db: float) -> Floats:
    hops = samples[: len(samples) // HOP_SAMPLES * HOP_SAMPLES].reshape(-1, HOP_SAMPLES)
    is_open = hops.std(axis=1, keepdims=True) > compute_speech_rms(samples) * 10 ** (threshold_db / 20)
    return np.asarray(hops * is_open).ravel()


def subtract_spectrum(samples: Floats, noise_db: float) -> Floats:
    """Apply spectral subtraction of white noise at `noise_db`, relative to the speech RMS."""
    window = np.sqrt(np.hanning(513)[:512])
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(samples, 512)[::256] * window)
    noise_power = 256 * compute_speech_rms(samples) ** 2 * 10 ** (noise_db / 10)
    frames = np.fft.irfft(spectra * np.sqrt(np.maximum(1 - noise_power / (np.abs(spectra) ** 2 + 1e-20), 0))) * window
    return np.asarray(frames[1:, :256] + frames[:-1, 256:], np.float32).ravel()


DISTORTIONS: dict[str, Callable[[Floats], Floats]] = {
    "8 kHz audio": lambda samples: soxr.resample(soxr.resample(samples, SAMPLE_RATE, 8000), 8000, SAMPLE_RATE),
    "1 kHz high-pass": partial(apply_high_pass, cutoff_hz=1000),
    "tanh saturation at the speech RMS": lambda samples: np.tanh(
        samples / compute_speech_rms(samples), dtype=np.float32
    ),
    "gate 10 dB below the speech RMS": partial(apply_gate, threshold_db=-10),
    "spectral subtraction 5 dB below the speech RMS": partial(subtract_spectrum, noise_db=-5),
    "44.1 kHz passed as 16 kHz": lambda samples: soxr.resample(samples, SAMPLE_RATE, 44100),
}


def distort_enrollment(enrollment: Enrollment, distort: Callable[[Floats], Floats]) -> Enrollment:
    return replace(enrollment, takes=[replace(take, samples=distort(take.samples)) for take in enrollment.takes])


def pair_speakers(enrollments: list[Enrollment]) -> Iterator[tuple[Enrollment, Enrollment]]:
    """Pair each enrollment with that of a random other speaker, with the same passphrase."""
    rng = np.random.default_rng(0)
    for first in enrollments:
        text = first.profile.removeprefix(first.speaker)
        others = [item for item in enrollments if item.speaker != first.speaker and item.profile == item.speaker + text]
        yield first, others[rng.integers(len(others))]


def relabel_digit(enrollment: Enrollment, source_takes: list[Take], take_count: int, seed: int) -> Enrollment:
    """Replace `take_count` takes of a random digit with `source_takes` of another digit."""
    digit, source_digit = map(int, np.random.default_rng(seed).permutation(10)[:2])
    retained = [take for take in enrollment.takes if take.digit == digit][take_count:]
    inserted = [replace(take, digit=digit) for take in source_takes if take.digit == source_digit][:take_count]
    return replace(
        enrollment, takes=[*(take for take in enrollment.takes if take.digit != digit), *retained, *inserted]
    )


def mix_talkers(enrollments: list[Enrollment], talker_count: int) -> Iterator[Enrollment]:
    """Yield sums of `talker_count` speakers at equal levels."""
    signals = [np.concatenate([take.samples for take in enrollment.takes]) for enrollment in enrollments]
    rng = np.random.default_rng(0)
    for enrollment in enrollments[:MAX_FAULT_PROFILES]:
        selected = [signals[index] for index in rng.choice(len(signals), talker_count, replace=False)]
        length = min(map(len, selected))
        yield replace(enrollment, takes=[Take(np.mean([item[:length] / item.std() for item in selected], axis=0) / 30)])


def generate_honest_cases(corpus: Corpus) -> Iterator[tuple[str, Iterable[Enrollment]]]:
    for channel in HONEST_CHANNELS:
        for kind in KINDS.values():
            yield f"{kind}-{channel}", corpus.read_enrollments(f"{kind}-{channel}")
    for set_name in OTHER_HONEST_SETS:
        yield set_name, corpus.read_enrollments(set_name)
    for set_name in "months-clean", "months-door", "free-clean":
        yield f"{set_name}, adding later sessions", corpus.read_enrollments(set_name, ADDED_TAKE_COUNT)
    yield "children", corpus.read_children(1)
    yield "children, adding later audio", corpus.read_children(2)


def generate_fault_cases(corpus: Corpus) -> Iterator[tuple[str, Iterable[Enrollment]]]:
    for mode, kind in KINDS.items():
        for channel in "telephone", "muffled", "clipped":
            yield f"{kind}-{channel}", corpus.read_enrollments(f"{kind}-{channel}")
        enrollments = list(corpus.read_enrollments(f"{kind}-clean"))
        indices = np.linspace(0, len(enrollments) - 1, MAX_FAULT_PROFILES).astype(int)
        for name, distort in DISTORTIONS.items():
            yield f"{kind}: {name}", (distort_enrollment(enrollments[index], distort) for index in indices)
        pairs = list(pair_speakers(enrollments))
        yield f"{kind}: another speaker's takes added", (replace(a, takes=a.takes + b.takes) for a, b in pairs)
        yield f"{kind}: one take of another speaker", (replace(a, takes=a.takes + b.takes[1:2]) for a, b in pairs)
        if mode == "free":
            joined = ((a, np.concatenate([take.samples for take in a.takes[:2] + b.takes[:2]])) for a, b in pairs)
            yield "free: two speakers in turn in one file", (replace(a, takes=[Take(samples)]) for a, samples in joined)
            for talker_count in 2, 4, 8:
                yield f"free: {talker_count} talkers at once", mix_talkers(enrollments, talker_count)
        if mode == "challenge":
            # The inserted takes are other recordings of the word, so that they are not copies of enrolled ones.
            sources = [read_later_digit_takes(corpus, enrollment.speaker) for enrollment in enrollments]
            for name, take_count in ("one digit's word enrolled for another", 3), ("one take of a wrong digit", 1):
                cases = enumerate(zip(enrollments, sources, strict=True))
                yield f"digits: {name}", [relabel_digit(a, takes, take_count, seed) for seed, (a, takes) in cases]


def read_later_digit_takes(corpus: Corpus, speaker: str) -> list[Take]:
    words = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
    rng = np.random.default_rng(0)
    takes = []
    for digit, word in enumerate(words):
        for path in sorted((corpus.corpus_directory / "dev/digits" / speaker / word).iterdir())[3:6]:
            samples = np.pad(read_audio(path), SAMPLE_RATE // 2)
            takes.append(Take(samples + 1e-4 * rng.standard_normal(len(samples), np.float32), "challenge", digit))
    return takes


def print_table(model: Model, cases: Iterable[tuple[str, Iterable[Enrollment]]], is_honest: bool) -> None:
    """Print the refusal counts as Markdown. The cause of each honest refusal goes to standard error."""
    print(f"\n| {'Honest enrollments' if is_honest else 'Fault'} | Refused | Of these, held out |\n|---|---|---|")
    all_outcomes = []
    for name, enrollments in cases:
        outcomes = []
        for enrollment in enrollments:
            try:
                check_sample_rate(model, enrollment.takes)
                check_takes(model, enrollment.takes)
                outcomes.append((False, enrollment.is_held_out))
            except UnsafeEnrollmentError as error:
                outcomes.append((True, enrollment.is_held_out))
                if is_honest:
                    print(f"{name}, {enrollment.profile}: {error}", file=sys.stderr)
        print_row(name, outcomes)
        all_outcomes += outcomes
    if is_honest:
        print_row("all", all_outcomes)


def print_row(name: str, outcomes: list[tuple[bool, bool]]) -> None:
    """`outcomes` holds (is refused, is held out) for each enrollment."""
    columns = [is_refused for is_refused, _ in outcomes], [is_refused for is_refused, is_held in outcomes if is_held]
    print(f"| {name} |", *(f"{sum(column)} of {len(column)} |" for column in columns), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets_directory", type=Path)
    parser.add_argument("corpus_directory", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--rows", default="", help="measure only the rows whose name matches this regular expression")
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    corpus = Corpus(arguments.sets_directory, arguments.corpus_directory)
    for cases, is_honest in (generate_honest_cases(corpus), True), (generate_fault_cases(corpus), False):
        print_table(model, (case for case in cases if re.search(arguments.rows, case[0])), is_honest)


if __name__ == "__main__":
    main()
