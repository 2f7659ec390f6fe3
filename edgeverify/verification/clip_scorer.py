"""Text-independent scoring of a complete recording: one hypothesis for each segment of speech and each profile.

Unlike the streaming path, it makes no early decision, so the second pass scores all of the speech.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgeverify.acoustic.encoder import POOLING_HANGOVER_STEPS, TRAILING_SILENCE_STEPS
from edgeverify.common.arrays import Doubles, Floats
from edgeverify.common.constants import STEP_SAMPLES
from edgeverify.features.endpointing import Endpointer
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.events import NO_SCORE
from edgeverify.schema.modes import MODE_CONFIGS, Mode
from edgeverify.verification.first_pass import FirstPassScorer
from edgeverify.verification.fusion import ScoreFusion
from edgeverify.verification.hypotheses import create_initial_hypotheses
from edgeverify.verification.prefix_nominator import MAX_LOOPED_RATIO
from edgeverify.verification.second_pass import set_cosines

MIN_SEGMENT_SPEECH_SECONDS = 0.25  # the shortest duration that the fusion distinguishes

_MODE: Mode = "free"
# A hesitation within a command must not split it into segments that are too short to score.
_ENDPOINT_CONFIG = replace(MODE_CONFIGS[_MODE].endpoint, min_trailing_silence_seconds=1.6)


def score_clip(model: Model, voiceprints: Sequence[Voiceprint], samples: Floats) -> Doubles:
    """Return the scores (profiles,) of 16 kHz `samples` in nats, or `NO_SCORE` if no segment is usable.

    A score is the mean over segments, weighted by their speech. The maximum would give an impostor one chance for each.
    """
    first_pass = FirstPassScorer(model, voiceprints, _MODE)
    fusion = ScoreFusion(model.get_mode_calibration(_MODE, llr_only=False))
    speaker_models = [voiceprint.speaker_models[_MODE] for voiceprint in voiceprints]
    segment_scores = []
    weights = []
    for origin_step, step_count in _encode_segments(first_pass, samples):
        summary = first_pass.summarize_attempt()
        is_looped = summary.looped_seconds > MAX_LOOPED_RATIO * summary.speech_seconds
        if is_looped or summary.speech_seconds < MIN_SEGMENT_SPEECH_SECONDS:
            continue
        hypotheses = create_initial_hypotheses(speaker_models)
        hypotheses["end_step"] = step_count
        first_pass.speaker_scorer.measure_hypotheses(hypotheses)
        if model.second_pass:
            span = samples[origin_step * STEP_SAMPLES : (origin_step + step_count) * STEP_SAMPLES]
            embedding = model.second_pass.extract_embedding(span)
            for hypothesis, speaker_model in zip(hypotheses, speaker_models, strict=True):
                set_cosines(hypothesis, speaker_model, embedding)
        scores = fusion.compute_scores(hypotheses)
        if not scores["is_too_noisy"].any():
            segment_scores.append(scores["score"])
            weights.append(summary.speech_seconds)
    if not weights:
        return np.full(len(voiceprints), NO_SCORE)
    return np.asarray(np.average(segment_scores, axis=0, weights=weights), np.float64)


def _encode_segments(first_pass: FirstPassScorer, samples: Floats) -> Iterator[tuple[int, int]]:
    """Yield each segment's first stream step and its step count without trailing silence, while it is encoded."""
    encoder = first_pass.speaker_scorer.encoder
    endpointer = Endpointer(_ENDPOINT_CONFIG)
    origin_step = 0

    def count_speech_steps() -> int:
        silence_steps = int(encoder.statistics[encoder.step_count, TRAILING_SILENCE_STEPS])
        return encoder.step_count - max(0, silence_steps - POOLING_HANGOVER_STEPS)

    for frames in first_pass.generate_clip_frames(samples):
        for chunk in endpointer.split_frames(frames):
            origin_step = first_pass.score_chunk(chunk).origin_step
            if chunk.is_last:
                yield origin_step, count_speech_steps()
    if endpointer.in_attempt:
        yield origin_step, count_speech_steps()
