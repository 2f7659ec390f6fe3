"""`edgeverify train`."""

from pathlib import Path
from typing import Annotated

import typer

from edgeverify.common.errors import EdgeVerifyError
from edgeverify.common.extras import require_extra
from edgeverify.common.text import escape_control_characters
from edgeverify.evaluation.tables import read_lines
from edgeverify.storage.installed_models import DEFAULT_MODEL
from edgeverify.storage.model_paths import WEIGHTS_FILE
from edgeverify.training.recipes import RECIPES, RecipeName


def run_command(
    corpus_directory: Annotated[Path, typer.Argument(metavar="CORPUS", help="A directory of SPEAKER/.../audio files.")],
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR", help="The model directory.")] = Path(
        "model"
    ),
    recipe_name: Annotated[RecipeName, typer.Option("--recipe", help="The model architecture.")] = "default",
    rooms_directory: Annotated[
        Path | None, typer.Option("--rooms", metavar="DIR", help="Room impulse responses.")
    ] = None,
    noise_directory: Annotated[Path | None, typer.Option("--noise", metavar="DIR", help="Background noise.")] = None,
    events_directory: Annotated[
        Path | None, typer.Option("--events", metavar="DIR", help="Non-speech sound events.")
    ] = None,
    teacher_directory: Annotated[
        Path | None,
        typer.Option(
            "--teacher",
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="A Whisper checkpoint, for the acoustic units.",
        ),
    ] = None,
    exclusion_path: Annotated[
        Path | None, typer.Option("--exclude", metavar="FILE", help="Speakers to exclude, one per line.")
    ] = None,
    is_gmm_only: Annotated[
        bool, typer.Option("--gmm-only", help="Train a GMM-UBM without speaker networks. Needs no PyTorch.")
    ] = False,
    networks_from: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Reuse this model's networks, and train only the UBM.")
    ] = None,
    component_count: Annotated[
        int | None, typer.Option("--components", min=2, max=4096, metavar="N", help="The number of UBM components.")
    ] = None,
    effort: Annotated[
        float, typer.Option(min=0.001, max=100, metavar="TIMES", help="Scales the numbers of training steps and clips.")
    ] = 1,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The random seed.")] = 0,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a model that is already in DIR.")] = False,
) -> None:
    """Train a model. After an interruption, the same command resumes from the last checkpoint."""
    weights_path = output_directory / WEIGHTS_FILE
    if weights_path.exists() and not replace:
        raise EdgeVerifyError(f"{output_directory} already holds a model: choose another --out, or add --replace.")
    if is_gmm_only:
        networks_from = networks_from or DEFAULT_MODEL
    if not networks_from:
        require_extra("train", "torch", "Training without --gmm-only or --networks-from")
    from edgeverify.training.augmentation import AugmentationSources
    from edgeverify.training.pipeline import PLOT_FILE, TrainingRun, train_model

    recipe = RECIPES[recipe_name].scale_effort(effort)
    if component_count:
        recipe = recipe.with_component_count(component_count)
    sources = AugmentationSources(rooms_directory, noise_directory, events_directory)
    excluded_speakers = sorted({line.strip() for line in read_lines(exclusion_path)} - {""}) if exclusion_path else []
    run = TrainingRun(
        corpus_directory, recipe, sources, excluded_speakers, seed, networks_from, is_gmm_only, teacher_directory
    )
    train_model(run, output_directory)
    calibrate_command = f"edgeverify calibrate OTHER_SPEAKERS --model {output_directory.absolute()} --bundle"
    written_paths = [str(path) for path in (weights_path, output_directory / PLOT_FILE) if path.exists()]
    print(escape_control_characters(f"Wrote {' and '.join(written_paths)}."))
    print(escape_control_characters(f"Before it can decide, run: {calibrate_command}"))
