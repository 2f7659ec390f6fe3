"""VoxCeleb lists, and Kaldi trials and data directories."""

import contextlib
import json

import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from edgeverify import EdgeVerifyError, read_audio
from edgeverify.demo.clips import get_clip_path
from edgeverify.evaluation.kaldi import read_kaldi_data
from edgeverify.evaluation.trial_lists import parse_trial_list
from edgeverify.evaluation.trials import read_trial_set
from tests.evaluation.trial_sets import read_tsv_rows

# Each enrollment has less speech than `enroll` requires.
SEGMENTS = {"ada-1": ("ada", 0, 4), "ada-2": ("ada", 5, 9), "ben-1": ("ben", 0, 4), "ben-2": ("ben", 5, 9)}
TRIALS = [("ada-1", "ada-2", True), ("ada-1", "ben-2", False), ("ben-1", "ben-2", True), ("ben-1", "ada-2", False)]
LINE_FORMATS = {"{number} {0} {1}": True, "{0} {1} {word}": True, "{0} {1} {number}": True, "{0} {1}": False}

names = st.text("abZë話01._/-=", min_size=1, max_size=8).filter(lambda name: name not in ("0", "1"))
table_text = st.text(st.sampled_from(' \t\n\r,;"#|\0') | st.characters(codec="utf-8")) | st.lists(
    st.lists(st.sampled_from(["a", "b", "a.wav", "1", "0", "-1", "nan", "inf", "target", "|"]), max_size=5).map(
        " ".join
    )
).map("\n".join)


def format_trials(line_format, trials):
    return [
        line_format.format(first, second, number=int(is_target), word="target" if is_target else "nontarget")
        for first, second, is_target in trials
    ]


def write_lines(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture(scope="module")
def scratch_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture
def kaldi_directory(tmp_path):
    directory = tmp_path / "data"
    write_lines(directory / "wav.scp", [f"{name} {get_clip_path(f'{name}-enroll-free')}" for name in ("ada", "ben")])
    write_lines(directory / "segments", [" ".join(map(str, (name, *span))) for name, span in SEGMENTS.items()])
    write_lines(directory / "utt2spk", [f"{name} {name[:3]}" for name in SEGMENTS])
    write_lines(directory / "trials", format_trials("{0} {1} {word}", TRIALS))
    return directory


def test_voxceleb_list_and_kaldi_segments_give_same_scores_for_short_enrollments(run_cli, kaldi_directory, tmp_path):
    (tmp_path / "wav").mkdir()
    for name, (speaker, start, end) in SEGMENTS.items():
        samples = read_audio(get_clip_path(f"{speaker}-enroll-free"))[start * 16000 : end * 16000]
        soundfile.write(tmp_path / "wav" / f"{name}.wav", samples, 16000, "FLOAT")
    write_lines(tmp_path / "list.txt", format_trials("{number} {0}.wav {1}.wav", TRIALS))
    assert "--data" in run_cli("eval", tmp_path / "list.txt").stderr

    scores = []
    for arguments in ([tmp_path / "list.txt", "--data", tmp_path / "wav"], [kaldi_directory]):
        result = run_cli("eval", *arguments, "--json", "--scores", tmp_path / "scores.tsv")
        eer = json.loads(result.stdout)[0]
        assert (eer["name"], eer["value"]) == ("EER", 0)
        rows = read_tsv_rows(tmp_path / "scores.tsv")
        assert [(row["profile"][:5], row["path"][:5]) for row in rows] == [trial[:2] for trial in TRIALS]
        scores.append([float(row["score"]) for row in rows])
    assert scores[0] == scores[1]
    assert min(scores[0]) > -1000


def test_kaldi_speaker_enrolls_only_untested_utterances(kaldi_directory):
    write_lines(kaldi_directory / "trials", ["ada ada-2 target", "ben ada-2 nontarget"])
    entries = read_trial_set(kaldi_directory / "trials").enrollment_entries
    assert [entry[:2] for entry in entries] == [("ada", "ada-1"), ("ben", "ben-1"), ("ben", "ben-2")]


def test_kaldi_directory_without_trials_tests_every_speaker(kaldi_directory):
    (kaldi_directory / "trials").unlink()
    trial_set = read_trial_set(kaldi_directory)
    assert [entry.path for entry in trial_set.enrollment_entries] == ["ada-1", "ben-1"]
    assert sorted(trial[:3] for trial in trial_set.trials) == sorted(
        (first[:3], second, "target" if is_target else "impostor") for first, second, is_target in TRIALS
    )


def test_speakers_are_linked_through_files_on_either_side(kaldi_directory):
    write_lines(kaldi_directory / "trials", ["ada-2 ben-1 nontarget", "ada-1 ada-2 target", "ben-1 ben-2 target"])
    speakers = read_trial_set(kaldi_directory).infer_speakers()
    assert speakers == (["ada-1", "ada-1", "ben-1"], ["ben-1", "ada-1", "ben-1"])


def test_file_name_matches_in_either_unicode_form(tmp_path):
    paths = [tmp_path / "zo\u00eb.wav", tmp_path / "rene\u0301.wav"]
    for path in paths:
        path.touch()
    write_lines(tmp_path / "list.txt", ["0 zoe\u0308.wav ren\u00e9.wav"])
    assert [segment.path for segment in read_trial_set(tmp_path / "list.txt").segment_by_utterance.values()] == paths


def test_command_in_wav_scp_is_not_run(run_cli, kaldi_directory, tmp_path):
    write_lines(kaldi_directory / "wav.scp", [f"ada touch {tmp_path / 'marker'} |"])
    result = run_cli("eval", kaldi_directory)
    assert (result.exit_code, "line 1 holds a command" in result.stderr) == (2, True)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("filename", "lines", "expected_message"),
    [
        ("trials", [], "no trials"),
        ("trials", ["enroll test label"], "line 1 is not a trial"),
        ("trials", ["ada-1 ada-2 target", "", "ada-1 ben-2"], "line 3 has 2 fields"),
        ("trials", ["ada-1 ada-2 target", "ada-1 ben-2 0.7"], "line 2: the label is '0.7'"),
        ("trials", ["# a comment", "1 ada-1 ada-2", "#N/A ada-1 ben-2"], "line 3: the label is '#n/a'"),
        ("trials", ["ada-1 eve-2 target"], "no recording 'eve-2'"),
        ("trials", ["ada ada-1 target", "ada ada-2 target"], "none can enroll"),
        ("wav.scp", ["ada missing.wav"], "no file 'missing.wav'"),
        ("wav.scp", ["ada"], "has no value"),
        ("segments", ["ada-1 ada 0 1", "ada-1 ada 1 2"], "line 2: the ID 'ada-1' occurs twice"),
        ("segments", ["ada-1 ada 0,5 4"], "in seconds"),
        ("segments", ["ada-1 ada 4 2"], "not a time range"),
        ("segments", [f"{name} ada 900 904" for name in SEGMENTS], "after the end"),
        ("utt2spk", ["eve-1 eve"], "'eve-1' has no audio"),
    ],
)
def test_invalid_table_gives_one_line_error(run_cli, kaldi_directory, filename, lines, expected_message):
    write_lines(kaldi_directory / filename, lines)
    result = run_cli("eval", kaldi_directory)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert expected_message in result.stderr


