"""The enrollment embeddings of the second pass."""

from collections.abc import Sequence

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.enrollment.take_analysis import TakeFeatures
from edgeverify.model.extractor import SpeakerEmbeddingExtractor
from edgeverify.schema.modes import ModeConfig
from edgeverify.schema.prompts import PROMPT_DIGITS

_MAX_TARGET_CLIP_COUNT = 24
_MAX_PSEUDO_IMPOSTOR_CLIP_COUNT = 1  # for each pseudo-impostor


def compute_second_pass_embeddings(
    extractor: SpeakerEmbeddingExtractor,
    config: ModeConfig,
    groups: Sequence[Sequence[TakeFeatures]],
    pseudo_impostors: Sequence[Sequence[TakeFeatures]],
) -> Floats:
    """Return (2, dimension): the target's unit-length mean embedding, then the pseudo-impostors' mean embedding.

    `groups` holds the target's takes of each text, and `pseudo_impostors` the takes of each pseudo-impostor.
    """
    # Interleaved, so that consecutive takes hold different digits.
    takes = [group[index] for index in range(max(map(len, groups))) for group in groups if index < len(group)]
    target_clips = _select_clips(takes, config, _MAX_TARGET_CLIP_COUNT)
    pseudo_impostor_clips = [
        clip
        for index, impostor in enumerate(pseudo_impostors)
        # The rotation gives each pseudo-impostor a different part of the enrollment.
        for rotation in [index * len(impostor) // len(pseudo_impostors)]
        for clip in _select_clips([*impostor[rotation:], *impostor[:rotation]], config, _MAX_PSEUDO_IMPOSTOR_CLIP_COUNT)
    ]
    target_embedding = _average_embeddings(extractor, target_clips)
    return np.stack(
        [target_embedding / np.linalg.norm(target_embedding), _average_embeddings(extractor, pseudo_impostor_clips)]
    )


def _select_clips(takes: Sequence[TakeFeatures], config: ModeConfig, max_clip_count: int) -> list[Floats]:
    """Return evenly spaced clips that resemble test spans: excerpts of free speech, phrases, or runs of digits."""
    if config.is_text_dependent:
        clips = [take.speech_samples for take in takes if len(take.speech_steps)]
    else:
        clips = [excerpt for take in takes for excerpt in take.split_speech_excerpts()]
    if config.requires_prompt:
        clips = [np.concatenate(clips[index : index + PROMPT_DIGITS]) for index in range(0, len(clips), PROMPT_DIGITS)]
    return clips[:: max(1, -(-len(clips) // max_clip_count))]


def _average_embeddings(extractor: SpeakerEmbeddingExtractor, clips: Sequence[Floats]) -> Floats:
    embeddings = [
        extractor.extract_embedding(np.pad(clip, (0, max(0, extractor.min_sample_count - len(clip))))) for clip in clips
    ]
    return np.asarray(np.mean(embeddings, axis=0))
