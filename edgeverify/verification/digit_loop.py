"""Digit-loop decoding: the best sequence of a profile's ten digit templates, of any length and in any order.

It is the competing model in challenge mode, and detects wrong and extra digits.
"""

import numpy as np
from numpy.typing import NDArray

from edgeverify.acoustic.viterbi import RING_STEPS, Trellis, advance_trellis
from edgeverify.common.arrays import Ints
from edgeverify.kernels.jit import inline_kernel, kernel
from edgeverify.schema.prompts import PROMPT_DIGITS
from edgeverify.verification.hypotheses import Hypothesis

# One record per step of the attempt.
DigitLoop = NDArray[np.void]
_DIGIT_LOOP_DTYPE = np.dtype(
    [
        ("score", np.float32),  # of the best sequence of complete digits up to this step
        ("ends_digit", np.bool_),  # whether that sequence has a digit that ends at this step
        ("digit_start_step", np.int32),  # the first step of that digit
    ],
    align=True,
)

f32 = np.float32
_INSERTION_PENALTY = f32(3)  # per digit
_MIN_RELATIVE_DIGIT_GAIN = f32(0.25)  # for digit_count, relative to the mean gain of a prompted digit


def create_digit_loops(profile_count: int) -> NDArray[np.void]:
    """Return one `DigitLoop` per profile, of shape (profile_count, RING_STEPS). An attempt must fit in it."""
    return np.zeros((profile_count, RING_STEPS), _DIGIT_LOOP_DTYPE)


def count_decoded_digits(loop: DigitLoop, last_step: int) -> int:
    """Return the number of digits up to `last_step` whose net score gain exceeds the insertion penalty."""
    return _backtrack_digits(loop, last_step, _INSERTION_PENALTY)[0]


@inline_kernel
def _get_score_before(loop: DigitLoop, step: int) -> np.float32:
    return f32(loop[step - 1]["score"]) if step else f32(0)


@inline_kernel
def advance_digit_loop(trellis: Trellis, state_offsets: Ints, loop: DigitLoop, step: int) -> None:
    """Extend `loop` by `step`. Digit n has the states from `state_offsets[n]` to `state_offsets[n + 1]`."""
    previous_score = _get_score_before(loop, step)
    entry = loop[step]
    entry["score"] = previous_score
    entry["ends_digit"] = False
    for digit in range(len(state_offsets) - 1):
        last_state = state_offsets[digit + 1] - 1
        advance_trellis(trellis, state_offsets[digit], last_state + 1, step, previous_score - _INSERTION_PENALTY, 0)
        if trellis.scores[last_state] > entry["score"]:
            entry["score"] = trellis.scores[last_state]
            entry["ends_digit"] = True
            entry["digit_start_step"] = trellis.start_steps[last_state]


@kernel
def _backtrack_digits(loop: DigitLoop, last_step: int, min_gain: np.float32) -> tuple[int, np.float32]:
    """Return the number of digits up to `last_step` whose score gain exceeds `min_gain`, and the maximum gain."""
    digit_count = 0
    max_gain = f32(0)
    step = last_step
    while step >= 0:
        entry = loop[step]
        if entry["ends_digit"]:
            step = entry["digit_start_step"]
            gain = entry["score"] - _get_score_before(loop, step)
            digit_count += gain > min_gain
            max_gain = max(max_gain, gain)
        step -= 1
    return digit_count, max_gain


@inline_kernel
def measure_digit_sequence(loop: DigitLoop, start_step: int, path_score: np.float32, hypothesis: Hypothesis) -> None:
    """Set the digit fields of `hypothesis`, whose path through the prompt starts at `start_step`."""
    step = int(hypothesis["step"])
    prompt_gain = path_score - PROMPT_DIGITS * _INSERTION_PENALTY
    loop_gain = loop[step]["score"] - _get_score_before(loop, start_step)
    mean_digit_gain = max(prompt_gain, f32(1)) / f32(PROMPT_DIGITS)
    hypothesis["competitor_margin"] = max(f32(0), loop_gain - prompt_gain)
    hypothesis["leading_digit_ratio"] = _backtrack_digits(loop, start_step - 1, f32(0))[1] / mean_digit_gain
    hypothesis["digit_count"] = _backtrack_digits(loop, step, f32(_MIN_RELATIVE_DIGIT_GAIN * mean_digit_gain))[0]
