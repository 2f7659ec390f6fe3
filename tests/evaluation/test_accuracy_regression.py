"""Accuracy must match the stored baseline. An improvement fails too, so that the baseline cannot become loose.

After an intended change to the model, the calibration or the scoring, run `make accuracy-baseline`.
"""

import json

import pytest

from edgeverify.schema.modes import MODES
from tests.evaluation.accuracy_baseline import BASELINE_PATH, measure_accuracy

# The tolerances allow for floating-point differences between CPUs, which can move one trial across a threshold.
SCALAR_TOLERANCES = {"eer_percent": 0.5, "cllr": 0.005, "median_target_score": 0.1}
ACCEPT_COUNT_TOLERANCE = 1
HINT = "if the change is intended, run `make accuracy-baseline`"


@pytest.mark.parametrize("mode", MODES)
def test_accuracy_matches_baseline(model, corpus_directory, tmp_path, mode):
    expected = json.loads(BASELINE_PATH.read_text())[mode]
    actual = measure_accuracy(model, mode, corpus_directory, tmp_path)
    assert actual["trial_counts"] == expected["trial_counts"], HINT
    assert actual["accept_counts"] == pytest.approx(expected["accept_counts"], abs=ACCEPT_COUNT_TOLERANCE), HINT
    for metric, tolerance in SCALAR_TOLERANCES.items():
        assert actual[metric] == pytest.approx(expected[metric], abs=tolerance), f"{metric}: {HINT}"
