"""The whole training pipeline, through `edgeverify train`."""

import sys

import pytest

from edgeverify import load_model
from edgeverify.demo.clips import get_clip_path
from tests.evaluation.trial_sets import read_tsv_rows


@pytest.fixture(autouse=True)
def small_augmentation_pool(monkeypatch):
    monkeypatch.setattr("edgeverify.training.augmentation._POOL_SIZE", 8)


def raise_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.torch
@pytest.mark.usefixtures("torch")
def test_interrupted_run_resumes_to_complete_model(librispeech_directory, run_cli, tmp_path, monkeypatch):
    output_directory = tmp_path / "model"
    command = ("train", librispeech_directory, "--out", output_directory, "--effort", 0.004, "--components", 8)
    with monkeypatch.context() as patch:
        patch.setattr("edgeverify.training.pipeline.train_ubm", raise_interrupt)
        assert run_cli(*command).exit_code != 0
    assert not (output_directory / "model.npz").exists()
    assert "other files or options" in run_cli(*command, "--seed", 1).stderr

    monkeypatch.setattr("edgeverify.training.muon.Muon.step", raise_interrupt)  # no step may be repeated
    assert run_cli(*command).exit_code == 0
    assert sorted(path.name for path in output_directory.iterdir()) == ["convergence.png", "model.npz"]
    model = load_model(output_directory)
    assert [network.mean_normalized for network in model.speaker_networks] == [False, True]
    assert len(model.ubm.weights) == 8
    assert "--replace" in run_cli(*command).stderr


def test_ubm_trained_with_reused_networks_separates_speakers(corpus_directory, free_set_directory, run_cli, tmp_path):
    speakers_directory = tmp_path / "speakers"
    speakers_directory.mkdir()
    for directory in sorted((corpus_directory / "train" / "speech").glob("libri-*"))[::25]:
        (speakers_directory / directory.name).symlink_to(directory)
    output_directory = tmp_path / "model"
    options = ("--out", output_directory, "--recipe", "classic", "--networks-from", "default", "--effort", 0.05)
    assert run_cli("train", speakers_directory, *options).exit_code == 0
    assert load_model(output_directory).ubm.covariances.shape == (32, 13, 13)
    result = run_cli("eval", free_set_directory, "--model", output_directory, "--folds", 6)
    metric_name, value, *_ = result.stdout.split()
    assert metric_name == "EER"
    assert float(value) < 25


def test_gmm_only_model_needs_no_torch_and_is_evaluated_without_calibration(
    librispeech_directory, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "torch", None)
    model_directory = tmp_path / "model"
    assert (
        run_cli("train", librispeech_directory, "--gmm-only", "--components", 16, "--out", model_directory).exit_code
        == 0
    )
    model = load_model(model_directory)
    assert (len(model.ubm.weights), model.speaker_networks) == (16, ())

    paths = {name: [get_clip_path(f"{name}-{kind}") for kind in ("enroll-free", "free")] for name in ("ada", "ben")}
    lines = [f'{int(first == second)} "{paths[first][0]}" "{paths[second][1]}"' for first in paths for second in paths]
    (tmp_path / "list.txt").write_text("\n".join(lines))
    command = ("eval", tmp_path / "list.txt", "--model", model_directory)
    result = run_cli(*command, "--plots", tmp_path / "plots", "--scores", tmp_path / "scores.tsv")
    assert result.stdout.split()[:2] == ["EER", "0.000"]
    assert "not calibrated" in result.stderr
    assert (tmp_path / "plots" / "det.png").read_bytes().startswith(b"\x89PNG")
    assert {row["decision"] for row in read_tsv_rows(tmp_path / "scores.tsv")} == {"reject"}
    assert "calibrate" in run_cli(*command, "--false-accept-rate", 0.01).stderr


def test_unknown_excluded_speaker_is_an_error(librispeech_directory, run_cli, tmp_path):
    exclusions_path = tmp_path / "excluded.txt"
    exclusions_path.write_bytes(b"\xef\xbb\xbf0\r\n\r\n9\r\n")
    options = ("--out", tmp_path / "model", "--networks-from", "default", "--exclude", exclusions_path)
    result = run_cli("train", librispeech_directory, *options)
    assert result.exit_code == 2
    assert "no speaker '9'" in result.stderr
    assert not (tmp_path / "model").exists()
