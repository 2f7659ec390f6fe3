"""Trial sets: the enrollment files of each profile, and the test files that are scored against each profile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import digits
from typing import NamedTuple

from edgeverify.common.arrays import Floats
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.directories import find_speaker_files
from edgeverify.evaluation.kaldi import RECORDINGS_FILE, SPEAKERS_FILE, TRIALS_FILE, AudioSegment, read_kaldi_data
from edgeverify.evaluation.tables import read_table
from edgeverify.evaluation.trial_lists import read_trial_list
from edgeverify.schema.modes import MODE_CONFIGS, MODES, Mode, ModeConfig
from edgeverify.schema.prompts import PROMPT_DIGITS, is_valid_prompt

WRONG_TEXT_LABELS = ("wrong-words", "replay", "near-replay", "near-miss")
TARGET_SPEAKER_LABELS = (
    "target",
    "other-pace",
    "playback",
    *WRONG_TEXT_LABELS,
)  # the test speaker is the enrolled speaker
LABELS = ("target", "impostor", "other-pace", "playback", *WRONG_TEXT_LABELS, "talk", "noise")

AudioReader = Callable[[Path], Floats]


class EnrollmentEntry(NamedTuple):
    """One row of `enroll.tsv`."""

    profile: str
    path: str  # see `TrialSet.read_utterance`
    digit: int | None


class Trial(NamedTuple):
    """One row of `trials.tsv`."""

    profile: str
    path: str  # see `TrialSet.read_utterance`
    label: str  # one of LABELS, or empty if the set has no labels
    prompt: str | None


@dataclass(frozen=True)
class TrialSet:
    directory: Path
    mode: Mode
    enrollment_entries: list[EnrollmentEntry]
    trials: list[Trial]
    # Set for a trial list or a Kaldi data directory, where a `path` is the name that the list or the directory uses.
    segment_by_utterance: Mapping[str, AudioSegment] = field(default_factory=dict)

    @property
    def checks_enrollment(self) -> bool:
        """Whether profiles must pass the checks of `enroll`. A list enrolls single utterances, and scores them all."""
        return not self.segment_by_utterance

    @property
    def mode_config(self) -> ModeConfig:
        return MODE_CONFIGS[self.mode]

    def read_utterance(self, path: str, read_samples: AudioReader) -> Floats:
        """Return the samples of `path`: a key of `segment_by_utterance`, or else a file relative to `directory`."""
        file_path, start_seconds, end_seconds = self.segment_by_utterance.get(path, AudioSegment(self.directory / path))
        samples = read_samples(file_path)
        if start_seconds and start_seconds * SAMPLE_RATE >= len(samples):
            raise EdgeVerifyError(f"The segment {path!r} starts at {start_seconds:g} s, after the end of {file_path}.")
        end_index = None if end_seconds is None else round(end_seconds * SAMPLE_RATE)
        return samples[round(start_seconds * SAMPLE_RATE) : end_index]

    def infer_speakers(self) -> tuple[list[str], list[str]]:
        """Return each trial's enrolled speaker, and each trial's test speaker (empty if unknown).

        Profiles that enroll from the same file, or have a target-speaker label for it, belong to one speaker, who is
        identified by the lowest of their names.
        """
        parent_by_profile = {entry.profile: entry.profile for entry in self.enrollment_entries}  # a union-find forest

        def find_speaker(profile: str) -> str:
            while (parent := parent_by_profile[profile]) != profile:
                parent_by_profile[profile] = parent_by_profile[parent]
                profile = parent
            return profile

        profile_by_path: dict[str, str] = {}
        links = [(entry.profile, entry.path) for entry in self.enrollment_entries]
        links += [(trial.profile, trial.path) for trial in self.trials if trial.label in TARGET_SPEAKER_LABELS]
        for profile, path in links:
            lower, higher = sorted(map(find_speaker, (profile, profile_by_path.setdefault(path, profile))))
            parent_by_profile[higher] = lower
        speaker_by_path = {path: find_speaker(profile) for path, profile in profile_by_path.items()}
        enrolled_speakers = [find_speaker(trial.profile) for trial in self.trials]
        return enrolled_speakers, [speaker_by_path.get(trial.path, "") for trial in self.trials]


def read_trial_set(path: Path, data_directories: Sequence[Path] = ()) -> TrialSet:
    """Read a trial list, a Kaldi data directory, a directory of TSV tables, or one with a subdirectory per speaker.

    `data_directories` hold the recordings of a trial list. The default is the list's own directory.
    """
    if not path.exists():
        raise EdgeVerifyError(f"{path} does not exist: give a trial list or a directory.")
    is_kaldi_directory = path.is_dir() and (path / RECORDINGS_FILE).exists() and not (path / "enroll.tsv").exists()
    list_path = path / TRIALS_FILE if is_kaldi_directory else path
    if list_path.exists() and not list_path.is_dir():
        return _build_from_list(list_path, data_directories or [list_path.parent])
    if is_kaldi_directory:
        return _build_from_kaldi_speakers(path)
    if not any(path.glob("*.tsv")):
        return _build_from_speaker_directories(path)
    mode, enrollment_entries = _read_enrollment_entries(path / "enroll.tsv")
    trials = _read_trials(path / "trials.tsv", mode, {entry.profile for entry in enrollment_entries})
    return TrialSet(path, mode, enrollment_entries, trials)


def _read_enrollment_entries(path: Path) -> tuple[Mode, list[EnrollmentEntry]]:
    modes = set()
    entries = []
    for location, row in read_table(path, ("profile", "mode", "path")):
        mode = MODES[_parse_choice(location, "mode", row["mode"], MODES)]
        modes.add(mode)
        digit = None
        if MODE_CONFIGS[mode].requires_prompt:
            digit = _parse_choice(location, "digit", row.get("digit", ""), tuple(digits))
        entries.append(EnrollmentEntry(row["profile"], row["path"], digit))
    if len(modes) != 1:
        raise EdgeVerifyError(f"{path} must use exactly one mode, and uses {len(modes)}: make a trial set for each.")
    return modes.pop(), entries


def _read_trials(path: Path, mode: Mode, profiles: set[str]) -> list[Trial]:
    trials = []
    for location, row in read_table(path, ("profile", "path")):
        if row["profile"] not in profiles:
            raise EdgeVerifyError(f"{location}: the profile {row['profile']!r} is not in enroll.tsv.")
        label = LABELS[_parse_choice(location, "label", row["label"], LABELS)] if "label" in row else ""
        prompt = _parse_prompt(location, row.get("prompt", "")) if MODE_CONFIGS[mode].requires_prompt else None
        trials.append(Trial(row["profile"], row["path"], label, prompt))
    if not trials:
        raise EdgeVerifyError(f"{path} contains no trials.")
    return trials


def _parse_choice(location: str, column: str, cell: str, choices: tuple[str, ...]) -> int:
    """Return the index of `cell` in `choices`, ignoring case."""
    if cell.lower() not in choices:
        raise EdgeVerifyError(f"{location}: `{column}` is {cell!r}, and must be one of {', '.join(choices)}.")
    return choices.index(cell.lower())


def _parse_prompt(location: str, cell: str) -> str:
    # Spreadsheets drop leading zeros. A prompt's digits are distinct, so at most one is missing.
    prompt = f"0{cell}" if len(cell) == PROMPT_DIGITS - 1 else cell
    if not is_valid_prompt(prompt):
        raise EdgeVerifyError(f"{location}: `prompt` is {cell!r}, and must be {PROMPT_DIGITS} digits.")
    return prompt


def _build_from_list(path: Path, data_directories: Sequence[Path]) -> TrialSet:
    listed_trials, utterances_by_profile, segment_by_utterance = read_trial_list(path, data_directories)
    entries = [
        EnrollmentEntry(profile, name, None) for profile, names in utterances_by_profile.items() for name in names
    ]
    trials = [Trial(trial.enrollment_name, trial.test_name, trial.label, None) for trial in listed_trials]
    return TrialSet(path.parent, "free", entries, trials, segment_by_utterance)


def _build_from_kaldi_speakers(directory: Path) -> TrialSet:
    segment_by_utterance, utterances_by_speaker = read_kaldi_data(directory)
    if not utterances_by_speaker:
        raise EdgeVerifyError(f"{directory} has neither `{TRIALS_FILE}` nor `{SPEAKERS_FILE}`: add one of them.")
    sorted_utterances = {speaker: sorted(names) for speaker, names in sorted(utterances_by_speaker.items())}
    return replace(_build_from_speakers(directory, sorted_utterances), segment_by_utterance=segment_by_utterance)


def _build_from_speaker_directories(directory: Path) -> TrialSet:
    paths_by_speaker: dict[str, list[str]] = {}
    for file in find_speaker_files(directory):
        paths_by_speaker.setdefault(file.speaker, []).append(str(file.path.relative_to(directory)))
    return _build_from_speakers(directory, paths_by_speaker)


def _build_from_speakers(directory: Path, paths_by_speaker: Mapping[str, list[str]]) -> TrialSet:
    """Build a free-mode set. The first third of a speaker's files enroll; a speaker with one file is an impostor."""
    enrollment_paths = {
        speaker: paths[: (len(paths) + 1) // 3] for speaker, paths in paths_by_speaker.items() if len(paths) > 1
    }
    if not enrollment_paths:
        raise EdgeVerifyError(f"No speaker in {directory} has two recordings: one to enroll, and one to test.")
    entries = [EnrollmentEntry(speaker, path, None) for speaker, paths in enrollment_paths.items() for path in paths]
    trials = [
        Trial(profile, path, "target" if profile == speaker else "impostor", None)
        for speaker, paths in paths_by_speaker.items()
        for path in paths[len(enrollment_paths.get(speaker, ())) :]
        for profile in enrollment_paths
    ]
    return TrialSet(directory, "free", entries, trials)
