"""Trains a complete model from a corpus. Every stage is seeded, and an interrupted run resumes from its checkpoints."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import msgspec

from edgeverify.common.atomic import write_atomically
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.directories import find_speaker_files
from edgeverify.model.model import Model
from edgeverify.model.weights import NetworkWeights, SpeakerNetworkWeights
from edgeverify.storage.model_files import load_model, save_model
from edgeverify.training.augmentation import CLIP_SAMPLES, AugmentationSources, Augmenter
from edgeverify.training.corpus import INDEX_FILE, Corpus, open_corpus
from edgeverify.training.recipes import Recipe
from edgeverify.training.ubm import train_ubm

PLOT_FILE = "convergence.png"
_MAX_CORPUS_PASSES = 4  # of a GMM-only run, each with other augmentations
_WORK_DIRECTORY = "unfinished"
_Histories = dict[str, list[float]]  # plot title -> the objective at each step


@dataclass(frozen=True)
class TrainingRun:
    corpus_directory: Path
    recipe: Recipe
    augmentation_sources: AugmentationSources
    excluded_speakers: Collection[str]
    seed: int
    networks_from: str | None  # a model whose networks are reused, so that only the UBM is trained
    is_gmm_only: bool = False  # with `networks_from`: omit the speaker networks, and limit the clips to the corpus
    teacher_directory: Path | None = None  # a Whisper checkpoint that defines the acoustic units


def train_model(run: TrainingRun, output_directory: Path) -> None:
    """Write `model.npz` to `output_directory`, and `PLOT_FILE` if matplotlib is installed.

    Checkpoints stay in that directory until training completes.
    """
    source_model = load_model(run.networks_from) if run.networks_from else None
    files = find_speaker_files(run.corpus_directory)
    if unknown_speakers := sorted(set(run.excluded_speakers) - {file.speaker for file in files}):
        raise EdgeVerifyError(
            f"{run.corpus_directory} has no speaker {unknown_speakers[0]!r} to exclude: check the list."
        )
    files = [file for file in files if file.speaker not in run.excluded_speakers]
    work_directory = output_directory / _WORK_DIRECTORY
    _prepare_work_directory(work_directory, msgspec.json.encode([run, files], enc_hook=str))
    corpus = open_corpus(files, work_directory)
    if run.is_gmm_only:
        clip_count = min(run.recipe.ubm_clip_count, 1 + _MAX_CORPUS_PASSES * len(corpus.pcm) // CLIP_SAMPLES)
        run = replace(run, recipe=replace(run.recipe, ubm_clip_count=clip_count, speaker_steps=()))
    augmenter = Augmenter(
        corpus, run.augmentation_sources, run.seed, run.recipe.ubm_clip_count if run.is_gmm_only else None
    )

    histories: _Histories = {}
    if source_model:
        vad_network = source_model.vad_network
        acoustic_unit_network = source_model.acoustic_unit_network
        speaker_networks = source_model.speaker_networks if run.recipe.speaker_steps else ()
    else:
        vad_network, acoustic_unit_network, speaker_networks = _train_networks(
            corpus, augmenter, run, work_directory, histories
        )
    cmvn_prior, ubm, log_likelihoods = train_ubm(corpus, augmenter, run.recipe, vad_network, run.seed, work_directory)
    histories["UBM: log-likelihood per frame"] = log_likelihoods
    (output_directory / PLOT_FILE).unlink(missing_ok=True)
    if find_spec("matplotlib"):
        from edgeverify.evaluation.plots import plot_convergence

        plot_convergence(histories, output_directory / PLOT_FILE)
    model = Model(run.recipe.model_config, cmvn_prior, ubm, vad_network, acoustic_unit_network, speaker_networks)
    save_model(model, output_directory)
    shutil.rmtree(work_directory)


def _prepare_work_directory(work_directory: Path, run_description: bytes) -> None:
    """Create `work_directory`, or verify that its checkpoints were written by a run with the same description."""
    path = work_directory / "run.json"
    if (work_directory / INDEX_FILE).exists() and path.exists() and path.read_bytes() != run_description:
        raise EdgeVerifyError(
            f"{work_directory} contains a run with other files or options: repeat that run, or delete the directory."
        )
    work_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, run_description)


def _train_networks(
    corpus: Corpus, augmenter: Augmenter, run: TrainingRun, work_directory: Path, histories: _Histories
) -> tuple[NetworkWeights, NetworkWeights, tuple[SpeakerNetworkWeights, ...]]:
    """Return the VAD, acoustic unit and speaker networks, and add their losses to `histories`."""
    # Imported here because only these stages require PyTorch.
    from edgeverify.training.acoustic_units import train_acoustic_unit_network
    from edgeverify.training.speaker_network import train_speaker_network
    from edgeverify.training.vad import train_vad_network

    recipe = run.recipe
    speaker_networks: list[SpeakerNetworkWeights] = []
    for mean_normalized, step_count in zip((True, False), recipe.speaker_steps, strict=False):
        weights, losses = train_speaker_network(
            corpus, augmenter, mean_normalized, step_count, run.seed, work_directory
        )
        histories["Mean-normalized speaker network: loss" if mean_normalized else "Speaker network: loss"] = losses
        speaker_networks.insert(0, weights)  # a model lists the plain network first
    vad_network, losses = train_vad_network(corpus, augmenter, recipe.vad_steps, run.seed, work_directory)
    histories["VAD network: loss"] = losses
    acoustic_unit_network, losses = train_acoustic_unit_network(
        corpus, augmenter, run.teacher_directory, recipe.acoustic_unit_steps, run.seed, work_directory
    )
    histories["Acoustic unit network: loss"] = losses
    return vad_network, acoustic_unit_network, tuple(speaker_networks)
