"""`edgeverify verify --plot`."""

import json

import numpy as np
import pytest
import soundfile
from matplotlib.figure import Figure

from edgeverify.demo.clips import DEMO_PROMPT, get_clip_path
from tests.support.speech import read_demo_clip

pytestmark = pytest.mark.usefixtures("enrolled_state_directory")


@pytest.mark.parametrize(
    ("clip_name", "options"),
    [
        ("ada-free", ()),
        ("stranger-free", ()),
        ("ada-phrase", ("--mode", "phrase")),
        (f"ada-digits-{DEMO_PROMPT}", ("--mode", "challenge", "--prompt", DEMO_PROMPT)),
    ],
)
def test_plot_leaves_the_result_unchanged(run_cli, tmp_path, clip_name, options):
    command = ("verify", get_clip_path(clip_name), "--json", *options)
    assert run_cli(*command, "--plot", tmp_path / "attempt.png") == run_cli(*command)
    assert (tmp_path / "attempt.png").read_bytes().startswith(b"\x89PNG")


def test_plot_shows_only_the_reported_attempt(run_cli, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, _: figures.append(figure))
    first_attempt = np.pad(read_demo_clip("stranger-free"), (0, 3 * 16000))
    soundfile.write(tmp_path / "two.wav", np.concatenate([first_attempt, read_demo_clip("ada-free")]), 16000)
    result = run_cli("verify", tmp_path / "two.wav", "--name", "ada", "--json", "--plot", tmp_path / "attempt.svg")
    points = {line.get_label(): line.get_xydata() for line in figures[0].axes[0].lines}
    assert points["frame LLR"][0, 0] > len(first_attempt) / 16000 - 0.5
    assert points["prefix average"][-1, 1] == pytest.approx(points["frame LLR"][:, 1].mean(), abs=1e-3)
    assert points["prefix average"][-1, 1] == pytest.approx(json.loads(result.stdout)["llr"], abs=0.1)


def test_silence_gives_an_empty_plot(run_cli, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(16000), 16000)
    assert run_cli("verify", tmp_path / "silence.wav", "--plot", tmp_path / "attempt.pdf").exit_code == 1
    assert (tmp_path / "attempt.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("path", ["recording.wav", "missing/attempt.png"])
def test_invalid_plot_path_is_an_error(run_cli, tmp_path, path):
    result = run_cli("verify", get_clip_path("ada-free"), "--plot", tmp_path / path)
    assert (result.exit_code, "Cannot write" in result.stderr) == (2, True)
