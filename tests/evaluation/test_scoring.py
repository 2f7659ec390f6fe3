"""Trial scoring must agree with the streaming verifier."""

import json

import numpy as np
import pytest

from edgeverify import Decision, Take, Verifier, enroll, read_audio
from edgeverify.demo.clips import CLIP_DIRECTORY, DEMO_PROMPT, DEMO_TRIALS, get_clip_path
from edgeverify.evaluation import scoring
from edgeverify.evaluation.trials import read_trial_set
from edgeverify.verification.first_pass import FirstPassScorer
from tests.evaluation.trial_sets import TrialSetWriter, read_tsv_rows


def assert_row_matches_verifier(row, verifier, path):
    events = verifier.feed(read_audio(path)) + verifier.finish()
    accept = next((event for event in events if isinstance(event, Decision) and event.accepted), None)
    assert row["decision"] == ("accept" if accept else "reject")
    if accept:
        assert float(row["seconds"]) == pytest.approx(accept.seconds, abs=1e-3)
        assert float(row["score"]) >= accept.score - 1e-3


def write_unlabeled_demo_set(directory, mode, trials):
    """Write a set that enrolls the demo speaker ada. `trials` holds (clip name, prompt) pairs."""
    writer = TrialSetWriter(directory, mode)
    for path in sorted(CLIP_DIRECTORY.glob("ada-enroll-digit*" if mode == "challenge" else "ada-enroll-phrase*")):
        writer.add_enrollment("ada", path, digit=path.stem.split("-")[3])
    writer.write_tables()
    rows = [f"ada\t{get_clip_path(clip_name)}\t{prompt}\n" for clip_name, prompt in trials]
    (directory / "trials.tsv").write_text("profile\tpath\tprompt\n" + "".join(rows))


@pytest.mark.parametrize("llr_only", [False, True])
def test_free_mode_scores_match_verifier(model, free_set_directory, run_cli, tmp_path, llr_only):
    scores_path = tmp_path / "scores.tsv"
    rate = 0.1 if llr_only else 0.001  # the normalized LLR alone rarely reaches the default threshold
    options = ["--json", "--false-accept-rate", rate, *["--llr-only"] * llr_only]
    result = run_cli("eval", free_set_directory, "--scores", scores_path, *options)
    rows = read_tsv_rows(scores_path)
    trials = read_tsv_rows(free_set_directory / "trials.tsv")
    assert list(rows[0]) == ["profile", "path", "score", "decision", "seconds"]
    assert [(row["profile"], row["path"]) for row in rows] == [(row["profile"], row["path"]) for row in trials]
    eer = json.loads(result.stdout)[0]
    assert eer["name"] == "EER"
    assert eer["low"] <= eer["value"] <= eer["high"]
    assert eer["value"] < 15

    checked_rows = [row for row in rows if row["profile"] == rows[0]["profile"] or row["decision"] == "accept"]
    assert {row["decision"] for row in checked_rows} == {"accept", "reject"}
    voiceprints = {
        profile: enroll(model, profile, [Take(read_audio(free_set_directory / f"{profile}.wav"))])
        for profile in {row["profile"] for row in checked_rows}
    }
    for row in checked_rows:
        verifier = Verifier(model, [voiceprints[row["profile"]]], llr_only=llr_only, false_accept_rate=rate)
        assert_row_matches_verifier(row, verifier, free_set_directory / row["path"])


@pytest.mark.parametrize(("mode", "prompt"), [("phrase", None), ("challenge", DEMO_PROMPT)])
def test_unlabeled_text_dependent_set_gets_scores_and_no_metrics(
    model, demo_voiceprints, run_cli, tmp_path, mode, prompt
):
    write_unlabeled_demo_set(tmp_path, mode, [(trial.clip_name, prompt) for trial in DEMO_TRIALS])
    result = run_cli("eval", tmp_path, "--scores", tmp_path / "scores.tsv")
    assert (result.exit_code, result.stdout) == (0, "")
    rows = read_tsv_rows(tmp_path / "scores.tsv")
    assert [row["decision"] for row in rows].count("accept") == 1
    assert -1000 in [float(row["score"]) for row in rows]
    for row in rows:
        verifier = Verifier(model, demo_voiceprints[:1], mode, prompt=prompt)
        assert_row_matches_verifier(row, verifier, tmp_path / row["path"])


def test_one_scorer_is_reused_across_prompts_without_changing_hypotheses(
    model, demo_voiceprints, tmp_path, monkeypatch
):
    clip_name = f"ada-digits-{DEMO_PROMPT}"
    prompts = ("01793", DEMO_PROMPT, "62583")
    write_unlabeled_demo_set(tmp_path, "challenge", [(clip_name, prompt) for prompt in prompts])
    scorers = []

    def create_scorer(*arguments):
        scorers.append(FirstPassScorer(*arguments))
        return scorers[-1]

    monkeypatch.setattr(scoring, "FirstPassScorer", create_scorer)
    scored_trials = scoring.score_trials(model, read_trial_set(tmp_path), llr_only=False)
    assert len(scorers) == 1
    samples = read_audio(get_clip_path(clip_name))
    for prompt, (attempt,) in zip(prompts, scored_trials.attempts, strict=True):
        batches = FirstPassScorer(model, demo_voiceprints[:1], "challenge", prompt).score_clip(samples)
        assert attempt.hypotheses.tolist() == np.concatenate([batch.hypotheses for batch in batches]).tolist()


def test_profile_that_fails_to_enroll_is_logged_and_rejected(run_cli, tmp_path, caplog):
    writer = TrialSetWriter(tmp_path, "free")
    writer.add_enrollment("ada", get_clip_path("ada-enroll-free"))
    writer.add_enrollment("silent", writer.write_audio("silence", np.zeros(16000)))
    writer.add_speaker_trials(("ada", "silent"), "ada", get_clip_path("ada-enroll-free"))
    writer.write_tables()
    result = run_cli("eval", tmp_path, "--scores", tmp_path / "scores.tsv")
    assert result.exit_code == 0
    assert "silent is not enrolled" in caplog.text
    assert [row["decision"] for row in read_tsv_rows(tmp_path / "scores.tsv")] == ["accept", "reject"]
