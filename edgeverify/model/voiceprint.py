"""The speaker models and word templates computed from a person's takes. They can always be recomputed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgeverify.common.arrays import Bools, Floats, Ints
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.schema.modes import MODES, Mode
from edgeverify.schema.takes import Take

_CACHE_LAYOUT = 4  # increment whenever enrollment's output changes, so that cached voiceprints are recomputed
_UNPROMPTED_DIGIT_WEIGHT = 0.15

_ARRAY_FIELDS = (
    "pooling_statistics",
    "snr_db",
    "pseudo_impostor_embeddings",
    "second_pass_embeddings",
)  # of SpeakerModel
_GMM_FIELDS = ("gmm", "pseudo_impostor_gmm")
_GMM_KEYS = ("weights", "means", "covariances")


class StepFeatures(NamedTuple):
    """Unit vectors for each 40 ms step or template state, so that dot products are cosine similarities.

    `speaker` has zero columns when no speaker network runs.
    """

    phonetic: Floats  # (steps, columns): square roots of the posteriorgram, then low-order cepstra
    speaker: Floats  # (steps, channels): the speaker network's standardized outputs
    silence_probability: Floats  # (steps,)

    @property
    def step_count(self) -> int:
        return len(self.silence_probability)

    def select_steps(self, index: Ints | Bools | slice) -> "StepFeatures":
        """Return the steps selected by the numpy index `index`."""
        return StepFeatures(*(array[index] for array in self))

    def drop_speaker_features(self) -> "StepFeatures":
        """Return the same steps with zero columns in `speaker`."""
        return self._replace(speaker=self.speaker[:, :0])


def concatenate_step_features(sequences: Sequence[StepFeatures]) -> StepFeatures:
    """Concatenate `sequences` along the step axis."""
    return StepFeatures(*(np.concatenate(arrays) for arrays in zip(*sequences, strict=True)))


class WordTemplate(NamedTuple):
    """The enrolled pronunciation of a passphrase or of one digit."""

    states: StepFeatures
    expected_similarity: Floats  # (states,): the speaker similarity that a new take by the target should reach
    pseudo_impostor_states: Floats  # (states, channels): the mean speaker features of the aligned pseudo-impostors


_TEMPLATE_KEYS = (*StepFeatures._fields, *WordTemplate._fields[1:])


@dataclass(frozen=True)
class SpeakerModel:
    """A voiceprint's data for one mode."""

    gmm: GaussianMixture  # adapted from the UBM
    pooling_statistics: Floats  # (1, or 10 digits; speaker networks; 2 * channels + 1)
    snr_db: float  # of the enrollment takes
    templates: tuple[WordTemplate, ...]  # empty, the passphrase, or the ten digits
    pseudo_impostor_gmm: GaussianMixture  # adapted to all pseudo-impostors together
    pseudo_impostor_embeddings: Floats  # (speaker networks, dimension): the means of their unit-length embeddings
    second_pass_embeddings: Floats  # (2, dimension or 0): the target's, then the mean of the pseudo-impostors'

    def combine_pooling_statistics(self, prompt: str | None) -> Floats:
        """Return the summed pooling statistics, one row per speaker network.

        Embeddings also depend on the text, so digits that are not in `prompt` get a lower weight.
        """
        weights = [
            _UNPROMPTED_DIGIT_WEIGHT if prompt and str(digit) not in prompt else 1
            for digit in range(len(self.pooling_statistics))
        ]
        return np.asarray(np.tensordot(weights, self.pooling_statistics, 1), np.float32)


@dataclass(frozen=True)
class Voiceprint:
    """One person's speaker models, valid only for the model whose hash is `model_hash`."""

    name: str
    model_hash: str
    speaker_models: Mapping[Mode, SpeakerModel] = field(repr=False)
    takes: tuple[Take, ...] = field(default=(), repr=False)  # kept only by the public interface, for export

    @property
    def modes(self) -> tuple[Mode, ...]:
        return tuple(mode for mode in MODES if mode in self.speaker_models)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return everything but `name` and `takes` as named arrays, for `numpy.savez`."""
        return {"layout": np.array(_CACHE_LAYOUT), "model": np.array(self.model_hash), **self.to_speaker_arrays()}

    def to_speaker_arrays(self) -> dict[str, NDArray[Any]]:
        """Return `speaker_models` as named arrays. `voiceprint_validation` must describe each of them."""
        return {
            f"{mode}.{key}": array
            for mode, speaker_model in self.speaker_models.items()
            for key, array in _serialize_speaker_model(speaker_model).items()
        }

    @classmethod
    def from_arrays(cls, name: str, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Invert `to_arrays`. Raises ValueError if `arrays` has another layout version."""
        if arrays["layout"] != _CACHE_LAYOUT:
            raise ValueError(f"voiceprint layout must be {_CACHE_LAYOUT}, got {arrays['layout']}")
        return cls.from_speaker_arrays(name, str(arrays["model"]), arrays)

    @classmethod
    def from_speaker_arrays(cls, name: str, model_hash: str, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """Invert `to_speaker_arrays`, without validating `arrays`."""
        modes = [mode for mode in MODES if f"{mode}.gmm.means" in arrays]
        return cls(name, model_hash, {mode: _deserialize_speaker_model(arrays, mode) for mode in modes})


def get_cache_layout() -> int:
    """Return the version of enrollment's output."""
    return _CACHE_LAYOUT


def _serialize_speaker_model(speaker_model: SpeakerModel) -> dict[str, NDArray[Any]]:
    arrays = {key: np.asarray(getattr(speaker_model, key)) for key in _ARRAY_FIELDS}
    for name in _GMM_FIELDS:
        arrays |= {f"{name}.{key}": getattr(getattr(speaker_model, name), key) for key in _GMM_KEYS}
    arrays["template_count"] = np.array(len(speaker_model.templates))
    for index, (states, *statistics) in enumerate(speaker_model.templates):
        arrays |= {f"{index}.{key}": array for key, array in zip(_TEMPLATE_KEYS, (*states, *statistics), strict=True)}
    return arrays


def _deserialize_speaker_model(arrays: Mapping[str, NDArray[Any]], mode: Mode) -> SpeakerModel:
    fields: dict[str, Any] = {key: arrays[f"{mode}.{key}"][()] for key in _ARRAY_FIELDS}
    for name in _GMM_FIELDS:
        fields[name] = GaussianMixture(*(arrays[f"{mode}.{name}.{key}"] for key in _GMM_KEYS))
    templates = []
    for index in range(arrays[f"{mode}.template_count"]):
        *states, expected_similarity, pseudo_impostor_states = (
            arrays[f"{mode}.{index}.{key}"] for key in _TEMPLATE_KEYS
        )
        templates.append(WordTemplate(StepFeatures(*states), expected_similarity, pseudo_impostor_states))
    return SpeakerModel(templates=tuple(templates), **fields)