@pytest.mark.parametrize("filename", ["list.txt", "wav.scp"])
def test_scores_do_not_overwrite_an_input(run_cli, kaldi_directory, filename):
    list_path = (kaldi_directory / "trials").rename(kaldi_directory / "list.txt")
    assert "part of the trial set" in run_cli("eval", list_path, "--scores", kaldi_directory / filename).stderr


def test_names_that_look_like_formulas_are_written_as_text(run_cli, tmp_path):
    for name in ("=1+1", "@a"):
        (tmp_path / name).symlink_to(get_clip_path("ada-free"))
    write_lines(tmp_path / "list.txt", ["=1+1 @a"])
    assert run_cli("eval", tmp_path / "list.txt", "--scores", tmp_path / "scores.tsv").exit_code == 0
    [row] = read_tsv_rows(tmp_path / "scores.tsv")
    assert (row["profile"], row["path"]) == ("'=1+1", "'@a")


@given(
    trials=st.lists(st.tuples(names, names, st.booleans()), min_size=1, max_size=5),
    line_format=st.sampled_from(list(LINE_FORMATS)),
    separator=st.sampled_from([" ", "   ", "\t", " \t", ",", ", ", ";"]),
    line_end=st.sampled_from(["\n", "\r\n", " \n\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_formatted_list_parses_to_its_trials(scratch_directory, trials, line_format, separator, line_end, encoding):
    has_labels = LINE_FORMATS[line_format]
    lines = format_trials(line_format.replace(" ", separator), trials)
    (scratch_directory / "list").write_bytes(line_end.join(lines).encode(encoding))
    assert [trial[1:] for trial in parse_trial_list(scratch_directory / "list")] == [
        (first, second, has_labels * ("target" if is_target else "impostor")) for first, second, is_target in trials
    ]


@given(text=table_text)
def test_any_list_is_parsed_or_refused(scratch_directory, text):
    (scratch_directory / "list").write_text(text)
    with contextlib.suppress(EdgeVerifyError):
        trials = parse_trial_list(scratch_directory / "list")
        assert all(trial.enrollment_name and trial.test_name for trial in trials)
        assert len({bool(trial.label) for trial in trials}) == 1


@given(filename=st.sampled_from(["wav.scp", "segments", "utt2spk"]), text=table_text)
def test_any_kaldi_table_is_parsed_or_refused(scratch_directory, filename, text):
    tables = {"a.wav": "", "wav.scp": "a a.wav", "segments": "b a 0 -1", "utt2spk": "", filename: text}
    for name, content in tables.items():
        (scratch_directory / name).write_text(content)
    with contextlib.suppress(EdgeVerifyError):
        for path, start_seconds, end_seconds in read_kaldi_data(scratch_directory).segment_by_utterance.values():
            assert path == scratch_directory / "a.wav"
            assert 0 <= start_seconds < (1e9 if end_seconds is None else end_seconds)
