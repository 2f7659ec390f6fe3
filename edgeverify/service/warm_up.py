"""Kernel warm-up. numba compiles or loads a kernel on its first call, which must not happen during a live attempt."""

from dataclasses import replace
from functools import cache

import numpy as np

from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.enrollment.builder import build_voiceprint
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.modes import DEFAULT_MODE, MODE_CONFIGS
from edgeverify.schema.prompts import DIGITS
from edgeverify.schema.takes import MIN_TAKES, Take
from edgeverify.verification.replay_history import ReplayHistory
from edgeverify.verification.verifier import Verifier

_VAD_LOGIT_OFFSET = np.float32(1000)
_WARM_UP_PROMPT = "40917"


def force_vad_active(model: Model) -> Model:
    """Return a copy of `model`, with the same compute cost, whose VAD classifies every hop as speech."""
    *hidden_layers, output_layer = model.vad_network
    output_layer = replace(output_layer, bias=output_layer.bias + _VAD_LOGIT_OFFSET)
    return replace(model, vad_network=(*hidden_layers, output_layer))


def compile_kernels(model: Model) -> None:
    """Call every kernel once: enroll from 0.5 s of modulated noise, then verify 1.5 s in each calibrated mode."""
    model = force_vad_active(model)
    rng = np.random.default_rng(0)
    noise = (rng.normal(size=(30, SAMPLE_RATE // 20)) * rng.random((30, 1)) ** 4).astype(np.float32).ravel()
    takes = [Take(noise[: SAMPLE_RATE // 2], "phrase")] * MIN_TAKES
    phrase_model = build_voiceprint(model, "", takes).speaker_models["phrase"]
    # Phrase mode uses one speaker network, and the other modes use two.
    phrase_model = replace(
        phrase_model,
        pooling_statistics=np.repeat(phrase_model.pooling_statistics, 2, axis=1),
        pseudo_impostor_embeddings=np.repeat(phrase_model.pseudo_impostor_embeddings, 2, axis=0),
    )
    digit_model = replace(phrase_model, templates=phrase_model.templates * len(DIGITS))
    for mode in model.calibration.llr_only | model.calibration.fused:
        requires_prompt = MODE_CONFIGS[mode].requires_prompt
        verifier = Verifier(
            model,
            [Voiceprint("", model.hash, {mode: digit_model if requires_prompt else phrase_model})],
            mode,
            prompt=_WARM_UP_PROMPT if requires_prompt else None,
            llr_only=mode not in model.calibration.fused,
        )
        verifier.feed(noise)
        verifier.finish()
    compile_replay_search()


@cache
def compile_replay_search() -> None:
    """Run one search of an empty replay history."""
    ReplayHistory().is_replay("", DEFAULT_MODE, np.zeros(SAMPLE_RATE // 10, np.float32))
