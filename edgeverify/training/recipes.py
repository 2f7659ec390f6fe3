"""The configuration of each shipped model, and the amount of training for each of its components."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

from edgeverify.gmm.em import EmConfig
from edgeverify.model.config import AdaptationConfig, FrontendConfig, ModelConfig

RecipeName = Literal["default", "classic"]


@dataclass(frozen=True)
class Recipe:
    model_config: ModelConfig
    em_config: EmConfig
    ubm_clip_count: int  # clips of 2 s
    speaker_steps: tuple[int, ...]  # the mean-normalized network, then the plain one; empty for an LLR-only model
    vad_steps: int = 4000
    acoustic_unit_steps: int = 9000

    def scale_effort(self, effort: float) -> "Recipe":
        """Return a copy with the clip count and all step counts multiplied by `effort`, rounded up."""
        return replace(
            self,
            ubm_clip_count=ceil(self.ubm_clip_count * effort),
            speaker_steps=tuple(ceil(step_count * effort) for step_count in self.speaker_steps),
            vad_steps=ceil(self.vad_steps * effort),
            acoustic_unit_steps=ceil(self.acoustic_unit_steps * effort),
        )

    def with_component_count(self, component_count: int) -> "Recipe":
        """Return a copy whose UBM has `component_count` components."""
        return replace(self, em_config=replace(self.em_config, component_count=component_count))


RECIPES: dict[RecipeName, Recipe] = {
    "default": Recipe(ModelConfig(), EmConfig(512, max_iterations=25), ubm_clip_count=8000, speaker_steps=(7000, 4000)),
    "classic": Recipe(
        ModelConfig(
            FrontendConfig(mel_band_count=26, cepstrum_count=13, delta_order=0),
            AdaptationConfig(fixed_coefficients=(0.5, 0.3)),
            top_component_count=None,
        ),
        EmConfig(32, full_covariance=True, variance_floor=1e-3, max_iterations=100),
        ubm_clip_count=3000,
        speaker_steps=(),
    ),
}
