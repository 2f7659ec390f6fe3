"""Identification and embeddings of complete recordings."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from edgeverify.common.arrays import Floats, Samples
from edgeverify.common.constants import SAMPLE_RATE
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import Voiceprint
from edgeverify.schema.takes import Take
from edgeverify.verification.arguments import collect_voiceprints, validate_model
from edgeverify.verification.clip_scorer import MIN_SEGMENT_SPEECH_SECONDS, score_clip


class Match(Struct, frozen=True):
    """The result of `identify` for one voiceprint."""

    name: str
    score: float  # calibrated log-likelihood ratio in nats; NO_SCORE if the clip has no usable speech
    accepted: bool


def identify(
    model: Model,
    voiceprints: Iterable[Voiceprint],
    samples: Samples,
    *,
    sample_rate: float = SAMPLE_RATE,
    false_accept_rate: float | None = None,
) -> list[Match]:
    """Score a complete recording of one speaker against each of `voiceprints`, and return the matches, best first.

    Only the first match can be accepted.

    Args:
        model: The model that computed `voiceprints`.
        voiceprints: Each must be enrolled in free mode. If there are none, the result is empty.
        samples: Mono audio with any text.
        sample_rate: The rate of `samples` in Hz.
        false_accept_rate: The probability that an impostor's recording is accepted as any of `voiceprints`. None
            selects the calibration's default.
    """
    take = Take(samples, sample_rate=sample_rate)
    voiceprints = collect_voiceprints(model, voiceprints, take.mode, false_accept_rate)
    calibration = model.get_mode_calibration(take.mode, llr_only=False)
    threshold = calibration.get_accept_threshold(false_accept_rate, max(1, len(voiceprints)))
    if not voiceprints:
        return []
    scores = score_clip(model, voiceprints, take.samples)
    return [
        Match(voiceprints[index].name, float(scores[index]), bool(rank == 0 and scores[index] >= threshold))
        for rank, index in enumerate(np.argsort(-scores, kind="stable"))
    ]


def extract_embedding(model: Model, samples: Samples, *, sample_rate: float = SAMPLE_RATE) -> Floats:
    """Return the unit-length speaker embedding, of shape (dimension,), of the speech in mono `samples`.

    It is the second pass's embedding if `model` has one, and otherwise those of the speaker networks, concatenated.
    `sample_rate` is in Hz.
    """
    validate_model(model)
    if not model.speaker_networks:
        raise EdgeVerifyError(f"model must have a speaker network, and {model.name} has none: use default or campplus.")
    take = Take(samples, sample_rate=sample_rate)
    analyzer = TakeAnalyzer(model, take.mode, use_speaker_networks=not model.second_pass)
    features = analyzer.analyze_take(take)
    if features.speech_seconds < MIN_SEGMENT_SPEECH_SECONDS:
        raise EdgeVerifyError(
            f"samples must contain {MIN_SEGMENT_SPEECH_SECONDS} s of speech, not {features.speech_seconds:.2f} s."
        )
    if model.second_pass:
        embedding = sum(map(model.second_pass.extract_embedding, features.split_speech_excerpts()))
    else:
        embedding = analyzer.extract_embeddings(features.pooling_statistics).ravel()
    return np.asarray(embedding / np.linalg.norm(embedding), np.float32)
