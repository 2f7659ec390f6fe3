"""Training of the UBM and the CMVN prior, on frames from the same front end and VAD that the verifier uses."""

from itertools import chain, islice
from pathlib import Path

import numpy as np

from edgeverify.common.arrays import Floats
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.progress import track_progress
from edgeverify.features.cmvn import OnlineCmvn
from edgeverify.features.frontend import StreamingFrontend
from edgeverify.gmm.em import train_mixture
from edgeverify.gmm.mixture import GaussianMixture
from edgeverify.model.weights import NetworkWeights
from edgeverify.training.augmentation import CLIP_SAMPLES, Augmenter
from edgeverify.training.corpus import Corpus
from edgeverify.training.parallel import map_in_processes
from edgeverify.training.recipes import Recipe

_MAX_CMVN_PRIOR_CLIPS = 500


def train_ubm(
    corpus: Corpus, augmenter: Augmenter, recipe: Recipe, vad_network: NetworkWeights, seed: int, work_directory: Path
) -> tuple[Floats, GaussianMixture, list[float]]:
    """Return the (2, features) CMVN prior mean and variance, the UBM, and each EM iteration's mean log-likelihood."""
    config = recipe.model_config.frontend
    frontend = StreamingFrontend(config, vad_network)

    def sample_speech_features(clip_index: int) -> Floats:
        rng = np.random.default_rng([seed, clip_index])
        clip = augmenter.augment_speech(corpus.sample_segment(CLIP_SAMPLES, rng), rng, far_field_probability=0.5)
        frames = frontend.process_clip(clip)
        return frames.features[frames.vad_logits > 0]

    clips = map_in_processes(sample_speech_features, range(recipe.ubm_clip_count), "Extracting UBM features")
    prior_clips = list(islice(clips, _MAX_CMVN_PRIOR_CLIPS))
    cmvn_prior = _estimate_cmvn_prior(prior_clips)

    cmvn = OnlineCmvn(cmvn_prior, config.cmvn_prior_hops)
    features_path = work_directory / "ubm.frames"
    with features_path.open("wb") as features_file:
        for features in chain(prior_clips, clips):
            cmvn.reset()
            features_file.write(cmvn.normalize_frames(features, np.ones(len(features), np.bool_)).tobytes())
    all_features = np.memmap(features_path, np.float32, "r").reshape(-1, config.feature_dimension)
    ubm, log_likelihoods = train_mixture(
        all_features, recipe.em_config, seed, track_progress=lambda steps: track_progress(steps, "Training the UBM")
    )
    return cmvn_prior, ubm, log_likelihoods


def _estimate_cmvn_prior(clip_features: list[Floats]) -> Floats:
    """Return the global mean and the mean within-clip variance, stacked to (2, features)."""
    clip_features = [features for features in clip_features if len(features) > 1]
    if not clip_features:
        raise EdgeVerifyError("The VAD found no speech in the corpus: check the recordings, or train for longer.")
    mean = np.concatenate(clip_features).mean(axis=0)
    variance = np.mean([features.var(axis=0) for features in clip_features], axis=0)
    return np.stack([mean, variance])
