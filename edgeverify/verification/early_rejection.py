"""Early rejection: excludes a profile from the rest of an attempt.

Profiles are excluded independently, so a profile's scores do not depend on the other profiles.
"""

import numpy as np

from edgeverify.kernels.jit import kernel
from edgeverify.kernels.struct import KernelStruct
from edgeverify.model.calibration import ModeCalibration
from edgeverify.schema.events import NO_SCORE
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.verification.fusion import FusedScores
from edgeverify.verification.hypotheses import Hypotheses

REJECT_THRESHOLD = -6.0  # nats; by Wald's bound, at most e^-6 of target attempts ever reach it
# Nats below the accept threshold. A second-pass score changes little with more speech, and rarely rises by this much.
_SECOND_PASS_REJECT_MARGIN = 7.0
_MIN_RELIABLE_SPEECH_SECONDS = 1.5  # with less speech, only REJECT_THRESHOLD applies
# The delay between a text match and its rejection, in which a later end point or another profile may be accepted.
REJECT_DELAY_STEPS = 4


def compute_reject_threshold(calibration: ModeCalibration, accept_threshold: float) -> float:
    """Return the speaker LLR, in nats, at which free mode excludes a profile."""
    if "second_pass_cosine" in calibration.speaker_weights:
        return max(REJECT_THRESHOLD, accept_threshold - _SECOND_PASS_REJECT_MARGIN)
    return REJECT_THRESHOLD


class EarlyRejection(KernelStruct):
    """Tracks the last step at which each of `profile_count` profiles can be accepted.

    In free mode, a speaker LLR at or below `reject_threshold` excludes the profile. In challenge mode, its first text
    match does, after `REJECT_DELAY_STEPS`, because a prompt allows one answer. A passphrase may be repeated, so phrase
    mode excludes no profile.
    """

    def __init__(self, mode: Mode, profile_count: int, reject_threshold: float = REJECT_THRESHOLD) -> None:
        config = MODE_CONFIGS[mode]
        self.reject_threshold = np.float64(reject_threshold)
        self.excludes_on_speaker_llr = np.bool_(not config.is_text_dependent)
        self.excludes_on_text_match = np.bool_(config.requires_prompt)
        self.has_last_step = np.zeros(profile_count, np.bool_)
        self.last_steps = np.zeros(profile_count, np.int64)  # valid where has_last_step is set

    @property
    def final_step(self) -> int | None:
        """The last step at which any profile can be accepted, or None while some profile has no limit."""
        return int(self.last_steps.max()) if all(self.has_last_step.tolist()) else None

    def reset(self) -> None:
        """Start a new attempt."""
        self.has_last_step.fill(False)

    def apply(self, hypotheses: Hypotheses, scores: FusedScores) -> None:
        """Set `score` to `NO_SCORE`, in place, for each hypothesis after the last step of its profile."""
        _apply_early_rejection(self, hypotheses, scores)


@kernel
def _apply_early_rejection(rejection: EarlyRejection, hypotheses: Hypotheses, scores: FusedScores) -> None:
    for index in range(len(hypotheses)):
        profile_index = hypotheses[index]["profile_index"]
        step = hypotheses[index]["step"]
        fused = scores[index]
        is_reliable = hypotheses[index]["speech_seconds"] >= _MIN_RELIABLE_SPEECH_SECONDS
        threshold = rejection.reject_threshold if is_reliable else REJECT_THRESHOLD
        if rejection.has_last_step[profile_index]:
            if step > rejection.last_steps[profile_index]:
                fused["score"] = NO_SCORE
        elif rejection.excludes_on_text_match and fused["is_text_match"]:
            rejection.has_last_step[profile_index] = True
            rejection.last_steps[profile_index] = step + REJECT_DELAY_STEPS
        elif rejection.excludes_on_speaker_llr and fused["score"] > NO_SCORE and fused["speaker_llr"] <= threshold:
            rejection.has_last_step[profile_index] = True
            rejection.last_steps[profile_index] = step
