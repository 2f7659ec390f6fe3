"""Events, scores and JSON output equal the recorded ones. After an intended change, run `make golden`."""

import json
import math

import pytest

from tests.golden import recorder
from tests.support.environment import require_programs

# Covers float32 summation order, which varies with the CPU, and JSON scores that are rounded to three decimals.
_ABSOLUTE_TOLERANCE = 0.002
_RELATIVE_TOLERANCE = 1e-4


def find_differences(actual, expected, path=""):
    """Yield a line for each leaf that differs. Floats are compared within the tolerances, and all else exactly."""
    if isinstance(actual, dict) and isinstance(expected, dict) and actual.keys() == expected.keys():
        for key in expected:
            yield from find_differences(actual[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for index in range(len(expected)):
            yield from find_differences(actual[index], expected[index], f"{path}[{index}]")
    elif not is_equal(actual, expected):
        yield f"{path}: expected {expected!r}, got {actual!r}"


def is_equal(actual, expected):
    if isinstance(actual, float) and isinstance(expected, float):
        return math.isclose(actual, expected, rel_tol=_RELATIVE_TOLERANCE, abs_tol=_ABSOLUTE_TOLERANCE)
    return type(actual) is type(expected) and actual == expected


def assert_matches_golden(outputs, filename):
    expected = json.loads((recorder.GOLDEN_DIRECTORY / filename).read_text())
    differences = list(find_differences(json.loads(json.dumps(outputs)), expected))
    assert not differences, "\n".join([f"{len(differences)} values differ from {filename}:", *differences])


def test_demo_events_match_golden():
    assert_matches_golden(recorder.record_demo_events(), "demo_events.json")


def test_corpus_events_match_golden(corpus_directory):
    assert_matches_golden(recorder.record_corpus_events(corpus_directory), "corpus_events.json")


def test_command_json_matches_golden(tmp_path):
    assert_matches_golden(recorder.record_command_outputs(tmp_path), "commands.json")


def test_daemon_json_matches_golden(tmp_path_factory):
    require_programs("pulseaudio", "pactl")
    assert_matches_golden(recorder.record_daemon_outputs(tmp_path_factory.mktemp("door")), "daemon.json")


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"events": [1.0005, "ada"]}, 0),
        ({"events": [1.01, "ada"]}, 1),
        ({"events": [math.nan, "ben"]}, 2),
        ({"events": [None, "ada"]}, 1),
        ({"events": [1.0]}, 1),
        ({"events": [1.0, "ada"], "extra": 0}, 1),
    ],
)
def test_comparison_tolerates_only_float_rounding(actual, difference_count):
    assert len(list(find_differences(actual, {"events": [1.0, "ada"]}))) == difference_count
