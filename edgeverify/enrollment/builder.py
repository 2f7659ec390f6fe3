"""Builds a voiceprint from a person's takes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError, UnsafeEnrollmentError
from edgeverify.common.memory import release_free_memory
from edgeverify.enrollment.pseudo_impostors import (
    FREQUENCY_FACTORS,
    estimate_channel_weight,
    synthesize_pseudo_impostors,
)
from edgeverify.enrollment.second_pass import compute_second_pass_embeddings
from edgeverify.enrollment.take_analysis import TakeAnalyzer, TakeFeatures
from edgeverify.enrollment.templates import (
    align_template,
    build_template,
    compute_expected_similarity,
    compute_mean_speaker_states,
)
from edgeverify.gmm.adapt import adapt_by_fixed_coefficients, adapt_by_relevance
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.gmm.scorer import LlrScorer
from edgeverify.gmm.statistics import accumulate_statistics
from edgeverify.model.model import Model
from edgeverify.model.voiceprint import SpeakerModel, Voiceprint, WordTemplate
from edgeverify.schema.modes import MODE_CONFIGS, MODES, Mode, ModeConfig
from edgeverify.schema.prompts import DIGITS, PROMPT_DIGITS
from edgeverify.schema.takes import MIN_FREE_SPEECH_SECONDS, MIN_TAKES, Take


def build_voiceprint(
    model: Model, name: str, takes: Sequence[Take], min_free_speech_seconds: float = MIN_FREE_SPEECH_SECONDS
) -> Voiceprint:
    """Return the voiceprint of the person `name`, with a speaker model for each mode that occurs in `takes`.

    Raises EdgeVerifyError if a mode has too few takes or too little speech.
    """
    if not takes:
        raise EdgeVerifyError("There are no takes to enroll from.")
    speaker_models = {}
    for mode in MODES:
        if mode_takes := [take for take in takes if take.mode == mode]:
            speaker_models[mode] = _build_speaker_model(model, mode, mode_takes, min_free_speech_seconds)
            release_free_memory()  # otherwise the peak grows with each mode and profile
    return Voiceprint(name, model.hash, speaker_models)


def _build_speaker_model(
    model: Model, mode: Mode, takes: Sequence[Take], min_free_speech_seconds: float
) -> SpeakerModel:
    mode_config = MODE_CONFIGS[mode]
    analyzer = TakeAnalyzer(model, mode)
    # One group of takes for each digit, or a single group.
    if mode_config.requires_prompt:
        groups = _analyze_digit_takes(analyzer, takes)
        groups = [_select_takes_with_speech(group, f"the digit {digit}") for digit, group in enumerate(groups)]
    elif mode_config.is_text_dependent:
        groups = [_select_takes_with_speech([analyzer.analyze_take(take) for take in takes], "the phrase")]
    else:
        groups = [[analyzer.analyze_take(take) for take in takes]]
        _validate_speech_duration(groups[0], min_free_speech_seconds)

    # For each pseudo-impostor, one take for each group in a text-dependent mode.
    pseudo_impostors = [
        [
            analyzer.analyze_take(Take(clip, mode), index % PROMPT_DIGITS > 0).drop_cumulative_statistics()
            for index, clip in enumerate(clips)
        ]
        for clips in synthesize_pseudo_impostors(groups, mode_config)
    ]
    templates = []
    for index, group in enumerate(groups if mode_config.is_text_dependent else ()):
        template, groups[index] = _build_word_template(group, [impostor[index] for impostor in pseudo_impostors])
        templates.append(template)

    target_takes = [take for group in groups for take in group]
    target_features = _concatenate_features(target_takes)
    gmm = _adapt_ubm(model, mode_config, target_features)
    pseudo_impostor_gmm, pseudo_impostor_embeddings = _model_pseudo_impostors(
        model, mode_config, analyzer, pseudo_impostors, gmm, len(target_features)
    )
    return SpeakerModel(
        gmm=gmm,
        pooling_statistics=np.array([_sum_pooling_statistics(group) for group in groups]),
        snr_db=float(
            np.average([take.snr_db for take in target_takes], weights=[take.speech_seconds for take in target_takes])
        ),
        templates=tuple(templates),
        pseudo_impostor_gmm=pseudo_impostor_gmm,
        pseudo_impostor_embeddings=pseudo_impostor_embeddings,
        second_pass_embeddings=(
            compute_second_pass_embeddings(model.second_pass, mode_config, groups, pseudo_impostors)
            if model.second_pass
            else np.zeros((2, 0), np.float32)
        ),
    )


def _build_word_template(
    takes: list[TakeFeatures], pseudo_impostor_takes: list[TakeFeatures]
) -> tuple[WordTemplate, list[TakeFeatures]]:
    """Return the template, and `takes` cropped to their aligned steps, which excludes adjacent noises."""
    sequences = [take.step_features for take in takes]
    states = build_template(sequences)
    alignments = align_template(states, sequences)
    cropped_takes = [take.crop_to_steps(*alignment.span) for take, alignment in zip(takes, alignments, strict=True)]
    pseudo_sequences = [take.step_features for take in pseudo_impostor_takes]
    pseudo_impostor_states = compute_mean_speaker_states(pseudo_sequences, align_template(states, pseudo_sequences))
    expected_similarity = compute_expected_similarity(sequences, alignments)
    return WordTemplate(states, expected_similarity, pseudo_impostor_states), cropped_takes


def _sum_pooling_statistics(takes: Sequence[TakeFeatures]) -> Floats:
    return np.asarray(np.sum([take.pooling_statistics for take in takes], axis=0))


def _concatenate_features(takes: Iterable[TakeFeatures]) -> Floats:
    return np.concatenate([take.speech_features for take in takes])


def _model_pseudo_impostors(
    model: Model,
    mode_config: ModeConfig,
    analyzer: TakeAnalyzer,
    pseudo_impostors: Sequence[Sequence[TakeFeatures]],
    target_gmm: GaussianMixture,
    target_frame_count: int,
) -> tuple[GaussianMixture, Floats]:
    """Return the GMM of all `pseudo_impostors`, and their mean embeddings of shape (speaker networks, dimension)."""
    embeddings_by_factor = {
        factor: analyzer.extract_embeddings(_sum_pooling_statistics(takes))
        for factor, takes in zip(FREQUENCY_FACTORS, pseudo_impostors, strict=True)
        if any(take.speech_seconds for take in takes)
    }
    if not embeddings_by_factor:
        raise UnsafeEnrollmentError("the speech is too indistinct for score normalization: record it again, closer")
    mean_embeddings = np.mean(list(embeddings_by_factor.values()), axis=0)
    features = _concatenate_features(take for takes in pseudo_impostors for take in takes)
    if mode_config.is_text_dependent:  # impostors share the text on any channel, so normalization has full weight
        return _adapt_ubm(model, mode_config, features), mean_embeddings
    # With the target's frame count, MAP adaptation moves both GMMs equally far.
    frame_indices = np.linspace(0, len(features) - 1, min(len(features), target_frame_count)).astype(np.int64)
    gmm = _adapt_ubm(model, mode_config, features[frame_indices])
    # Adapted mixture weights also fit the enrollment's text, which the pseudo-impostors share on any channel.
    scorer = LlrScorer(model.ubm, [replace(target_gmm, weights=model.ubm.weights)], model.config.top_component_count)
    weight = estimate_channel_weight(embeddings_by_factor, float(scorer.compute_frame_llrs(features).mean()))
    means = model.ubm.means + weight * (gmm.means - model.ubm.means)
    mixture_weights = model.ubm.weights + weight * (gmm.weights - model.ubm.weights)
    return replace(gmm, weights=mixture_weights, means=means), weight * mean_embeddings


def _analyze_digit_takes(analyzer: TakeAnalyzer, takes: Sequence[Take]) -> list[list[TakeFeatures]]:
    """Return the features of each digit's takes.

    Runs of PROMPT_DIGITS takes share normalization state, as the digits of an answer do. An isolated digit would be
    normalized very differently.
    """
    for take in takes:
        if take.digit not in DIGITS:
            raise EdgeVerifyError(f"Each challenge take must specify which digit it holds, 0 to 9: got {take.digit!r}.")
    groups = [[take for take in takes if take.digit == digit] for digit in DIGITS]
    features: list[list[TakeFeatures]] = [[] for _ in groups]
    for take_index in range(max(map(len, groups))):
        digits = [digit for digit in np.roll(DIGITS, 2 * take_index) if take_index < len(groups[digit])]
        for position, digit in enumerate(digits):
            take = groups[digit][take_index]
            features[digit].append(analyzer.analyze_take(take, keep_normalization=position % PROMPT_DIGITS > 0))
    return features


def _validate_speech_duration(takes: Sequence[TakeFeatures], min_seconds: float) -> None:
    speech_seconds = sum(take.speech_seconds for take in takes)
    if speech_seconds < min_seconds:
        raise EdgeVerifyError(
            f"Only {speech_seconds:.1f} s of speech were detected: enrolling needs {min_seconds:g} s or more."
        )


def _select_takes_with_speech(takes: list[TakeFeatures], text_label: str) -> list[TakeFeatures]:
    if len(takes) < MIN_TAKES:
        raise EdgeVerifyError(f"Enrolling needs {MIN_TAKES} takes or more of {text_label}, and has {len(takes)}.")
    speech_takes = [take for take in takes if take.speech_seconds > 0]
    # One take may lack speech, so that a stored profile stays valid if a new model's VAD misses a low-level take.
    if len(speech_takes) < MIN_TAKES - 1:
        raise EdgeVerifyError(
            f"No speech was detected in {len(takes) - len(speech_takes)} of the takes of {text_label}: "
            "record them again."
        )
    return speech_takes


def _adapt_ubm(model: Model, mode_config: ModeConfig, features: Floats) -> GaussianMixture:
    config = model.config.adaptation
    statistics = accumulate_statistics(model.ubm, features)
    if config.fixed_coefficients:
        return adapt_by_fixed_coefficients(model.ubm, statistics, *config.fixed_coefficients)
    relevance_factor = (
        config.text_dependent_relevance_factor if mode_config.is_text_dependent else config.relevance_factor
    )
    return adapt_by_relevance(model.ubm, statistics, relevance_factor, config.adapt_weights, config.adapt_variances)
