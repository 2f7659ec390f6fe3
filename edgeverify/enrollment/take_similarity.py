"""Measures whether takes contain the same words."""

from collections.abc import Sequence

import numpy as np

from edgeverify.common.arrays import Doubles
from edgeverify.enrollment.templates import align_template, select_speech_steps
from edgeverify.model.voiceprint import StepFeatures


def compute_text_similarities(sequences: Sequence[StepFeatures], references: Sequence[StepFeatures]) -> Doubles:
    """Return (sequences, references): for each pair, the lower mean state similarity of the two alignment directions.

    The similarity is 0 if either has no steps.
    """
    return np.minimum(_align_all(sequences, references), _align_all(references, sequences).T)


def _align_all(templates: Sequence[StepFeatures], queries: Sequence[StepFeatures]) -> Doubles:
    similarities = np.zeros((len(templates), len(queries)))
    query_indices = [index for index, query in enumerate(queries) if query.step_count]
    phonetic_queries = [queries[index].drop_speaker_features() for index in query_indices]
    for row, template in zip(similarities, templates, strict=True):
        if template.step_count:
            alignments = align_template(select_speech_steps(template.drop_speaker_features()), phonetic_queries)
            row[query_indices] = [alignment.state_similarities.mean() for alignment in alignments]
    return similarities
