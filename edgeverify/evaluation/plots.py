"""The plots that `edgeverify train`, `eval` and `verify` save."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import NormalDist

import numpy as np
from matplotlib.figure import Figure

from edgeverify.common.constants import HOP_SECONDS
from edgeverify.common.errors import EdgeVerifyError
from edgeverify.evaluation.metrics import RankedScores
from edgeverify.evaluation.results import EvaluationResults
from edgeverify.evaluation.trials import LABELS
from edgeverify.schema.events import NO_SCORE, Progress
from edgeverify.verification.early_rejection import REJECT_THRESHOLD

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_DET_TICK_PERCENTS = (0.01, 0.1, 1, 5, 20, 50, 80)
_MAX_CONVERGENCE_POINTS = 100
_HISTOGRAM_BIN_COUNT = 60
_MIN_HISTOGRAM_SCORE = 2 * REJECT_THRESHOLD


def plot_convergence(histories: Mapping[str, Sequence[float]], path: Path) -> None:
    """Save one panel for each entry of `histories`, which maps a title to the objective at each step."""
    figure = Figure((6, 2.4 * len(histories)), layout="constrained")
    panels = figure.subplots(len(histories), squeeze=False)[:, 0]
    for axes, (title, history) in zip(panels, histories.items(), strict=True):
        points = np.column_stack([np.arange(len(history)) + 1, history])
        windows = np.array_split(points, min(len(history), _MAX_CONVERGENCE_POINTS))
        axes.plot(*np.array([window.mean(axis=0) for window in windows]).T)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    figure.savefig(path)


def plot_det(results: EvaluationResults, path: Path) -> None:
    """Save the DET curve of the target and impostor trials, on normal deviate axes."""
    labels = results.scored_trials.labels
    curve = RankedScores(results.scores, labels == "target", labels == "impostor").compute_det_curve()
    compute_probit = np.vectorize(NormalDist().inv_cdf)
    ticks = compute_probit(np.array(_DET_TICK_PERCENTS) / 100)
    tick_labels = [f"{percent:g}" for percent in _DET_TICK_PERCENTS]
    figure = Figure((5, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot(*compute_probit(np.clip(curve, 1e-6, 1 - 1e-6)))
    axes.set_xticks(ticks, tick_labels)
    axes.set_yticks(ticks, tick_labels)
    axes.set(xlim=ticks[[0, -1]], ylim=ticks[[0, -1]], xlabel="false accepts (%)", ylabel="false rejects (%)")
    axes.grid(alpha=0.3)
    figure.savefig(path)


def plot_scores(results: EvaluationResults, path: Path) -> None:
    """Save the score histogram of each label, with the accept threshold for one profile."""
    labels = results.scored_trials.labels
    min_score = max(_MIN_HISTOGRAM_SCORE, float(results.scores[results.scores > NO_SCORE].min(initial=0)))
    scores = np.maximum(results.scores, min_score)
    bin_edges = np.histogram_bin_edges(scores, _HISTOGRAM_BIN_COUNT).tolist()
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for label in LABELS:
        if len(label_scores := scores[labels == label]):
            weights = np.full(len(label_scores), 1 / len(label_scores))
            axes.hist(label_scores, bin_edges, weights=weights, histtype="step", label=label, log=True)
    if results.assignment:
        threshold = results.compute_accept_thresholds(1).mean()
        axes.axvline(threshold, color="black", linestyle="--", label="accept threshold")
    axes.set(xlabel=f"score (the first bin includes all below {min_score:.3g})", ylabel="fraction of trials")
    axes.legend()
    figure.savefig(path)


def plot_attempt(steps: Sequence[Progress], title: str, path: Path) -> None:
    """Save the frame LLRs and their prefix average over the `steps` of one attempt, against the audio time.

    Each step reports the profile that led at that time. Those in which the last step's profile did not lead are gray.
    """
    figure = Figure((8, 3.5), layout="constrained")
    axes = figure.subplots()
    frames = [
        (step.seconds - (len(step.frame_llrs) - index) * HOP_SECONDS, llr, step.candidate == steps[-1].candidate)
        for step in steps
        for index, llr in enumerate(step.frame_llrs)
    ]
    for is_final, color, label in ((True, "C0", "frame LLR"), (False, "0.7", "frame LLR of an earlier candidate")):
        if points := [(seconds, llr) for seconds, llr, is_final_candidate in frames if is_final_candidate == is_final]:
            axes.plot(*np.array(points).T, ".", color=color, markersize=3, label=label)
    axes.plot([step.seconds for step in steps], [step.llr for step in steps], color="C1", label="prefix average")
    axes.axhline(0, color="black", linewidth=0.5)
    axes.set(xlabel="time (s)", ylabel="LLR (nats)")
    axes.set_title(title, parse_math=False)
    axes.legend()
    figure.savefig(path)


def validate_plot_path(path: Path) -> None:
    """Raise EdgeVerifyError unless `path` has the suffix of a supported format, in a directory that exists."""
    if path.suffix.lower() not in _PLOT_SUFFIXES or path.is_dir() or not path.parent.is_dir():
        raise EdgeVerifyError(
            f"Cannot write {path}: name a {', '.join(_PLOT_SUFFIXES)} file in a directory that exists."
        )
