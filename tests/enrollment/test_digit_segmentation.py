import numpy as np
import pytest

from edgeverify.enrollment.capture import find_capture_fault
from edgeverify.enrollment.digit_segmentation import DigitSegmenter
from edgeverify.enrollment.enroll import enroll
from edgeverify.schema.takes import Take
from tests.support.speech import (
    IsolatedWordSpeaker,
    change_tempo,
    collect_decisions,
    get_accepted_names,
    pad_and_add_noise,
)

GROUPS = ([4, 0, 7, 1, 9], [6, 2, 5, 8, 3])


@pytest.fixture(scope="module")
def speaker(model, corpus_directory):
    return IsolatedWordSpeaker(model, corpus_directory / "dev/words/arabic/ar-19")


@pytest.fixture(scope="module")
def reference_takes(speaker):
    return [Take(pad_and_add_noise(speaker.read_digits([digit], 1)), "challenge", digit) for digit in range(10)]


@pytest.fixture(scope="module")
def segmenter(model, reference_takes):
    return DigitSegmenter(model, reference_takes)


@pytest.mark.parametrize("tempo", [0.8, 1, 1.4])
def test_segmented_takes_pass_the_enrollment_checks_and_verify(model, speaker, reference_takes, segmenter, tempo):
    takes = []
    for take_index in (2, 3):
        for digits in GROUPS:
            samples = pad_and_add_noise(change_tempo(speaker.read_digits(digits, take_index), tempo))
            takes += segmenter.extract_takes(samples + np.float32(0.02), digits)
    assert [take.digit for take in takes] == [*GROUPS[0], *GROUPS[1]] * 2
    assert find_capture_fault(model, takes) is None
    voiceprint = enroll(model, "ada", reference_takes + takes)
    answer = pad_and_add_noise(speaker.read_digits("92461"))
    for prompt, expected_names in ("92461", ["ada"]), ("92481", []):
        decisions = collect_decisions(model, [voiceprint], answer, "challenge", prompt=prompt)
        assert get_accepted_names(decisions) == expected_names


@pytest.mark.parametrize(("spoken_digits", "expected_digits"), [("40519", [4, 0, 1, 9]), ("4019", [4, 0, 1, 9])])
def test_wrong_or_omitted_digit_yields_no_take(speaker, segmenter, spoken_digits, expected_digits):
    takes = segmenter.extract_takes(pad_and_add_noise(speaker.read_digits(spoken_digits, 2)), GROUPS[0])
    assert [take.digit for take in takes] == expected_digits


@pytest.mark.parametrize("sample_count", [0, 640, 3200, 4800, 8000])
def test_fragment_of_one_digit_yields_no_other_digit(speaker, segmenter, sample_count):
    takes = segmenter.extract_takes(speaker.read_digits("4", 2)[:sample_count], GROUPS[0])
    assert {take.digit for take in takes} <= {4}
