import pytest

from edgeverify import Take, enroll
from edgeverify.common.errors import UnsafeEnrollmentError
from tests.support.digits import DIGIT_WORDS
from tests.support.speech import pad_and_add_noise, read_cached_audio


@pytest.fixture
def read_take(corpus_directory):
    """Return a function that labels recording `take_index` of the word for `spoken_digit` as `digit`."""
    directory = corpus_directory / "dev/words/arabic/ar-14"

    def read_take(digit, spoken_digit, take_index):
        samples = read_cached_audio(directory / DIGIT_WORDS[spoken_digit] / f"{take_index:02}.opus")
        return Take(pad_and_add_noise(samples), "challenge", digit)

    return read_take


@pytest.fixture
def takes(read_take):
    return [read_take(digit, digit, index) for digit in range(10) for index in (1, 2, 3)]


def test_distinct_digits_are_accepted(built_in_model, takes):
    assert enroll(built_in_model, "ada", takes).modes == ("challenge",)


def test_one_word_for_all_digits_is_refused(built_in_model, read_take):
    takes = [read_take(digit, 7, (digit + 3 * index) % 9 + 1) for digit in range(10) for index in range(3)]
    with pytest.raises(UnsafeEnrollmentError, match="digits 0, 1, 2, 3, 4, 5, 6, 7, 8 and 9 cannot be told apart"):
        enroll(built_in_model, "ada", takes)


@pytest.mark.parametrize("take_indices", [(4, 5, 6), (1, 2, 3)], ids=["other recordings", "copies"])
def test_word_of_one_digit_enrolled_for_another_is_refused(built_in_model, takes, read_take, take_indices):
    takes[6:9] = [read_take(2, 7, index) for index in take_indices]
    with pytest.raises(UnsafeEnrollmentError, match="digits 2 and 7 cannot be told apart"):
        enroll(built_in_model, "ada", takes)


def test_added_takes_of_another_digit_are_named(built_in_model, takes, read_take):
    takes += [read_take(2, 7, index) for index in (4, 5, 6)]
    with pytest.raises(UnsafeEnrollmentError, match="of digit 2 is enrolled as the digit 2, but sounds like 7"):
        enroll(built_in_model, "ada", takes)
