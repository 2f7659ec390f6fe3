"""Reading and validation of trial sets."""

import shutil

import pytest

from edgeverify.demo.clips import get_clip_path
from edgeverify.evaluation.trials import read_trial_set


@pytest.mark.parametrize(
    "reformat_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n\n").rstrip(),
        lambda text: "".join('"' + line.replace("\t", '";"') + '";\r\n' for line in text.splitlines()) + ";;;\r\n",
        lambda text: text.replace("\t", ", ").replace("profile", "Profile"),
        lambda text: text.replace("ë", "e\u0308"),
    ],
    ids=["BOM and CRLF", "blank lines", "quotes and semicolons", "commas and capitals", "decomposed accents"],
)
def test_spreadsheet_formatting_does_not_change_trial_set(tmp_path, reformat_text):
    tables = {
        "enroll.tsv": "profile\tmode\tpath\tdigit\nZoë\tchallenge\tmy take.wav\t0\n",
        "trials.tsv": "profile\tpath\tlabel\tprompt\nZoë\tb.wav\ttarget\t01793\n",
    }
    trial_sets = []
    for transform_text in (str, reformat_text, lambda text: text.replace("01793", "1793")):
        for filename, text in tables.items():
            (tmp_path / filename).write_bytes(transform_text(text).encode())
        trial_sets.append(read_trial_set(tmp_path))
    assert trial_sets[0].trials == [("Zoë", "b.wav", "target", "01793")]
    assert trial_sets[0] == trial_sets[1] == trial_sets[2]


@pytest.mark.parametrize(
    ("trials_text", "options", "expected_message"),
    [
        ("profile\tfile\nada\tb.wav\n", [], "no `path` column"),
        ("profile\tpath\nbob\tb.wav\n", [], "line 2: the profile 'bob'"),
        ("profile\tpath\tlabel\nada\tb.wav\tyes\n", [], "line 2: `label` is 'yes'"),
        ("profile\tpath\tlabel\nada\tb.wav\ttarget\n", [], "b.wav"),
        ("profile\tpath\tlabel\nada\tb.wav\ttarget\n", ["--folds", 5], "at most half"),
        ("profile\tpath\nada\tb.wav\n", [], "add --scores"),
        ("profile\tpath\nada\tb.wav\n", ["--scores", "trials.tsv"], "part of the trial set"),
    ],
)
def test_invalid_trial_set_gives_one_line_error(run_cli, tmp_path, monkeypatch, trials_text, options, expected_message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(get_clip_path("ada-enroll-free"), "a.opus")
    (tmp_path / "enroll.tsv").write_text("profile\tmode\tpath\nada\tfree\ta.opus\n")
    (tmp_path / "trials.tsv").write_text(trials_text)
    result = run_cli("eval", ".", *options)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert expected_message in result.stderr
    assert (tmp_path / "trials.tsv").read_text() == trials_text
