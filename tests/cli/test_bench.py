"""`edgeverify bench`. No test here asserts a speed."""

import json

import pytest


@pytest.mark.parametrize("model_name", ["default", "classic"])
def test_bench_times_llr_path_and_whole_verifier(run_cli, state_directory, model_name):
    result = run_cli("bench", "--seconds", 1, "--model", model_name, "--json")
    seconds_per_hop = json.loads(result.stdout)["seconds_a_hop"]
    assert result.exit_code == 0
    assert {label.split(",")[0] for label in seconds_per_hop} == {"LLR path", "Whole verifier"}
    assert all(seconds > 0 for seconds in seconds_per_hop.values())
    assert not state_directory.exists()


def test_bench_reports_second_pass_time(run_cli, campplus_state_directory):
    assert json.loads(run_cli("bench", "--seconds", 1, "--json").stdout)["second_pass_seconds"] > 0


def test_bench_table_fits_80_columns(run_cli):
    lines = run_cli("bench", "--seconds", 1).stdout.splitlines()
    assert "us a hop" in lines[0]
    assert sum(line.endswith("%") for line in lines) == 5
    assert max(map(len, lines)) <= 80


def test_bench_rejects_zero_seconds(run_cli):
    result = run_cli("bench", "--seconds", 0)
    assert result.exit_code == 2
    assert "--seconds" in result.stderr
