"""Generation and validation of challenge prompts."""

import secrets
import string
from itertools import pairwise

from edgeverify.common.arguments import create_argument_error

DIGITS = range(10)
PROMPT_DIGITS = 5
CHALLENGES_PER_ROUND = 3  # after one passphrase or button press
ANSWER_TIMEOUT_SECONDS = 10.0


def is_near_counting_sequence(prompt: str) -> bool:
    """Return whether `prompt` differs in at most one digit from consecutive ascending digits (modulo 10)."""
    offsets = [(int(digit) - index) % 10 for index, digit in enumerate(prompt)]
    return max(map(offsets.count, offsets)) >= PROMPT_DIGITS - 1


def _is_counting_subsequence(prompt: str) -> bool:
    """Return whether `prompt` is a subsequence of some rotation of 0123456789."""
    return sum((int(current) - int(previous)) % 10 for previous, current in pairwise(prompt)) < 10


def new_prompt() -> str:
    """Return five distinct random digits, excluding sequences that a recording of counting would match."""
    while True:
        prompt = "".join(secrets.SystemRandom().sample(string.digits, PROMPT_DIGITS))
        if not (is_near_counting_sequence(prompt) or _is_counting_subsequence(prompt)):
            return prompt


def is_valid_prompt(prompt: str) -> bool:
    """Return whether `prompt` consists of exactly PROMPT_DIGITS ASCII digits."""
    return len(prompt) == PROMPT_DIGITS and prompt.isascii() and prompt.isdigit()


def validate_prompt(prompt: str | None) -> str:
    """Return `prompt`. Raise EdgeVerifyError if it is None or invalid."""
    if not (isinstance(prompt, str) and is_valid_prompt(prompt)):
        raise create_argument_error("prompt", f"a string of {PROMPT_DIGITS} digits, such as '40917'", prompt)
    return prompt
