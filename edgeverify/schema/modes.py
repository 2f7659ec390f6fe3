"""The verification modes and their parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from edgeverify.schema.prompts import ANSWER_TIMEOUT_SECONDS

Mode = Literal["free", "phrase", "challenge"]
MODES: tuple[Mode, ...] = get_args(Mode)
DEFAULT_MODE: Mode = "free"


@dataclass(frozen=True)
class EndpointConfig:
    """The rules that start and end an attempt.

    Attributes:
        onset_logit: An attempt starts when the VAD logit exceeds this for `onset_hops` consecutive hops.
        onset_hops: The minimum onset duration, in 10 ms hops.
        min_trailing_silence_seconds: The duration of non-speech that ends an attempt.
        max_attempt_seconds: The duration after which an attempt ends regardless of speech.
    """

    onset_logit: float
    onset_hops: int
    min_trailing_silence_seconds: float
    max_attempt_seconds: float


@dataclass(frozen=True, kw_only=True)
class ModeConfig:
    """The parameters that differ between modes.

    Attributes:
        is_text_dependent: Whether speech is aligned with enrolled word templates.
        requires_prompt: Whether the text is a prompted digit sequence. If so, each enrollment take contains one
            digit, and a verifier accepts one answer.
        detects_loops: Whether looped audio is detected and excluded from scoring.
        max_speaker_networks: How many of the model's speaker networks run; None for all.
        endpoint: The endpointing rules for verification.
        min_take_speech_seconds: The minimum speech duration of an enrollment take.
        take_trailing_silence_seconds: The duration of non-speech that ends a take at the microphone.
        max_take_seconds: The maximum duration of a take at the microphone.
    """

    is_text_dependent: bool
    requires_prompt: bool
    detects_loops: bool
    max_speaker_networks: int | None
    endpoint: EndpointConfig
    min_take_speech_seconds: float
    take_trailing_silence_seconds: float
    max_take_seconds: float

    @property
    def uses_passphrase(self) -> bool:
        """Whether the text is a fixed phrase chosen at enrollment."""
        return self.is_text_dependent and not self.requires_prompt


# Text-dependent modes have lower onset thresholds: the text threshold rejects noise, but a missed first word cannot
# be recovered. They skip loop detection: a loop cannot match a template, and a sustained vowel resembles a loop.
MODE_CONFIGS: Mapping[Mode, ModeConfig] = {
    "free": ModeConfig(
        is_text_dependent=False,
        requires_prompt=False,
        detects_loops=True,
        max_speaker_networks=None,
        endpoint=EndpointConfig(
            onset_logit=1.5, onset_hops=6, min_trailing_silence_seconds=0.96, max_attempt_seconds=8
        ),
        min_take_speech_seconds=1.0,
        take_trailing_silence_seconds=1.5,
        max_take_seconds=60.0,
    ),
    "phrase": ModeConfig(
        is_text_dependent=True,
        requires_prompt=False,
        detects_loops=False,
        max_speaker_networks=1,  # this mode runs continuously, and template scores compensate for the second network
        endpoint=EndpointConfig(
            onset_logit=0.5, onset_hops=4, min_trailing_silence_seconds=1.6, max_attempt_seconds=120
        ),
        min_take_speech_seconds=0.2,
        take_trailing_silence_seconds=0.8,
        max_take_seconds=8.0,
    ),
    "challenge": ModeConfig(
        is_text_dependent=True,
        requires_prompt=True,
        detects_loops=False,
        max_speaker_networks=None,
        endpoint=EndpointConfig(
            onset_logit=0.0,
            onset_hops=3,
            min_trailing_silence_seconds=2.4,
            max_attempt_seconds=ANSWER_TIMEOUT_SECONDS + 1,
        ),
        min_take_speech_seconds=0.12,
        take_trailing_silence_seconds=0.4,
        max_take_seconds=3.0,
    ),
}
