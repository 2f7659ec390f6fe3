"""`history`, `pause` and `resume` while no daemon is running."""

import json
from datetime import date, timedelta

import pytest

from edgeverify.storage.history_files import append_history_entry
from edgeverify.storage.pause_file import is_pause_requested
from tests.support.history import create_entry

YESTERDAY = date.today() - timedelta(days=1)


@pytest.fixture
def history_directory(state_directory):
    state_directory.mkdir()
    for entry in [
        create_entry("2020-06-01 12:00", score=-2.04, threshold=5.5, snr_db=6.2),
        create_entry("2020-06-01 23:59:59", outcome="opened", reason="match", name="ada", score=9.0, threshold=5.5),
        create_entry("2020-06-02 00:00", reason="paused", claimed=None, clock_synchronized=False),
        create_entry(f"{YESTERDAY} 08:00", reason="disabled", name="Zoë", claimed="Zoë"),
    ]:
        append_history_entry(state_directory, entry)
    return state_directory


def test_table_names_only_verified_speakers_and_gives_advice(run_cli, history_directory):
    _, impostor, opened, paused, guest, footnote = (
        " ".join(row.split()) for row in run_cli("history").stdout.splitlines()
    )
    assert impostor.startswith(
        "2020-06-01 12:00:00 someone claiming ada refused wrong-voice -2.0 < +5.5 6 dB right words"
    )
    assert "noise may be the cause" in impostor
    assert opened == "2020-06-01 23:59:59 ada opened match +9.0 >= +5.5 -"
    assert paused.startswith("2020-06-02 00:00:00? someone refused paused") and "edgeverify resume" in paused
    assert "08:00:00 Zoë refused disabled" in guest and "unsynchronized" in footnote


@pytest.mark.parametrize(
    ("arguments", "expected_reasons"),
    [
        (["ada"], ["wrong-voice", "match"]),
        (["ZOE\N{COMBINING DIAERESIS}"], ["disabled"]),
        (["nobody"], []),
        (["--since", "yesterday", "--until", "yesterday"], ["disabled"]),
        (["--until", "2020-06-01"], ["wrong-voice", "match"]),
        (["--since", "2020-06-01 12:01", "--until", "2020-06-02T00:00"], ["match", "paused"]),
    ],
)
def test_entries_are_filtered_by_name_and_time(run_cli, history_directory, arguments, expected_reasons):
    assert [
        entry["reason"] for entry in json.loads(run_cli("history", *arguments, "--json").stdout)
    ] == expected_reasons


@pytest.mark.parametrize("arguments", [["--since", "01/02/2030"], ["--since", "today", "--until", "yesterday"]])
def test_invalid_time_is_an_error(run_cli, arguments):
    result = run_cli("history", *arguments)
    assert (result.exit_code, result.stdout) == (2, "") and "--since" in result.stderr


def test_missing_state_directory_has_no_history_and_cannot_be_paused(run_cli, state_directory):
    assert run_cli("history", "--json").stdout == "[]\n"
    assert (run_cli("pause").exit_code, state_directory.exists()) == (2, False)


def test_pause_is_stored_for_next_start(run_cli, history_directory):
    for command, expected_request in [("pause", True), ("pause", True), ("resume", False), ("resume", False)]:
        assert (run_cli(command).exit_code, is_pause_requested(history_directory)) == (0, expected_request)
