"""Validation of a voiceprint's arrays from an untrusted source. Kernels have no bounds checks."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.model.model import Model
from edgeverify.model.weights import validate_shape
from edgeverify.schema.modes import MODE_CONFIGS, MODES, Mode
from edgeverify.schema.prompts import DIGITS

_MIN_STATE_COUNT = 1
_MAX_STATE_COUNT = 512  # a take of a phrase has fewer steps
_MAX_UNIT_VALUE = 1.01  # bounds an element of a unit vector, a cosine or a probability, with rounding error
_MAX_MAGNITUDE = 1e6
_MAX_POOLED_SUM = 1e12
_MIN_VARIANCE = 1e-12


class _ArraySpec(NamedTuple):
    key: str
    shape: tuple[int, ...]
    max_magnitude: float = _MAX_UNIT_VALUE
    dtype: type = np.float32


def validate_voiceprint_arrays(model: Model, arrays: Mapping[str, NDArray[Any]], phonetic_dimension: int) -> None:
    """Raise ValueError unless `arrays` has exactly the keys, types, shapes and ranges that enrollment produces.

    Args:
        model: The model that computed the voiceprint.
        arrays: The result of `Voiceprint.to_speaker_arrays`.
        phonetic_dimension: The column count of `StepFeatures.phonetic` for `model`.
    """
    modes = [mode for mode in MODES if f"{mode}.gmm.means" in arrays]
    specs = {
        f"{mode}.{spec.key}": spec
        for mode in modes
        for spec in _generate_specs(model, mode, arrays, phonetic_dimension)
    }
    if not specs or specs.keys() != arrays.keys():
        raise ValueError("its arrays are not those of a voiceprint")
    for key, spec in specs.items():
        array = arrays[key]
        validate_shape(key, array, spec.shape)
        if array.dtype != spec.dtype:
            raise ValueError(f"{key} must have the type {np.dtype(spec.dtype)}, got {array.dtype}")
        if not ((array >= -spec.max_magnitude) & (array <= spec.max_magnitude)).all():
            raise ValueError(f"{key} must be from {-spec.max_magnitude:g} to {spec.max_magnitude:g}")
        if key.endswith(".covariances") and not _is_positive_definite(array):
            raise ValueError(f"{key} must be positive definite")
    for mode in modes:
        if arrays[f"{mode}.template_count"] != _count_templates(mode):
            raise ValueError(f"{mode}.template_count must be {_count_templates(mode)}")


def _count_templates(mode: Mode) -> int:
    config = MODE_CONFIGS[mode]
    return len(DIGITS) if config.requires_prompt else int(config.is_text_dependent)


def _generate_specs(
    model: Model, mode: Mode, arrays: Mapping[str, NDArray[Any]], phonetic_dimension: int
) -> Iterator[_ArraySpec]:
    networks = model.speaker_networks[: MODE_CONFIGS[mode].max_speaker_networks]
    template_count = _count_templates(mode)
    channel_count = networks[0].network[-1].config.channels if networks else 0
    statistics_shape = (len(networks), 2 * channel_count + 1) if networks else (0,)
    embeddings_shape = (len(networks), networks[0].projection.config.channels) if networks else (0,)
    yield _ArraySpec("pooling_statistics", (max(1, template_count), *statistics_shape), _MAX_POOLED_SUM)
    yield _ArraySpec("snr_db", (), _MAX_MAGNITUDE, np.float64)
    yield _ArraySpec("pseudo_impostor_embeddings", embeddings_shape)
    yield _ArraySpec("second_pass_embeddings", (2, model.second_pass.dimension if model.second_pass else 0))
    yield _ArraySpec("template_count", (), len(DIGITS), np.int64)
    yield from _generate_gmm_specs("gmm", model.ubm)
    yield from _generate_gmm_specs("pseudo_impostor_gmm", model.ubm)
    for index in range(template_count):
        stored_count = np.size(arrays.get(f"{mode}.{index}.silence_probability", ()))
        state_count = min(max(stored_count, _MIN_STATE_COUNT), _MAX_STATE_COUNT)
        yield _ArraySpec(f"{index}.silence_probability", (state_count,))
        yield _ArraySpec(f"{index}.phonetic", (state_count, phonetic_dimension))
        yield _ArraySpec(f"{index}.speaker", (state_count, channel_count))
        yield _ArraySpec(f"{index}.expected_similarity", (state_count,), _MAX_MAGNITUDE)
        yield _ArraySpec(f"{index}.pseudo_impostor_states", (state_count, channel_count))


def _generate_gmm_specs(prefix: str, ubm: GaussianMixture) -> Iterator[_ArraySpec]:
    yield _ArraySpec(f"{prefix}.weights", ubm.weights.shape, dtype=np.float64)
    yield _ArraySpec(f"{prefix}.means", ubm.means.shape, _MAX_MAGNITUDE, np.float64)
    yield _ArraySpec(f"{prefix}.covariances", ubm.covariances.shape, _MAX_MAGNITUDE, np.float64)


def _is_positive_definite(covariances: NDArray[Any]) -> bool:
    if covariances.ndim == 2:
        return bool(covariances.min() >= _MIN_VARIANCE)
    eigenvalues = np.linalg.eigvalsh(covariances)
    return bool((eigenvalues[:, 0] >= _MIN_VARIANCE * np.maximum(eigenvalues[:, -1], 1)).all())
