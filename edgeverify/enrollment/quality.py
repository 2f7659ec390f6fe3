"""Quality checks for takes, and warnings about a new voiceprint."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeverify.acoustic.embedding import StreamingEmbeddingExtractor
from edgeverify.audio.levels import compute_level_quantile_dbfs, count_clipped_samples
from edgeverify.common.constants import HOP_SAMPLES
from edgeverify.enrollment.passphrase_checks import get_passphrase_states, is_passphrase_short, is_passphrase_similar
from edgeverify.enrollment.take_analysis import TakeAnalyzer, TakeFeatures
from edgeverify.enrollment.take_similarity import compute_text_similarities
from edgeverify.gmm.adapt import compute_supervector_distance
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import SpeakerModel, Voiceprint
from edgeverify.schema.enrollment_events import TakeProblem
from edgeverify.schema.modes import MODE_CONFIGS
from edgeverify.schema.takes import Take

_MAX_CLIPPED_FRACTION = 0.003  # of the speech samples
_LEVEL_QUANTILE = 0.9
_MIN_LEVEL_DBFS = -70.0  # a usable I2S microphone can be 30 dB less sensitive than other microphones
_MIN_SNR_DB = 7.0
_SAME_TEXT_SIMILARITY = 0.5
_MAX_REFERENCE_TAKES = 9
_SIMILAR_SPEAKER_COSINE = 0.6
_SIMILAR_SPEAKER_DISTANCE = 0.6


@dataclass(frozen=True)
class TakeReport:
    """The measurements of one take."""

    speech_seconds: float
    level_dbfs: float  # the 90th percentile over hops
    snr_db: float
    problem: TakeProblem | None  # None if the take is usable


def inspect_take(model: Model, take: Take, earlier_takes: Sequence[Take] = ()) -> TakeReport:
    """Check the level, SNR and duration of `take`, and its similarity with `earlier_takes` of the same text."""
    mode_config = MODE_CONFIGS[take.mode]
    analyzer = TakeAnalyzer(model, take.mode, use_speaker_networks=False)
    samples = take.samples
    features = analyzer.analyze_take(take)
    level_dbfs = compute_level_quantile_dbfs(samples, HOP_SAMPLES, _LEVEL_QUANTILE)

    problem = None
    if features.speech_seconds == 0:
        problem = TakeProblem.NO_SPEECH
    elif count_clipped_samples(samples) > _MAX_CLIPPED_FRACTION * len(features.speech_features) * HOP_SAMPLES:
        problem = TakeProblem.CLIPPED
    elif level_dbfs < _MIN_LEVEL_DBFS:
        problem = TakeProblem.TOO_FAINT
    elif features.snr_db < _MIN_SNR_DB:
        problem = TakeProblem.TOO_NOISY
    elif features.speech_seconds < mode_config.min_take_speech_seconds:
        problem = TakeProblem.TOO_SHORT
    elif mode_config.is_text_dependent and _has_text_mismatch(analyzer, features, select_peers(take, earlier_takes)):
        problem = TakeProblem.TEXT_MISMATCH
    return TakeReport(features.speech_seconds, level_dbfs, features.snr_db, problem)


def select_peers(take: Take, candidates: Sequence[Take]) -> list[Take]:
    """Return the `candidates` that have the same mode and digit as `take`."""
    return [other for other in candidates if (other.mode, other.digit) == (take.mode, take.digit)]


def _has_text_mismatch(analyzer: TakeAnalyzer, features: TakeFeatures, peers: Sequence[Take]) -> bool:
    if len(peers) < 2:  # a mismatch with a single peer does not identify the wrong take
        return False
    references = [analyzer.analyze_take(peers[index]).step_features for index in _select_references(len(peers))]
    return bool(compute_text_similarities([features.step_features], references).max() < _SAME_TEXT_SIMILARITY)


def find_outlier_take(model: Model, takes: Sequence[Take]) -> int | None:
    """Return the index of the take least similar to the others, or None if every take matches half of the others.

    `takes` must be three or more takes of the same text.
    """
    analyzer = TakeAnalyzer(model, takes[0].mode, use_speaker_networks=False)
    sequences = [analyzer.analyze_take(take).step_features for take in takes]
    reference_indices = _select_references(len(takes))
    similarities = compute_text_similarities(sequences, [sequences[index] for index in reference_indices])
    similarities[reference_indices, range(len(reference_indices))] = np.nan
    medians = np.nanquantile(similarities, 0.5, axis=1, method="higher")
    return int(medians.argmin()) if medians.min() < _SAME_TEXT_SIMILARITY else None


def _select_references(take_count: int) -> list[int]:
    """Return the indices of evenly spaced takes. Comparing with only these keeps the cost linear in `take_count`."""
    reference_count = min(take_count, _MAX_REFERENCE_TAKES)
    return [index * take_count // reference_count for index in range(reference_count)]


def collect_enrollment_warnings(
    model: Model, voiceprint: Voiceprint, enrolled_voiceprints: Sequence[Voiceprint]
) -> list[str]:
    """Return messages about a short passphrase, and about similar voices or passphrases in `enrolled_voiceprints`."""
    warnings = []
    phrase = get_passphrase_states(voiceprint)
    if phrase is not None and is_passphrase_short(phrase):
        warnings.append("The passphrase is under a second of speech: a longer one is safer and fails less often.")
    for other in enrolled_voiceprints:
        if other.name == voiceprint.name:
            continue
        if any(
            _are_speakers_similar(model, speaker_model, other.speaker_models[mode])
            for mode, speaker_model in voiceprint.speaker_models.items()
            if mode in other.speaker_models
        ):
            warnings.append(f"This voice is very like {other.name}'s: either may be taken for the other.")
        if phrase is not None and is_passphrase_similar(phrase, other):
            warnings.append(f"This passphrase sounds like {other.name}'s: different ones tell people apart better.")
    return warnings


def _are_speakers_similar(model: Model, first: SpeakerModel, second: SpeakerModel) -> bool:
    if not model.speaker_networks:
        return compute_supervector_distance(model.ubm, first.gmm, second.gmm) < _SIMILAR_SPEAKER_DISTANCE
    extractor = StreamingEmbeddingExtractor(model.speaker_networks[0], capacity_steps=1)
    first_embedding, _ = extractor.extract_embedding(first.combine_pooling_statistics(None)[0])
    second_embedding, _ = extractor.extract_embedding(second.combine_pooling_statistics(None)[0])
    return float(first_embedding @ second_embedding) > _SIMILAR_SPEAKER_COSINE
