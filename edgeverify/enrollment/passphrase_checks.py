"""Detects a passphrase that is permitted but weak: a short one, or one that resembles another profile's."""

from collections.abc import Sequence

from edgeverify.common.constants import STEP_SECONDS
from edgeverify.enrollment.take_analysis import TakeAnalyzer
from edgeverify.enrollment.take_similarity import compute_text_similarities
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import StepFeatures, Voiceprint
from edgeverify.schema.enrollment_events import TakeProblem
from edgeverify.schema.takes import Take

_RECOMMENDED_PHRASE_SECONDS = 1.0
_SAME_PASSPHRASE_SIMILARITY = 0.5


def get_passphrase_states(voiceprint: Voiceprint) -> StepFeatures | None:
    """Return the passphrase template, or None if `voiceprint` has no passphrase."""
    speaker_model = voiceprint.speaker_models.get("phrase")
    return None if speaker_model is None else speaker_model.templates[0].states


def is_passphrase_short(passphrase: StepFeatures) -> bool:
    """Return whether `passphrase`, a take's features or a template, has less speech than is recommended."""
    return bool((passphrase.silence_probability < 0.5).sum() * STEP_SECONDS < _RECOMMENDED_PHRASE_SECONDS)


def is_passphrase_similar(passphrase: StepFeatures, voiceprint: Voiceprint) -> bool:
    """Return whether `voiceprint` has a passphrase with about the same words as `passphrase`."""
    states = get_passphrase_states(voiceprint)
    if states is None:
        return False
    return compute_text_similarities([passphrase], [states]).item() >= _SAME_PASSPHRASE_SIMILARITY


def find_passphrase_problem(model: Model, take: Take, other_voiceprints: Sequence[Voiceprint]) -> TakeProblem | None:
    """Return why the speaker of the passphrase `take` should choose another one, or None."""
    passphrase = TakeAnalyzer(model, take.mode, use_speaker_networks=False).analyze_take(take).step_features
    if is_passphrase_short(passphrase):
        return TakeProblem.SHORT_PASSPHRASE
    if any(is_passphrase_similar(passphrase, voiceprint) for voiceprint in other_voiceprints):
        return TakeProblem.SIMILAR_PASSPHRASE
    return None
