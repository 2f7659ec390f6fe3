"""Trial lists without a header: VoxCeleb's `1 a.wav b.wav`, Kaldi's `a b target`, or pairs without labels."""

import csv
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edgeverify.common.errors import EdgeVerifyError, MissingRecordingError
from edgeverify.evaluation.kaldi import RECORDINGS_FILE, AudioSegment, KaldiData, read_kaldi_data
from edgeverify.evaluation.tables import find_listed_file, read_records

_WORD_LABELS = {"target": "target", "nontarget": "impostor"}
_LABELS = {"1": "target", "0": "impostor"} | _WORD_LABELS


class ListedTrial(NamedTuple):
    location: str  # for error messages
    enrollment_name: str
    test_name: str
    label: str  # "target" or "impostor", or empty if the list has no labels


class TrialList(NamedTuple):
    trials: list[ListedTrial]
    utterances_by_profile: dict[str, list[str]]  # keyed by `enrollment_name`
    segment_by_utterance: dict[str, AudioSegment]


def parse_trial_list(path: Path) -> list[ListedTrial]:
    """Return the trials in the file at `path`. Its first line determines the layout of all lines."""
    rows = [(location, _split_fields(line)) for location, line in read_records(path)]
    rows = [(location, fields) for location, fields in rows if fields]
    if not rows:
        raise EdgeVerifyError(f"{path} contains no trials.")
    label_index = _find_label_index(*rows[0])
    field_count = len(rows[0][1])
    trials = []
    for location, fields in rows:
        if len(fields) != field_count:
            raise EdgeVerifyError(f"{location} has {len(fields)} fields, and the first trial has {field_count}.")
        label = "" if label_index is None else fields.pop(label_index).lower()
        if label_index is not None and label not in _LABELS:
            raise EdgeVerifyError(f"{location}: the label is {label!r}, and must be one of {', '.join(_LABELS)}.")
        trials.append(ListedTrial(location, fields[0], fields[1], _LABELS.get(label, "")))
    return trials


def read_trial_list(path: Path, data_directories: Sequence[Path]) -> TrialList:
    """Read the list at `path`, and find each name in the first of `data_directories` that has it.

    A name is an utterance of a Kaldi data directory, or a path relative to any other directory. An enrollment name can
    also be a Kaldi speaker, which stands for those of its utterances that no trial tests.
    """
    trials = parse_trial_list(path)
    sources = [read_kaldi_data(item) if (item / RECORDINGS_FILE).exists() else item for item in data_directories]
    speakers = ChainMap(*(source.utterances_by_speaker for source in sources if isinstance(source, KaldiData)))
    test_names = {trial.test_name for trial in trials}
    utterances_by_profile: dict[str, list[str]] = {}
    segment_by_utterance: dict[str, AudioSegment] = {}
    for location, profile, test_name, _ in trials:
        if profile not in utterances_by_profile:
            utterances_by_profile[profile] = [profile]
            if profile in speakers and _find_segment(profile, sources) is None:
                utterances_by_profile[profile] = [name for name in speakers[profile] if name not in test_names]
            if not utterances_by_profile[profile]:
                raise EdgeVerifyError(f"{location}: every utterance of {profile!r} is tested, so none can enroll.")
        for name in (*utterances_by_profile[profile], test_name):
            if not (segment := segment_by_utterance.get(name) or _find_segment(name, sources)):
                directories = " or ".join(map(str, data_directories))
                raise MissingRecordingError(f"{location}: there is no recording {name!r} in {directories}")
            segment_by_utterance[name] = segment
    return TrialList(trials, utterances_by_profile, segment_by_utterance)


def _split_fields(line: str) -> list[str]:
    """Split `line` at the tabs, semicolons or commas of a spreadsheet's row, or else at whitespace."""
    spaced_fields = _parse_row(" ".join(line.split()), " ")
    for delimiter in "\t;,":
        if delimiter in line:
            fields = _parse_row(line, delimiter)
            if len(fields) in (0, 3) or len(spaced_fields) <= len(fields):
                return fields
    return spaced_fields


def _parse_row(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _find_label_index(location: str, fields: list[str]) -> int | None:
    if len(fields) == 2:
        return None
    if len(fields) == 3:
        for index, labels in ((2, _WORD_LABELS), (0, _LABELS), (2, _LABELS)):  # a Kaldi ID can be a number
            if fields[index].lower() in labels:
                return index
    raise EdgeVerifyError(
        f"{location} is not a trial: write `1 a.wav b.wav` or `a b target` on each line, without a header, "
        "and quote a name that contains a space. For `enroll.tsv` and `trials.tsv`, give their directory."
    )


def _find_segment(name: str, sources: Sequence[KaldiData | Path]) -> AudioSegment | None:
    for source in sources:
        if isinstance(source, KaldiData):
            if name in source.segment_by_utterance:
                return source.segment_by_utterance[name]
        elif path := find_listed_file(source, name):
            return AudioSegment(path)
    return None
